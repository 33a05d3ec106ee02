"""What a client can do with runs, whatever protocol it speaks."""

from __future__ import annotations

import asyncio
import hashlib
import math
import os
import re
import time
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

from flock.common.log import log
from flock.common.threads import in_thread, invoke
from flock.core import Flock
from flock.core.runs.background import BackgroundRun
from flock.core.runs.following import POLL_SECONDS, Follower, Followers
from flock.core.runs.service import Chat
from flock.core.runs.steering import send_message
from flock.core.runs.waking import send_signal
from flock.errors import (
    ConflictError,
    Failure,
    FlockError,
    GuardError,
    InputError,
    JournalError,
    LimitError,
    ResumeError,
    StorageError,
    WiringError,
    shorten,
)
from flock.events import Answered, ToolReturned
from flock.journal.format.rows import RunRow
from flock.messages import Message
from flock.results import Question
from flock.serve.checking import check
from flock.serve.contract import Contract
from flock.serve.json_text import json_text
from flock.serve.reading import OwnedRun, RunReader, ServedRun
from flock.serve.refusals import Invalid, Refusal, fault

MAX_RUNS = 1000
_SWEEP_SECONDS, _WAKE_SECONDS, _PUT_OFF_SECONDS = 10, 0.5, 60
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
        self.name, self.contract, self.service = flock.name, Contract(flock, start), flock.run_service
        if not flock.journal:
            raise WiringError('A served flock keeps its runs in a journal. Give it one: Flock(journal="runs.db").')
        # An id's prefix says which server's run it is, so that it continues no others in a shared journal.
        self._prefix = f"{_digest([flock.name, self.contract.start.name])[:8]}-"
        self._store, self._reader = self.service.store(), RunReader(self.service, self.contract.has_output_guard)
        self.followers = Followers(
            self.service, self.contract.has_output_guard, lambda row: self._reader.status(row) == "running"
        )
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
        self._store.row("")  # Raises if the journal cannot be reached.

    async def open(self) -> None:
        """Continue the runs that a stopped server left, now and from time to time. It may be called again."""
        if (self._sweeper is None or self._sweeper.done()) and not self.is_stopping:
            self._store.database.upgrade()  # So that a server which cannot write does not start.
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
        if key is None or not self._store.row(run_id):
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
            if not self._store.row(run_id):  # Otherwise a repeat of the request came first.
                raise _why_not_begun(run.error)
        earlier = await self.read(run_id, caller)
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
        going_on = partial(self.service.resume, run_id, {question: answer}, by=caller.owner, deps=caller.deps)
        run = self._admit(run_id, going_on, follower)
        await run.begun()
        log, has_ended = self.service.log(self.find(run_id, caller)), False
        while run.began and not has_ended:
            has_ended = await run.ended(0.02)
            recorded = await self.followers.recorded(log, self.find(run_id, caller), after)
            if any(isinstance(event, Answered) and event.address == question for _, event in recorded):
                return
            after = len(log.records)
        if isinstance(run.error, InputError | GuardError):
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

    async def signal(self, run_id: str, name: str, value: Any, key: str | None) -> None:
        with _as_refusals():
            await send_signal(self.service, run_id, name, value, key)

    async def send(self, run_id: str, text: str, caller: Caller, key: str | None) -> None:
        self.find(run_id, caller)
        with _as_refusals():
            await send_message(self.service, run_id, text, key, caller.owner)

    async def cancel(self, run_id: str, caller: Caller) -> None:
        self.find(run_id, caller)
        with _as_refusals():
            await self.service.cancel(run_id)
        if run := self._running(run_id):
            await run.ended()
        self.followers.wake(run_id)

    def find(self, run_id: str, caller: Caller) -> RunRow:
        """One of this server's runs, or one that the application has started with the same flock."""
        row, is_served = self._store.row(run_id), run_id.startswith(self._prefix)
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
        row = self.find(run_id, caller)
        recorded = await self.followers.recorded(self.service.log(row), row, 1)
        return [event.address for _, event in recorded if isinstance(event, ToolReturned)]

    async def has_more(self, run_id: str, caller: Caller, after: int) -> bool:
        """Whether there are events with a higher id, or may yet be."""
        row = self.find(run_id, caller)
        is_open = self._reader.status(row) in ("running", "paused")
        return is_open or bool(await self.followers.recorded(self.service.log(row), row, after))

    def last_event(self, run_id: str, caller: Caller) -> int:
        """The id after which the run's next events will come."""
        return self._store.last_event(self.find(run_id, caller))

    async def read(self, run_id: str, caller: Caller, wait: bool = False) -> ServedRun:
        """With `wait`, once it has ended or paused, or the server is stopping."""
        while self._reader.status(row := self.find(run_id, caller)) == "running" and wait and not self.followers.closed:
            run = self._running(run_id)
            await (run.ended() if run else asyncio.sleep(POLL_SECONDS))
        return await self._reader.read(row)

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
        if not (
            asked := next(
                (pending for pending in run.pending if pending.id == question and pending.is_for_people), None
            )
        ):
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
        def forget(_: object) -> None:
            if self._at_work.get(run_id) is run:
                del self._at_work[run_id]
            self._orders.pop(run, None)
            self.followers.wake(run_id)

        self._at_work[run_id] = run = BackgroundRun(self.service, run_id, work, self.followers.tell)
        run.task.add_done_callback(forget)
        return run

    async def _sweep(self) -> None:
        """Runs that are due are looked for often. That reads an index, which costs the same however many sleep."""
        swept = -math.inf
        while True:
            try:
                if time.monotonic() - swept > min(_SWEEP_SECONDS, self._store.database.leases.seconds / 2):
                    swept = time.monotonic()
                    for row in self._store.abandoned():
                        await self._continue(row.id)
                await self._wake()
            except FlockError as error:
                log.warning("Runs that are due or interrupted could not be listed: {}", error)
            finally:
                self._swept.set()
            await asyncio.sleep(_WAKE_SECONDS)

    async def _wake(self) -> None:
        room = max(self._max_runs - len(self._at_work), 0)
        for row in await self._store.due(self.name, time.time(), room + len(self._at_work)) if room else ():
            is_anothers = _SERVED_ID.fullmatch(row.id) and not row.id.startswith(self._prefix)
            if not (self._running(row.id) or self.is_stopping or is_anothers or len(self._at_work) >= self._max_runs):
                self._keep(row.id, partial(self._go_on_when_due, row))

    async def _go_on_when_due(self, row: RunRow) -> None:
        try:
            await self.service.resume(row.id, deps=await self._deps_of(row), woken_at=time.time())
        except ConflictError:  # Another replica was quicker.
            pass
        except Exception as error:
            log.warning("Run {} was due, and could not go on: {}", row.id, type(error).__name__)
            await self._store.put_off(row, _PUT_OFF_SECONDS)
            raise

    async def _deps_of(self, row: RunRow) -> Any:
        """For a run that goes on without a request."""
        if not self._restart_deps:
            return None
        return await invoke(self._restart_deps, OwnedRun(**vars(await self._reader.read(row)), owner=row.owner or None))

    async def _continue(self, run_id: str) -> bool:
        """Go on with an interrupted run. Says whether that can be done here."""
        row = self._store.row(run_id)
        if not (row and run_id.startswith(self._prefix)) or self._reader.why_stuck(row):
            return False
        if not (self._running(run_id) or self.is_stopping) and self._store.is_abandoned(row):
            self._keep(run_id, partial(self._go_on, row))
        return True

    async def _go_on(self, row: RunRow) -> None:
        try:
            deps = await self._deps_of(row)
            if (now := self._store.row(row.id)) and self._store.is_abandoned(now):
                await self.service.resume(row.id, deps=deps)
        except Exception as error:
            is_passing = isinstance(error, StorageError | ConflictError)
            if not is_passing and (now := self._store.row(row.id)) and self._store.is_abandoned(now):
                self._reader.stuck[row.id] = now.epoch, Failure.of(error)
            raise


@contextmanager
def _as_refusals() -> Iterator[None]:
    try:
        yield
    except ConflictError as error:
        raise Refusal(409, str(error)) from None
    except (InputError, GuardError) as error:
        raise Invalid([fault(str(error))]) from None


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
