"""A run that goes on in a task of its own, so that a client who leaves takes nothing with it."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable

from flock.common.log import log
from flock.events import Event, Listener, RunStarted, watching


class BackgroundRun:
    """`work` starts or resumes the run with that id, whose events go to `listener`."""

    def __init__(self, run_id: str, work: Callable[[], Awaitable[object]], listener: Listener) -> None:
        self.error: BaseException | None = None
        """What `work` raised."""
        self.began = False
        self._run_id, self._listener, self._decided = run_id, listener, asyncio.Event()
        self.task = asyncio.create_task(self._work(work))
        self.task.add_done_callback(lambda _: self._decided.set())

    async def begun(self) -> None:
        """Wait until the run is on record, or has been refused."""
        await self._decided.wait()

    async def ended(self, seconds: float | None = None) -> bool:
        """Wait until it has ended or paused, and say whether it has."""
        done, _ = await asyncio.wait([self.task], timeout=seconds)
        return bool(done)

    async def _work(self, work: Callable[[], Awaitable[object]]) -> None:
        try:
            with watching(self._hear, text=True):
                await work()
        except (Exception, asyncio.CancelledError, SystemExit, KeyboardInterrupt) as error:
            if isinstance(error, asyncio.CancelledError) and self.task.cancelling():
                raise
            self.error = error
            log.debug("Run {} raised {}", self._run_id, type(error).__name__)

    def _hear(self, event: Event) -> None:
        if event.run_id == self._run_id:
            if isinstance(event, RunStarted):
                self.began = True
                self._decided.set()
            self._listener(event)
