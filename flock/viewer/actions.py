"""Answering, resuming and forking. The work goes on in the background, whatever becomes of the request."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from concurrent.futures import Future

from flock.core import Flock
from flock.errors import InputError
from flock.events import Event, RunStarted
from flock.extend import in_background, watching
from flock.journal.browser import Browser
from flock.journal.rows import RunRow
from flock.results import Result
from flock.viewer.forms import Typed, read


class Actions:
    def __init__(self, browser: Browser, flock: Flock | None) -> None:
        self._browser, self._flock = browser, flock

    def flock_of(self, row: RunRow) -> Flock | None:
        """A journal may hold the runs of other flocks too."""
        flock = self._flock
        return flock if flock and flock.name == row.flock and row.start in flock.agents else None

    async def answer(self, run_id: str, question: str, values: Mapping[str, Typed]) -> str:
        flock = await self._require(run_id)
        if question not in [asked.id for asked in self._browser.outline(run_id).run.pending]:
            raise InputError("This question is not open any more.")
        return await _until_it_ends(lambda: flock.resume_async(run_id, {question: read(values)}))

    async def resume(self, run_id: str) -> str:
        flock = await self._require(run_id)
        return await _until_it_ends(lambda: flock.resume_async(run_id))

    async def fork(self, run_id: str, step: int, values: Mapping[str, Typed]) -> str:
        """The new run's id, as soon as it has one. From then on, its errors are in the journal."""
        flock, started = await self._require(run_id), Future[str]()
        started.set_running_or_notify_cancel()

        def hear(event: Event) -> None:
            if isinstance(event, RunStarted) and not started.done():
                started.set_result(event.run_id)

        async def work() -> None:
            try:
                with watching(hear):
                    await flock.fork_async(run_id, step, read(values))
            except Exception as error:
                if not started.done():
                    started.set_exception(error)

        in_background(work())
        return await asyncio.wrap_future(started)

    async def _require(self, run_id: str) -> Flock:
        row = (await asyncio.to_thread(self._browser.outline, run_id)).row
        if flock := self.flock_of(row):
            return flock
        raise InputError(f"This needs the file of the flock {row.flock!r}. Start the viewer as: flockctl view FILE.py")


async def _until_it_ends(go_on: Callable[[], Awaitable[Result]]) -> str:
    async def work() -> str:
        return (await go_on()).run.id

    return await asyncio.shield(asyncio.wrap_future(in_background(work())))
