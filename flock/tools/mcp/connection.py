"""One connection to an MCP server, which any thread or loop may use, and which is made again when it is lost."""

from __future__ import annotations

import asyncio
import concurrent.futures
import contextvars
import math
import os
import threading
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from functools import cache
from typing import Any, TypeVar

import anyio
import httpx2
from mcp import Client
from mcp.shared.exceptions import ConnectionClosedError, SessionNotFoundError

from flock.tools.mcp.address import Address
from flock.tools.mcp.errors import MCPError

T = TypeVar("T")
_CONNECT_SECONDS = 60
_CLOSE_SECONDS = 10


@cache
def _loop(_process: int) -> asyncio.AbstractEventLoop:
    """Connections have a loop to themselves, since any other may be closed, or blocked by a run that needs them."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="flock-mcp", daemon=True).start()
    return loop


class Connection:
    def __init__(self, address: Address, timeout: float) -> None:
        self.address = address
        self._timeout = timeout
        self._links: dict[int, _Link] = {}  # By process, since one must not cross a fork.

    def submit(self, request: Callable[[Client], Awaitable[T]], repeatable: bool) -> concurrent.futures.Future[T]:
        return asyncio.run_coroutine_threadsafe(self._send(request, repeatable), _loop(os.getpid()))

    def close(self) -> None:
        """End the server's process, if there is one. A later request starts it again."""
        if link := self._links.pop(os.getpid(), None):
            closing = asyncio.run_coroutine_threadsafe(link.close(), _loop(os.getpid()))
            if threading.current_thread().name != "flock-mcp":  # The garbage collector may call this there.
                concurrent.futures.wait([closing], _CLOSE_SECONDS)

    async def _send(self, request: Callable[[Client], Awaitable[T]], repeatable: bool, again: bool = True) -> T:
        link = self._links.get(os.getpid())
        if link is None or link.lost:
            link = self._links[os.getpid()] = _Link(self.address)
        client = await link.client()
        try:
            async with asyncio.timeout(self._timeout):
                return await request(client)
        except TimeoutError:
            cause = f"gave no answer in {self._timeout:g} s. The call may have taken effect."
        except SessionNotFoundError:  # It has restarted, and refused the request unread.
            link.drop()
            cause = "keeps forgetting its session."
            if again:
                return await self._send(request, repeatable, again=False)
        except ConnectionClosedError:
            cause = "could not be reached, or went away before it answered. The call may have taken effect."
            if repeatable and again:
                return await self._send(request, repeatable, again=False)
        except Exception as error:
            cause = f"answered with an error: {link.explain(error)}"
        raise MCPError(self.address.safe_error(f"The MCP server {self.address.name} {cause}"))


class _Link:
    """A client, open for as long as one task holds it."""

    def __init__(self, address: Address) -> None:
        self.lost = False
        self._address = address
        self._settled = asyncio.Event()
        self._scope = anyio.CancelScope()
        self._client: Client | None = None
        self._refusal = ""
        self._failure = f"it did not answer in {_CONNECT_SECONDS} s"
        self._task = asyncio.create_task(self._hold(), context=contextvars.Context())

    async def client(self) -> Client:
        await self._settled.wait()
        if self._client is None:
            message = f"The MCP server {self._address.name} could not be reached: {self._failure}"
            raise MCPError(self._address.safe_error(message))
        return self._client

    def explain(self, error: BaseException) -> str:
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        return (str(error) or type(error).__name__) + self._refusal

    async def _note(self, response: httpx2.Response) -> None:
        """The SDK's errors leave out the status, which is what tells of a wrong key."""
        if response.request.method == "POST":
            self._refusal = f" (HTTP {response.status_code} {response.reason_phrase})" if response.is_error else ""

    def drop(self) -> None:
        self.lost = True
        self._scope.cancel()

    async def close(self) -> None:
        self.drop()
        await self._task

    async def _hold(self) -> None:
        self._scope.deadline = anyio.current_time() + _CONNECT_SECONDS
        try:
            with self._scope:
                async with Client(self._watched(), cache=None, validate_tool_results=False) as self._client:
                    self._scope.deadline = math.inf
                    self._settled.set()
                    await anyio.sleep_forever()
        except Exception as error:
            self._failure = self.explain(error)
        finally:
            self.lost = True
            self._settled.set()

    @asynccontextmanager
    async def _watched(self) -> AsyncIterator[Any]:
        """The SDK does not say when a server's output ends, and a call sent after that would be left in doubt."""
        passing, passed = anyio.create_memory_object_stream[Any]()

        async def relay(reading: Any) -> None:
            with passing, suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
                async for message in reading:
                    await passing.send(message)
            self.lost = True
            self._scope.deadline = anyio.current_time() + 1  # Time for the calls in flight to hear of it.

        async with self._address.transport(self._note) as (reading, writing), anyio.create_task_group() as group:
            group.start_soon(relay, reading)
            with passed:
                yield passed, writing
            group.cancel_scope.cancel()
