"""Runs an ASGI app behind the guard, on a port."""

from __future__ import annotations

import errno
import signal
import socket
from collections.abc import Awaitable, Callable, Iterable
from types import FrameType
from typing import Any

import uvicorn
from starlette.types import ASGIApp

from flock.common.values import as_list
from flock.errors import InputError
from flock.serve.access import AccessControl, is_loopback

_GRACE_SECONDS = 3


def listen(
    app: ASGIApp,
    *,
    host: str = "127.0.0.1",
    port: int,
    token: str | None = None,
    hosts: Iterable[str] = (),
    on_ready: Callable[[str], object] | None = None,
    on_stop: Callable[[bool], Awaitable[object]] | None = None,
    **guard: Any,
) -> None:
    """Serve until interrupted. Port 0 takes any free one; `guard` holds further options of `AccessControl`.

    `on_ready` gets the URL once requests are answered. `on_stop` may end long responses before they are cut off;
    it is told whether Ctrl-C was the cause.
    """
    host = host.strip("[]")
    if not token and not is_loopback(host):
        raise InputError(
            f"Other machines can reach {host or 'every address'}, so it needs a token. Set FLOCK_TOKEN to a long "
            "random text, or listen on 127.0.0.1."
        )
    guarded = AccessControl(app, token=token, hosts=[host, *as_list(hosts)], **guard)
    config = uvicorn.Config(
        guarded, log_level="warning", access_log=False, server_header=False, timeout_graceful_shutdown=_GRACE_SECONDS
    )

    class Server(uvicorn.Server):
        is_urgent = False

        def handle_exit(self, sig: int, frame: FrameType | None) -> None:
            self.is_urgent = sig == signal.SIGINT
            super().handle_exit(sig, frame)

        async def startup(self, sockets: list[socket.socket] | None = None) -> None:
            await super().startup(sockets)
            if on_ready:
                on_ready(f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}")

        async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
            if on_stop:
                await on_stop(self.is_urgent)
            await super().shutdown(sockets)

    with _bind(host, port) as listener:
        Server(config).run([listener])


def _bind(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except (OSError, OverflowError) as error:
        if getattr(error, "errno", None) == errno.EADDRINUSE:
            raise InputError(f"Port {port} is in use. Choose another with --port; 0 takes any free one.") from None
        raise InputError(f"Cannot listen on {host}, port {port}: {error}") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # asyncio sets it only on sockets of its own.
    return listener
