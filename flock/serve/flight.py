"""A run while this server works on it."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable

from flock.events import Event, RunStarted
from flock.extend import log, watching
from flock.serve.backend import Backend


class Flight:
    """Its task belongs to no request, so a client that leaves takes nothing with it."""

    def __init__(
        self,
        run_id: str,
        work: Callable[[], Awaitable[None]],
        backend: Backend,
        tell: Callable[[Event], None],
        *,
        order: str = "",
        recovering: bool = False,
    ) -> None:
        self.order = order
        """The input and session that it was started with, to compare a repeated request to."""
        self.error: BaseException | None = None
        self.began = False
        self._run_id, self._backend, self._tell, self._recovering = run_id, backend, tell, recovering
        self._cancelled, self._decided = False, asyncio.Event()
        self.task = asyncio.create_task(self._fly(work))
        self.task.add_done_callback(lambda _: self._decided.set())

    async def begun(self) -> None:
        """Wait until the run is on record, or has been refused."""
        await self._decided.wait()

    async def landed(self, seconds: float | None = None) -> bool:
        done, _ = await asyncio.wait([self.task], timeout=seconds)
        return bool(done)

    async def cancel(self) -> None:
        if not self._cancelled:
            self._cancelled = True
            self.task.cancel()
        await self.landed()

    async def _fly(self, work: Callable[[], Awaitable[None]]) -> None:
        try:
            with watching(self._hear, text=True):
                await work()
        except (Exception, asyncio.CancelledError, SystemExit, KeyboardInterrupt) as error:
            if isinstance(error, asyncio.CancelledError) and self.task.cancelling():
                if self._cancelled and self.began:
                    await self._backend.stop(self._run_id)
                raise
            self.error = error
            log.debug("Served run {} raised {}", self._run_id, type(error).__name__)
            # A run records its own failure, except in these cases, which would otherwise be tried again for ever.
            if not isinstance(error, Exception) or (self._recovering and not self.began):
                await self._backend.stop(self._run_id, f"{type(error).__name__}: {error}")

    def _hear(self, event: Event) -> None:
        if event.run_id == self._run_id:
            if isinstance(event, RunStarted):
                self.began = True
                self._decided.set()
            self._tell(event)
