"""What a client can do with runs, whatever protocol it speaks."""

from __future__ import annotations

import asyncio
import hashlib
import os
import re
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any

from flock.core import Flock, RunService
from flock.core.background import BackgroundRun
from flock.core.following import POLL_SECONDS, Follower, Followers
from flock.core.reading import OwnedRun, RunReader, RunRow, ServedRun
from flock.core.service import Chat
from flock.errors import FlockError, InputError, JournalError, LimitError, ResumeError, WiringError
from flock.extend import in_thread, invoke, log, shorten
from flock.messages import Message
from flock.results import Question
from flock.serve.checking import check
from flock.serve.contract import Contract
from flock.serve.json_text import json_text
from flock.serve.refusals import Invalid, Refusal, fault

MAX_RUNS = 1000
_SWEEP_SECONDS = 10
_SERVED_ID = re.compile(r"[0-9a-f]{8}-[0-9a-f]{32}")


@dataclass(frozen=True)
class Caller:
    """Who sent a request. They reach only the runs and sessions of their owner."""

    owner: str | None = None
    deps: Any = None
    is_in_app: bool = False
    """True if the server is part of an application, whose own runs they then reach too."""


class Runs:
    def __init__(
        self,
        flock: Flock,
        start: str | None = None,
        max_runs: int = MAX_RUNS,
        restart_deps: Callable[[OwnedRun], Any] | None = None,
        takes_answers: bool = True,
    ) -> None:
        if max_runs < 1:
            raise WiringError(f"max_runs is at least 1, not {max_runs}.")
        self.name, self.contract, self.service = flock.name, Contract(flock, start), RunService(flock)
        if not flock.journal:
            raise WiringError('A served flock keeps its runs in a journal. Give it one: Flock(journal="runs.db").')
        # An id's prefix says which server's run it is, so that it continues no others in a shared journal.
        self._prefix = f"{_digest([flock.name, self.contract.start.name])[:8]}-"
        self._store, self._reader = self.service.store(), RunReader(self.service, self.contract.has_output_guard)
        self.followers = Followers(self._reader)
        self._max_runs, self._restart_deps, self.takes_answers = max_runs, restart_deps, takes_answers
        self._at_work: dict[str, BackgroundRun] = {}
        self._orders: dict[BackgroundRun, str] = {}
        """What each new run was started with, to compare a repeated request to."""
        self._sweeper: asyncio.Task[None] | None = None
        self._swept = asyncio.Event()
        self.is_stopping = False

    def reopen(self) -> None:
        self.is_stopping = self.followers.closed = False

    def require_health(self) -> None:
        if self.is_stopping:
            raise _why_not_begun(None)
        self._reader.row("")  # Raises if the journal cannot be reached.

    async def open(self) -> None:
        """Continue the runs that a stopped server left, now and from time to time. It may be called again."""
        if (self._sweeper is None or self._sweeper.done()) and not self.is_stopping:
            self._swept = asyncio.Event()
            self._sweeper = asyncio.create_task(self._sweep())
        await self._swept.wait()

    async def close(self, drain: float = 0) -> None:
        """Take no more work, and give the runs in flight `drain` seconds. The next server continues the rest."""
        self.is_stopping = True
        if drain and self._at_work:
            await asyncio.wait([run.task for run in self._at_work.values()], timeout=drain)
            await asyncio.sleep(POLL_SECONDS / 2)  # For their streams' last events.
        self.followers.close()
        tasks = [run.task for run in self._at_work.values()] + ([self._sweeper] if self._sweeper else [])
        for task in tasks:
            task.cancel()
        self._swept.set()
        await asyncio.gather(*tasks, return_exceptions=True)

    async def start(
        self,
        input: Any,
        caller: Caller,
        *,
        session: str | None = None,
        key: str | None = None,
        messages: Sequence[Message] | None = None,
        withdraw: bool = False,
        follower: Follower | None = None,
    ) -> str:
        """The run's id, once the run is on record."""
        await self.contract.check_input(input)
        own = os.urandom(16).hex() if key is None else _digest([caller.owner, key] if caller.owner else key)
        run_id, order = self._prefix + own, await in_thread(lambda: _digest([input, session])) if key else ""
        if key is None or not self._reader.row(run_id):
            if (run := self._running(run_id)) is None:

                async def begin() -> None:
                    prepared = self.service.prepare(self.contract.start.name, input, caller.deps, owner=caller.owner)
                    await self.service.start(prepared, run_id, Chat(session, messages, withdraw, self._continue))

                run = self._admit(run_id, begin, follower)
                self._orders[run] = order
            is_same = self._orders.get(run) == order
            await run.begun()
            if run.began and is_same:
                return run_id
            if not self._reader.row(run_id):  # Otherwise a repeat of the request came first.
                raise _why_not_begun(run.error)
        earlier = await self._reader.read(run_id)
        if _digest([earlier.input, earlier.session]) != order:
            raise Refusal(409, "This idempotency key has been used with another input or session.")
        return run_id

    async def answer(
        self, run_id: str, question: str, answer: Any, caller: Caller, follower: Follower | None = None
    ) -> None:
        """Returns once the answer is on record."""
        self._require_say(run_id, caller)
        await check((await self._open_question(run_id, question, caller)).schema, answer, "answer")
        await self._open_question(run_id, question, caller)  # It may have been answered or cancelled during the check.
        after = self.last_event(run_id, caller)
        run = self._admit(run_id, partial(self.service.resume, run_id, {question: answer}, deps=caller.deps), follower)
        await run.begun()
        has_ended = False
        while run.began and not has_ended:
            has_ended = await run.ended(0.02)
            for event in await self._reader.events(self.find(run_id, caller), after):
                if (event.name, event.address) == ("answered", question):
                    return
                after = event.id or after
        if isinstance(run.error, InputError):
            raise Invalid([fault(str(run.error), "answer")])
        if run.error or self.followers.closed:
            raise _why_not_begun(run.error, otherwise=409)

    async def resume(
        self, run_id: str, caller: Caller, restart_at: str | None = None, follower: Follower | None = None
    ) -> None:
        """Try a failed run again; with `restart_at`, a paused one too. Returns once it is under way."""
        status = self._reader.status(self.find(run_id, caller))
        if self._running(run_id) or not (status == "failed" or (status == "paused" and restart_at)):
            raise Refusal(409, f"The run is {status}. Only one that has failed is resumed; a paused one is answered.")
        if restart_at is not None:
            self._require_say(run_id, caller)
        if restart_at is not None and restart_at not in self.service.flock.agents:
            raise Refusal(409, f"The flock has no agent {shorten(restart_at, 80)!r}.")
        run = self._admit(
            run_id, partial(self.service.resume, run_id, deps=caller.deps, restart_at=restart_at), follower
        )
        await run.begun()
        if not run.began or (await run.ended(0.02) and isinstance(run.error, ResumeError)):
            raise _why_not_begun(run.error, otherwise=409)

    async def cancel(self, run_id: str, caller: Caller) -> None:
        self.find(run_id, caller)
        if await self._store.cancel(run_id) and (cluster := self.service.cluster()):
            await cluster.cancel_if_running(run_id)
        if (status := self._reader.status(self.find(run_id, caller))) != "cancelled":
            raise Refusal(409, f"The run has ended as {status}, so it cannot be cancelled.")
        if run := self._running(run_id):
            await run.ended()
        self.followers.wake(run_id)

    def find(self, run_id: str, caller: Caller) -> RunRow:
        """One of this server's runs, or one that the application has started with the same flock."""
        row, is_served = self._reader.row(run_id), run_id.startswith(self._prefix)
        is_its_own = row and (
            is_served or (caller.is_in_app and row.flock == self.name and not _SERVED_ID.fullmatch(run_id))
        )
        if row and is_its_own and row.owner == (caller.owner or ""):
            return row
        raise Refusal(404, f"There is no run {shorten(run_id, 80)!r}.")

    def has_session(self, name: str, caller: Caller) -> bool:
        return self._store.has_session(caller.owner or "", name)

    async def tool_calls(self, run_id: str, caller: Caller) -> list[str]:
        """The addresses of those that have their results."""
        return [e.address for e in await self._reader.events(self.find(run_id, caller), 1) if e.name == "tool_returned"]

    def last_event(self, run_id: str, caller: Caller) -> int:
        """The id after which the run's next events will come."""
        return 1 + self._store.count_records(self.find(run_id, caller))

    async def read(self, run_id: str, caller: Caller, wait: bool = False) -> ServedRun:
        """With `wait`, once it has ended or paused, or the server is stopping."""
        while self._reader.status(self.find(run_id, caller)) == "running" and wait and not self.followers.closed:
            run = self._running(run_id)
            await (run.ended() if run else asyncio.sleep(POLL_SECONDS))
        return await self._reader.read(run_id)

    def _require_say(self, run_id: str, caller: Caller) -> None:
        self.find(run_id, caller)
        if not self.takes_answers:
            raise Refusal(403, "This server's callers do not answer or redirect its runs.")

    async def _open_question(self, run_id: str, question: str, caller: Caller) -> Question:
        if self._reader.status(self.find(run_id, caller)) == "paused" and (pausing := self._running(run_id)):
            await pausing.ended(0.1)  # Its pause is on record a moment before its task ends.
        run = await self.read(run_id, caller)
        if run.status != "paused" or self._running(run_id):
            status = "running" if run.status == "paused" else run.status
            raise Refusal(409, f"The run is {status}, so it has no open question.")
        if not (asked := next((pending for pending in run.pending if pending.id == question), None)):
            ids = ", ".join(pending.id for pending in run.pending[:20])
            raise Refusal(409, f"The question {shorten(question, 80)!r} is not open. These are: {ids}")
        return asked

    def _running(self, run_id: str) -> BackgroundRun | None:
        run = self._at_work.get(run_id)
        return run if run and not run.task.done() else None

    def _admit(self, run_id: str, work: Callable[[], Awaitable[object]], follower: Follower | None) -> BackgroundRun:
        if self.is_stopping:
            raise _why_not_begun(None)
        if len(self._at_work) >= self._max_runs:
            raise Refusal(429, f"The server is at its limit of {self._max_runs:,} runs in flight. Try again shortly.")
        if follower:
            self.followers.attach(run_id, follower)
        return self._keep(run_id, work)

    def _keep(self, run_id: str, work: Callable[[], Awaitable[object]]) -> BackgroundRun:
        async def see_through() -> None:
            try:
                with self._outliving():
                    await work()
            except (asyncio.CancelledError, SystemExit, KeyboardInterrupt) as error:
                # The journal takes it for an interruption, which would be tried again for ever.
                if run.began and not run.task.cancelling():
                    await self._store.cancel(run_id, f"{type(error).__name__}: {error}")
                raise

        def forget(_: object) -> None:
            if self._at_work.get(run_id) is run:
                del self._at_work[run_id]
            self._orders.pop(run, None)
            self.followers.wake(run_id)

        self._at_work[run_id] = run = BackgroundRun(run_id, see_through, self.followers.tell)
        run.task.add_done_callback(forget)
        return run

    def _outliving(self) -> AbstractContextManager[None]:
        """A run on Temporal goes on when the server stops."""
        if not self.service.flock.temporal:
            return nullcontext()
        from flock.temporal.following import only_following

        return only_following()

    async def _sweep(self) -> None:
        while True:
            try:
                for run_id in self._store.abandoned(self._prefix):
                    await self._continue(run_id)
            except FlockError as error:
                log.warning("Interrupted runs could not be listed: {}", error)
            finally:
                self._swept.set()
            await asyncio.sleep(min(_SWEEP_SECONDS, self._store.database.leases.seconds / 2))

    async def _continue(self, run_id: str) -> bool:
        """Go on with an interrupted run. Says whether that can be done here."""
        row = self._reader.row(run_id)
        if not (row and run_id.startswith(self._prefix)) or self._reader.why_stuck(row):
            return False
        if not (self._running(run_id) or self.is_stopping) and self._reader.is_abandoned(row):
            self._keep(run_id, partial(self._go_on, row))
        return True

    async def _go_on(self, row: RunRow) -> None:
        try:
            served = OwnedRun(**vars(await self._reader.read(row.id)), owner=row.owner or None)
            deps = await invoke(self._restart_deps, served) if self._restart_deps else None
            if (now := self._reader.row(row.id)) and self._reader.is_abandoned(now):
                await self.service.resume(row.id, deps=deps)
        except Exception as error:
            is_passing = isinstance(error, JournalError) and not isinstance(error, ResumeError)
            if not is_passing and (now := self._reader.row(row.id)) and self._reader.is_abandoned(now):
                self._reader.stuck[row.id] = now.epoch, f"{type(error).__name__}: {error}"
            raise


def _why_not_begun(error: BaseException | None, otherwise: int = 422) -> Refusal:
    if error is None:
        return Refusal(503, "The server is stopping.")
    if isinstance(error, InputError) and error.run:
        return Refusal(409, f"The session is paused. Answer or cancel its run {error.run.id} first.")
    if isinstance(error, LimitError):
        return Refusal(409, str(error))
    if not isinstance(error, InputError | JournalError) or error.affects_all:
        return Refusal(503, f"{type(error).__name__}: {error}")
    return Invalid([fault(str(error))]) if otherwise == 422 else Refusal(otherwise, str(error))


def _digest(value: Any) -> str:
    return hashlib.sha256(json_text(value, sort_keys=True).encode()).hexdigest()[:32]
