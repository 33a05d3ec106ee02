"""The calls that a step's code has under way, in its own task and in any that it has started."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable
from contextvars import ContextVar
from typing import Any, TypeVar

from flock.engine.run.pause import Paused

T = TypeVar("T")
_within: ContextVar[CallsUnderWay | None] = ContextVar("within", default=None)


class CallsUnderWay:
    """As in a fan-out, an error cancels the others, and a pause lets them end, so that it cuts off no payment."""

    def __init__(self) -> None:
        self.tasks: list[asyncio.Task[Any]] = []
        self._working = 0
        self.pauses: list[Paused] = []
        self._idle: asyncio.Event | None = None
        self._has_paused = False

    async def watch(self, work: Awaitable[T]) -> T:
        task = asyncio.current_task()
        assert task
        if self._has_paused:  # As in a `finally`, which runs again on the resume.
            raise Paused.joined(self.pauses)
        self.tasks.append(task)
        try:
            is_nested = _within.get() is self  # A hook's call, inside one that is counted.
            return await (work if is_nested else self._counted(work))
        finally:
            self.tasks.remove(task)

    async def _counted(self, work: Awaitable[T]) -> T:
        outer = _within.get()
        _within.set(self)
        self._working += 1
        try:
            return await work
        except Paused as pause:
            self.pauses.append(pause)
        finally:
            _within.set(outer)
            self._working -= 1
            if self._idle and not self._working:
                self._idle.set()
        await asyncio.sleep(0)  # Tasks that were started with this one come to their calls.
        await self._until_idle()
        self._has_paused = True
        raise Paused.joined(self.pauses)

    async def _until_idle(self) -> None:
        while self._working:
            self._idle = self._idle if self._idle and not self._idle.is_set() else asyncio.Event()
            await self._idle.wait()

    async def stop(self) -> None:
        """Cancel them, and wait until each has noted how far it got."""
        for task in self.tasks:
            task.cancel()
        await self._until_idle()
