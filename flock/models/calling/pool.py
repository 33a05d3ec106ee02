"""One pool of HTTP connections for each event loop, closed when that loop shuts down."""

from __future__ import annotations

import asyncio
import atexit
import contextlib
import functools
import os
import re
import ssl
from collections.abc import AsyncGenerator
from urllib.request import proxy_bypass_environment  # type: ignore[attr-defined]

import aiohttp

_PROXY_VARIABLES = {
    scheme: (f"{scheme}_proxy", f"{scheme.upper()}_PROXY", "all_proxy", "ALL_PROXY") for scheme in ("http", "https")
}

_Keeper = AsyncGenerator[aiohttp.ClientSession, None]
_pools: dict[asyncio.AbstractEventLoop, tuple[aiohttp.ClientSession, _Keeper]] = {}


async def session() -> aiohttp.ClientSession:
    loop = asyncio.get_running_loop()
    if loop not in _pools:
        _forget_closed_loops()
        keeper = _keep_open(loop)
        _pools[loop] = await anext(keeper), keeper
    return _pools[loop][0]


def proxy_for(scheme: str, host: str) -> str | None:
    """The proxy that the environment names. aiohttp's `trust_env` would cost a thread hop per request."""
    for name in _PROXY_VARIABLES[scheme]:
        if proxy := os.environ.get(name):
            exempt = os.environ.get("no_proxy") or os.environ.get("NO_PROXY", "")
            # The library knows neither `*.example.org` nor IPv6's brackets.
            if proxy_bypass_environment(re.sub(r"[][]", "", host), {"no": re.sub(r"\*(?=\.)|[][]", "", exempt)}):
                return None
            return proxy if "://" in proxy else f"http://{proxy}"
    return None


@functools.lru_cache(maxsize=16)
def trusting(file: str) -> ssl.SSLContext:
    """The system's certificate authorities, and those in this file."""
    context = ssl.create_default_context()
    try:
        context.load_verify_locations(file)
    except OSError as error:
        raise ValueError(f"{file} is not a file of certificates ({error})") from None
    return context


async def _keep_open(loop: asyncio.AbstractEventLoop) -> _Keeper:
    """A loop's only shutdown hook is that it closes its async generators, so one holds the session."""
    try:
        async with aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),  # `Model.max_concurrency` is the limit.
            cookie_jar=aiohttp.DummyCookieJar(),
        ) as opened:
            yield opened
    finally:
        _pools.pop(loop, None)


def _forget_closed_loops() -> None:
    """Release the sessions of loops that were closed without `shutdown_asyncgens`."""
    for loop in list(_pools):
        if loop.is_closed() and (pool := _pools.pop(loop, None)):
            # With its loop gone, closing has nothing to wait for and ends in one step.
            with contextlib.suppress(StopIteration, RuntimeError):
                pool[1].aclose().send(None)


@atexit.register
def _close_all() -> None:
    _forget_closed_loops()
    for loop, (opened, keeper) in list(_pools.items()):
        with contextlib.suppress(RuntimeError, TimeoutError):
            if loop.is_running():
                asyncio.run_coroutine_threadsafe(opened.close(), loop).result(timeout=1)
            else:
                loop.run_until_complete(keeper.aclose())
        _pools.pop(loop, None)
