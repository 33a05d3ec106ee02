"""The runs that are at work in a server, and those that it takes up unasked: when they are due, or were interrupted."""

from __future__ import annotations

import asyncio
import math
import re
import time
from collections.abc import Awaitable, Callable
from contextlib import nullcontext
from functools import partial
from typing import Any

from flock.common.log import log
from flock.common.names import owner_of
from flock.common.threads import in_thread, invoke
from flock.core import RunService
from flock.core.runs.background import BackgroundRun
from flock.core.runs.following import POLL_SECONDS, Follower, Followers
from flock.errors import ConflictError, Failure, FlockError, JournalError, StorageError
from flock.journal.format.rows import RunRow
from flock.serve.reading import OwnedRun, RunReader
from flock.serve.refusals import Refusal, stopping

SERVED_ID = re.compile(r"[0-9a-f]{8}-[0-9a-f]{32}")
_SWEEP_SECONDS = 10
_WAKE_SECONDS = 0.5
_PUT_OFF_SECONDS = 60
_DEATHS_TO_SUSPECT = 3
_DEATHS_TO_GIVE_UP = 5


class Keeper:
    """`prefix` begins the ids of this server's runs.

    `is_second` is true of the staff's app, which leaves runs that need deps to the customers' app.
    """

    def __init__(
        self,
        service: RunService,
        reader: RunReader,
        followers: Followers,
        prefix: str,
        max_runs: int,
        restart_deps: Callable[[OwnedRun], Any] | None,
        is_second: bool,
    ) -> None:
        self._service = service
        self._store = service.store()
        self._reader = reader
        self._followers = followers
        self._prefix = prefix
        self._max_runs = max_runs
        self._restart_deps = restart_deps
        self._leaves_deps = is_second and not (restart_deps or service.flock.deps_for)
        self._at_work: dict[str, BackgroundRun] = {}
        self._sweeper: asyncio.Task[None] | None = None
        self._swept = asyncio.Event()
        self._suspect = asyncio.Lock()
        self.is_stopping = False

    def reopen(self) -> None:
        self.is_stopping = self._followers.closed = False

    async def open(self) -> None:
        """Continue the runs that a stopped server left, now and from time to time. It may be called again."""
        if self._is_closed:
            await in_thread(self._store.database.upgrade)  # So that a server which cannot write does not start.
        if self._is_closed:
            self._swept = asyncio.Event()
            self._suspect = asyncio.Lock()
            self._sweeper = asyncio.create_task(self._sweep())
        await self._swept.wait()

    @property
    def _is_closed(self) -> bool:
        return (self._sweeper is None or self._sweeper.done()) and not self.is_stopping

    @property
    def _is_full(self) -> bool:
        return len(self._at_work) >= self._max_runs

    async def close(self, drain: float = 0) -> None:
        """Take no more work, and give the runs in flight `drain` seconds. The next server continues the rest."""
        self.is_stopping = True
        if drain and self._at_work:
            await asyncio.wait([run.task for run in self._at_work.values()], timeout=drain)
            await asyncio.sleep(POLL_SECONDS / 2)  # For their streams' last events.
        self._followers.close()
        tasks = [run.task for run in self._at_work.values()] + ([self._sweeper] if self._sweeper else [])
        for task in tasks:
            task.cancel()
        self._swept.set()
        await asyncio.gather(*tasks, return_exceptions=True)

    def running(self, run_id: str) -> BackgroundRun | None:
        run = self._at_work.get(run_id)
        return run if run and not run.task.done() else None

    def admit(self, run_id: str, work: Callable[[], Awaitable[object]], follower: Follower | None) -> BackgroundRun:
        """Begin work that a client has asked for, if there is room."""
        if self.is_stopping:
            raise stopping()
        if self._is_full:
            raise Refusal(429, f"The server is at its limit of {self._max_runs:,} runs in flight. Try again shortly.")
        if follower:
            self._followers.attach(run_id, follower)
        return self._keep(run_id, work)

    async def deps_of(self, row: RunRow) -> Any:
        """For a run that goes on without its caller's request."""
        if not self._restart_deps:
            return None
        run = OwnedRun(**(await self._reader.read(row)).sent(), owner=owner_of(row.owner))
        return await invoke(self._restart_deps, run)

    async def take_over(self, run_id: str) -> bool:
        """Go on with an interrupted run. Says whether that can be done here."""
        row = await self._store.fetch(run_id)
        if (
            not (row and run_id.startswith(self._prefix))
            or self._reader.why_stuck(row)
            or self._is_for_another_server(row)
        ):
            return False
        if await self._row_if_abandoned(run_id) and not (self.running(run_id) or self.is_stopping):
            self._keep(run_id, partial(self._go_on, row))
        return True

    def _is_for_another_server(self, row: RunRow) -> bool:
        is_anothers = SERVED_ID.match(row.id) and not row.id.startswith(self._prefix)
        return bool(is_anothers or (row.has_deps and self._leaves_deps))

    def _keep(self, run_id: str, work: Callable[[], Awaitable[object]]) -> BackgroundRun:
        def forget(_: object) -> None:
            if self._at_work.get(run_id) is run:
                del self._at_work[run_id]
            self._followers.wake(run_id)

        self._at_work[run_id] = run = BackgroundRun(self._service, run_id, work, self._followers.tell)
        run.task.add_done_callback(forget)
        return run

    async def _sweep(self) -> None:
        """Runs that are due are looked for often. That reads an index, which costs the same however many sleep."""
        swept = -math.inf
        while True:
            try:
                if time.monotonic() - swept > min(_SWEEP_SECONDS, self._store.database.leases.seconds / 2):
                    swept = time.monotonic()
                    for row in await self._store.database.read(self._store.abandoned):
                        await self.take_over(row.id)
                await self._wake()
            except FlockError as error:
                log.warning("Runs that are due or interrupted could not be listed: {}", error)
            finally:
                self._swept.set()
            await asyncio.sleep(_WAKE_SECONDS)

    async def _wake(self) -> None:
        if self._is_full:
            return
        for row in await self._store.due(self._service.flock.name, time.time(), self._max_runs):
            if not (self.running(row.id) or self.is_stopping or self._is_for_another_server(row) or self._is_full):
                self._keep(row.id, partial(self._go_on_when_due, row))

    async def _go_on_when_due(self, row: RunRow) -> None:
        try:
            await self._resume(row, woken_at=time.time())
        except ConflictError:  # Another replica was quicker.
            pass
        except Exception as error:
            log.warning("Run {} was due, and could not go on: {}", row.id, type(error).__name__)
            await self._store.put_off(row, _PUT_OFF_SECONDS)
            raise

    async def _go_on(self, row: RunRow) -> None:
        try:
            await self._resume(row)
        except Exception as error:
            is_passing = isinstance(error, StorageError | ConflictError)
            if not is_passing and (now := await self._row_if_abandoned(row.id)):
                self._reader.stuck[row.id] = now.epoch, Failure.of(error)
            raise

    async def _resume(self, row: RunRow, woken_at: float = 0) -> None:
        """Runs under which servers keep dying go on one at a time, so that only the one that kills them is given up."""
        deaths = await self._store.deaths_under(row) if row.status == "running" else 0
        async with self._suspect if deaths >= _DEATHS_TO_SUSPECT else nullcontext():
            deps = await self.deps_of(row)
            if row.status == "running" and not await self._row_if_abandoned(row.id):
                return
            if deaths >= _DEATHS_TO_GIVE_UP:
                why = JournalError(f"It was given up, since {deaths} processes in a row died while they ran it.")
                await self._store.cancel(row.id, Failure.of(why))
            else:
                await self._service.resume(row.id, deps=deps, woken_at=woken_at)

    async def _row_if_abandoned(self, run_id: str) -> RunRow | None:
        row = await self._store.fetch(run_id)
        is_abandoned = row is not None and await self._store.database.read(partial(self._store.is_abandoned, row))
        return row if is_abandoned else None
