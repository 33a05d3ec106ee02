"""The direct client for servers that speak OpenAI's chat-completions protocol."""

from __future__ import annotations

import asyncio
import contextlib
import json
from typing import Any
from urllib.parse import urlsplit

import aiohttp
from yarl import URL

from flock.common.redaction import public_url, redact
from flock.messages import OnText, Reply, Request
from flock.models import pool
from flock.models.completions import MAX_REPLY_BYTES, StreamedCompletion, read_completion
from flock.models.dialect import Body, Dialect
from flock.models.failures import Failure, dropped, http_failure
from flock.models.sse import EventParser

_encode = json.JSONEncoder(separators=(",", ":"), allow_nan=False).encode


class OpenAITransport:
    """Makes one attempt at a call: retries, time-outs and prices belong to `Model`."""

    def __init__(self, model: str, base_url: str, api_key: str | None, use_proxy: bool = True) -> None:
        base = urlsplit(base_url)
        path = base.path.rstrip("/").removesuffix("/chat/completions") + "/chat/completions"
        self._url = URL(base._replace(path=path).geturl())
        self._origin = (base.scheme, base.netloc.rpartition("@")[2])
        self._use_proxy = use_proxy
        self._secrets = (api_key, self._url.password, *(v for v in self._url.query.values() if len(v) >= 16))
        self._headers = {"Content-Type": "application/json"}
        if api_key and not self._url.user:
            self._headers["Authorization"] = f"Bearer {api_key}"
        self._dialect = Dialect(model)

    async def send(self, request: Request, on_text: OnText | None = None) -> Reply:
        try:
            return await self._dialect.send(request, on_text, self._post)
        except Failure as caught:
            failure = caught
        # aiohttp's exceptions hold the request's headers, so they are not kept as causes.
        failure.args = (redact(str(failure), self._secrets),)
        failure.__context__ = None
        raise failure

    async def _post(self, body: Body, on_text: OnText | None) -> Reply:
        body = {**body}
        body |= body.pop("extra_body", {})
        headers = {**self._headers, **body.pop("extra_headers", {})}
        session = await pool.session()
        try:
            async with await self._open(session, body, headers) as response:
                if response.status == 200 and response.content_type == "text/event-stream":
                    return await _read_stream(response, on_text)
                data = bytearray()
                while chunk := await _read_more(response):
                    data += chunk
        except (
            aiohttp.ClientConnectorError,
            aiohttp.ConnectionTimeoutError,
            aiohttp.ClientHttpProxyError,
        ) as error:
            raise Failure(
                f"could not connect to {public_url(str(self._url))} ({error})",
                unreachable=True,
                transient=not isinstance(error, aiohttp.ClientSSLError),
            ) from None
        except aiohttp.ClientError as error:
            raise dropped(str(error) or type(error).__name__) from None

        text = data.decode("utf-8-sig", "replace")
        if 300 <= response.status < 400:
            target = response.headers.get("Location", "").partition("?")[0]
            message = f"HTTP {response.status}: redirects are not followed; set api_base to match {target!r}"
            raise Failure(message, status=response.status, affects_all=True)
        if response.status >= 400:
            raise http_failure(response.status, text, response.headers)
        reply = read_completion(_decode(text))
        if on_text and reply.text:  # The server ignored `stream`.
            on_text(reply.text)
        return reply

    async def _open(
        self, session: aiohttp.ClientSession, body: Body, headers: dict[str, str]
    ) -> aiohttp.ClientResponse:
        proxy = pool.proxy_for(*self._origin) if self._use_proxy else None
        if proxy and not proxy.startswith(("http://", "https://")):
            raise Failure(f"only HTTP proxies are supported, and the environment names {proxy}", affects_all=True)
        try:
            data = _encode(body).encode()
            return await session.post(self._url, data=data, headers=headers, proxy=proxy, allow_redirects=False)
        except aiohttp.ClientSSLError:  # A bad certificate is a ValueError too.
            raise
        except (TypeError, ValueError) as error:
            raise Failure(f"the request cannot be sent: {error}") from None


async def _read_stream(response: aiohttp.ClientResponse, on_text: OnText | None) -> Reply:
    parser, completion = EventParser(), StreamedCompletion(on_text)
    while True:
        chunk = await _read_more(response)
        for event in parser.feed(chunk):
            if event.strip() == "[DONE]":
                await _drain(response)
                return completion.reply(ended=True)
            if event.strip():
                completion.add(_decode(event))
        if not chunk:
            return completion.reply(ended=False)


async def _drain(response: aiohttp.ClientResponse) -> None:
    """A connection returns to the pool only once its response has been read to the end."""
    with contextlib.suppress(TimeoutError, aiohttp.ClientError):
        async with asyncio.timeout(0.1):
            await response.content.wait_eof()


async def _read_more(response: aiohttp.ClientResponse) -> bytes:
    chunk = await response.content.readany()
    if response.content.total_bytes > MAX_REPLY_BYTES:
        raise Failure(f"the reply is larger than {MAX_REPLY_BYTES // 2**20} MiB", status=response.status)
    return chunk


def _decode(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        # What starts as JSON was cut short; anything else is some other service's page.
        if not text.strip() or text.lstrip().startswith("{"):
            raise dropped("its JSON is incomplete") from None
        raise Failure(f"the reply is not JSON; check api_base. It was: {text}", status=200) from None
