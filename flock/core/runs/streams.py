"""Async generators that blocking code can iterate too, and a run's events as one of them."""

from __future__ import annotations

import asyncio
import sys
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Generator, Iterator
from typing import Any, Generic, TypeVar

from flock import events
from flock.common.threads import run_blocking

T = TypeVar("T")
_END: Any = object()


class Stream(Generic[T]):
    """Iterate it with `for` or `async for`. Closing or dropping it cancels the work that is left."""

    def __init__(self, items: AsyncGenerator[T]) -> None:
        self._items = items
        self._blocking = _blocking(items)

    def __iter__(self) -> Iterator[T]:
        return self

    def __next__(self) -> T:
        return next(self._blocking)

    def __aiter__(self) -> AsyncIterator[T]:
        return self

    async def __anext__(self) -> T:
        return await anext(self._items)

    def close(self) -> None:
        self._blocking.close()

    async def aclose(self) -> None:
        await self._items.aclose()


def _blocking(items: AsyncGenerator[T]) -> Generator[T]:
    async def take() -> T:
        return await anext(items, _END)

    async def close() -> None:
        await items.aclose()

    try:
        while (item := run_blocking(take())) is not _END:
            yield item
    finally:
        if not sys.is_finalizing() and not getattr(items, "ag_running", False):
            run_blocking(close())


async def events_of(run: Callable[[events.Listener], Awaitable[Any]]) -> AsyncGenerator[events.Event]:
    """What `run` tells its listener, and then its error, if any."""
    queue: asyncio.Queue[events.Event] = asyncio.Queue()
    task = asyncio.ensure_future(run(queue.put_nowait))
    task.add_done_callback(lambda _: queue.put_nowait(_END))
    try:
        while (event := await queue.get()) is not _END:
            yield event
        task.result()
    finally:
        await cancel(task)


async def cancel(*tasks: asyncio.Future[Any]) -> None:
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)
