"""A loopback web site with fixed pages, which keeps the requests that it gets."""

from __future__ import annotations

import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Self


@dataclass
class Page:
    body: bytes
    status: int
    headers: Mapping[str, str]
    delay: float = 0


@dataclass
class Request:
    method: str
    path: str
    headers: dict[str, str]
    body: bytes


def page(
    body: str | bytes,
    kind: str = "text/html; charset=utf-8",
    status: int = 200,
    headers: Mapping[str, str] | None = None,
    delay: float = 0,
) -> Page:
    return Page(
        body.encode() if isinstance(body, str) else body, status, {"Content-Type": kind, **(headers or {})}, delay
    )


def redirect(to: str, headers: Mapping[str, str] | None = None) -> Page:
    return Page(b"", 302, {"Location": to, **(headers or {})})


class Site:
    def __init__(self, pages: Mapping[str, Page | Callable[[Request], Page]]) -> None:
        self.requests: list[Request] = []
        self._closed = threading.Event()
        site = self

        class Handler(BaseHTTPRequestHandler):
            def answer(self) -> None:
                body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                site.requests.append(request := Request(self.command, self.path, dict(self.headers), body))
                found = pages.get(self.path.partition("?")[0], page("", status=404))
                reply = found(request) if callable(found) else found
                site._closed.wait(reply.delay)
                with suppress(ConnectionError):
                    self.send_response(reply.status)
                    for name, value in {**reply.headers, "Content-Length": str(len(reply.body))}.items():
                        self.send_header(name, value)
                    self.end_headers()
                    self.wfile.write(reply.body)

            do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = answer

            def log_message(self, *_: Any) -> None:
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.host = f"127.0.0.1:{self._server.server_port}"
        self.url = f"http://{self.host}"

    def __enter__(self) -> Self:
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._closed.set()
        self._server.shutdown()
        self._server.server_close()
