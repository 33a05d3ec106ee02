"""What a client can do with runs, whatever protocol it speaks."""

from __future__ import annotations

import hashlib
import os
import time
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import aclosing, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

from flock.common.names import is_within, owner_name, owner_of
from flock.common.threads import in_thread
from flock.core import Flock
from flock.core.runs.background import BackgroundRun
from flock.core.runs.following import QUIET_SECONDS, Follower, Followers
from flock.core.runs.service import Chat, Client
from flock.core.runs.steering import send_message
from flock.core.runs.waking import send_signal
from flock.errors import (
    ConflictError,
    GuardError,
    InputError,
    JournalError,
    LimitError,
    ResumeError,
    WiringError,
    shorten,
)
from flock.events import Answered, ToolReturned
from flock.journal.format.rows import RunRow
from flock.journal.read.events import Numbered
from flock.messages import Message
from flock.results import Question
from flock.serve.audience import Audience
from flock.serve.checking import check
from flock.serve.contract import Contract
from flock.serve.json_text import json_text
from flock.serve.keeping import SERVED_ID, Keeper, stopping
from flock.serve.reading import ChatRun, OwnedRun, RunReader
from flock.serve.refusals import Invalid, Refusal, fault

MAX_RUNS = 1000


@dataclass(frozen=True)
class Caller:
    """Who sent a request. They reach only their owner's runs and sessions; the staff, also those beneath it."""

    owner: str | None = None
    """As it is stored."""
    deps: Any = None
    staff: str | None = None
    """Their name, if they are one of the staff."""


class Runs:
    def __init__(
        self,
        flock: Flock,
        start: str | None = None,
        max_runs: int = MAX_RUNS,
        restart_deps: Callable[[OwnedRun], Any] | None = None,
        audience: Audience | None = None,
    ) -> None:
        if max_runs < 1:
            raise WiringError(f"max_runs is at least 1, not {max_runs}.")
        self.audience = audience = audience or Audience(flock)
        self.name, self.service = flock.name, flock.run_service
        self.contract = Contract(flock, start, audience.is_customer, audience.inputs)
        if not flock.journal:
            raise WiringError('A served flock keeps its runs in a journal. Give it one: Flock(journal="runs.db").')
        # An id's prefix says which server's run it is, so that it continues no others in a shared journal.
        self._prefix = f"{_digest([flock.name, self.contract.start.name])[:8]}-"
        self._store, self._reader = self.service.store(), RunReader(self.service, self.contract.has_output_guard)
        self.followers = Followers(
            self.service, self.contract.has_output_guard, lambda row: self._reader.status(row) == "running"
        )
        self.keeper = Keeper(
            self.service, self._reader, self.followers, self._prefix, max_runs, restart_deps, audience.role == "staff"
        )
        self._orders = WeakKeyDictionary[BackgroundRun, str]()
        """What each new run was started with, to compare a repeated request to."""

    async def require_health(self) -> None:
        if self.keeper.is_stopping:
            raise stopping()
        await self._store.require_writable()

    async def start(
        self,
        input: Any,
        caller: Caller,
        *,
        session: str | None = None,
        key: str | None = None,
        messages: Sequence[Message] | None = None,
        is_whole: bool = False,
        withdraw: bool = False,
        follower: Follower | None = None,
    ) -> str:
        """The run's id, once the run is on record. If the `messages` are whole, the session drops what they lack."""
        await self.contract.check_input(input)
        if not self.audience.instructions and any(m["role"] in ("system", "developer") for m in messages or ()):
            raise Refusal(403, "This server's callers cannot add instructions. Send no system message.")
        own = os.urandom(16).hex() if key is None else _digest([caller.owner, key] if caller.owner else key)
        run_id, order = self._prefix + own, await in_thread(lambda: _digest([input, session])) if key else ""
        if key is None or not await self._store.fetch(run_id):
            if (run := self.keeper.running(run_id)) is None:
                client = Client(self.audience.is_customer, is_whole)
                chat = Chat(session, messages, withdraw, self.keeper.take_over, client)

                async def begin() -> None:
                    prepared = self.service.prepare(
                        self.contract.start.name, input, caller.deps, owner=owner_of(caller.owner)
                    )
                    await self.service.start(prepared, run_id, chat)

                run = self.keeper.admit(run_id, begin, follower)
                self._orders[run] = order
            await run.begun()
            if run.began and self._orders.get(run) == order:
                return run_id
            if not await self._store.fetch(run_id):  # Otherwise a repeat of the request came first.
                raise _why_not_begun(run.error)
        earlier = await self._reader.read(await self.find(run_id, caller))
        if _digest([earlier.input, earlier.session]) != order:
            raise Refusal(409, "This idempotency key has been used with another input or session.")
        return run_id

    async def answer(
        self, run_id: str, question: str, answer: Any, caller: Caller, follower: Follower | None = None
    ) -> None:
        """Returns once the answer is on record."""
        asked = await self._open_question(run_id, question, caller)
        await check(asked.schema, answer, "answer")
        self.audience.require_answer(asked, answer)
        row = await self.find(run_id, caller)
        after, deps = await self.last_event(run_id, caller), await self._deps(row, caller)
        await self._open_question(run_id, question, caller)  # It may have been answered or cancelled meanwhile.
        by = caller.staff or owner_name(caller.owner)
        run = self.keeper.admit(
            run_id, partial(self.service.resume, run_id, {question: answer}, by=by, deps=deps), follower
        )
        await run.begun()
        log, has_ended = self.service.log(row), False
        while run.began and not has_ended:
            has_ended = await run.ended(0.02)
            recorded = await self.followers.recorded(log, await self.find(run_id, caller), after)
            if any(isinstance(event, Answered) and event.address == question for _, event in recorded):
                return
            after = len(log.records)
        if isinstance(run.error, InputError | GuardError):
            raise _invalid(run.error, "answer")
        if run.error or self.followers.closed:
            raise _why_not_begun(run.error, otherwise=409)

    async def resume(
        self, run_id: str, caller: Caller, restart_at: str | None = None, follower: Follower | None = None
    ) -> None:
        """Try a failed run again; with `restart_at`, a paused one too. Returns once it is under way."""
        row = await self.find(run_id, caller)
        if restart_at is not None and not self.audience.answers:
            raise Refusal(403, "This server's callers do not redirect its runs.")
        status, deps = self._reader.status(row), await self._deps(row, caller)
        if self.keeper.running(run_id) or not (status == "failed" or (status == "paused" and restart_at)):
            raise Refusal(409, f"The run is {status}. Only one that has failed is resumed; a paused one is answered.")
        if restart_at is not None and restart_at not in self.service.flock.agents:
            raise Refusal(409, f"The flock has no agent {shorten(restart_at, 80)!r}.")
        run = self.keeper.admit(
            run_id, partial(self.service.resume, run_id, deps=deps, restart_at=restart_at), follower
        )
        await run.begun()
        if not run.began or (await run.ended(0.02) and isinstance(run.error, ResumeError)):
            raise _why_not_begun(run.error, otherwise=409)

    async def signal(self, run_id: str, name: str, value: Any, key: str | None, is_untrusted: bool = False) -> None:
        with _as_refusals():
            await send_signal(self.service, run_id, name, value, key, None, is_untrusted)

    async def send(self, run_id: str, text: str, caller: Caller, key: str | None) -> None:
        deps = await self._deps(await self.find(run_id, caller), caller)
        with _as_refusals():
            await send_message(self.service, run_id, text, key, None, deps)

    async def cancel(self, run_id: str, caller: Caller) -> None:
        row = await self.find(run_id, caller)
        if row.awaits and row.status == "running" and not self.audience.answers:
            raise Refusal(409, "This has been decided, and is being carried out.")
        with _as_refusals():
            await self.service.cancel(run_id)
        if run := self.keeper.running(run_id):
            await run.ended()
        self.followers.wake(run_id)

    async def find(self, run_id: str, caller: Caller) -> RunRow:
        if (row := await self._store.fetch(run_id)) and self._reaches(caller, row):
            return row
        raise Refusal(404, f"There is no run {shorten(run_id, 80)!r}.")

    async def rows(self, caller: Caller, limit: int, **wanted: Any) -> list[RunRow]:
        """The caller's latest runs whose columns hold those values, newest first."""
        latest = partial(self._store.rows, limit, owner=caller.owner or "", flock=self.name, **wanted)
        rows = await self._store.database.read(latest)
        return [row for row in rows if self._reaches(caller, row) and not row.forked_from]

    async def read(self, run_id: str, caller: Caller, wait: bool = False) -> ChatRun:
        """With `wait`, once it has ended or paused, or the server is stopping."""
        if wait and (run := self.keeper.running((await self.find(run_id, caller)).id)):
            await run.ended()
        if self._reader.status(row := await self.find(run_id, caller)) == "running" and wait:
            async with aclosing(self.followers.changes(run_id)) as changes:
                async for _ in changes:
                    if self._reader.status(row := await self.find(run_id, caller)) != "running":
                        break
        return await self.shown(row)

    async def shown(self, row: RunRow) -> ChatRun:
        return self.audience.run(await self._reader.read(row), self._written(row))

    async def follow(
        self, run_id: str, caller: Caller, after: int, follower: Follower | None = None
    ) -> AsyncIterator[Numbered | None]:
        """The events after that number that the caller may see. None is a sign of life."""
        names, spoke = self._written(await self.find(run_id, caller)), time.monotonic()
        async with aclosing(self.followers.follow(run_id, after, follower)) as heard:
            async for numbered in heard:
                shown = numbered and self.audience.event(numbered[1], names)
                if shown or time.monotonic() - spoke >= QUIET_SECONDS:
                    yield (numbered[0], shown) if numbered and shown else None
                    spoke = time.monotonic()

    async def tool_calls(self, run_id: str, caller: Caller) -> list[str]:
        """The addresses of those that have their results."""
        row = await self.find(run_id, caller)
        recorded = await self.followers.recorded(self.service.log(row), row, 1)
        return [event.address for _, event in recorded if isinstance(event, ToolReturned)]

    async def has_more(self, run_id: str, caller: Caller, after: int) -> bool:
        """Whether there are events with a higher id, or may yet be."""
        row = await self.find(run_id, caller)
        is_open = self._reader.status(row) in ("running", "paused")
        return is_open or bool(await self.followers.recorded(self.service.log(row), row, after))

    async def last_event(self, run_id: str, caller: Caller) -> int:
        """The id after which the run's next events will come."""
        return await self._store.database.read(partial(self._store.last_event, await self.find(run_id, caller)))

    def _reaches(self, caller: Caller, row: RunRow) -> bool:
        """The runs that the application starts itself are for the staff, and for others only if they are shown."""
        if caller.staff:
            return row.flock == self.name and (not caller.owner or is_within(row.owner, caller.owner))
        is_apps = "app_runs" in self.audience.show and row.flock == self.name and not SERVED_ID.match(row.id)
        return row.owner == (caller.owner or "") and (row.id.startswith(self._prefix) or is_apps)

    def _written(self, row: RunRow) -> Sequence[str]:
        """The inputs that a caller may have written. Nobody wrote a follow-up's anew."""
        return () if row.awaits else self.contract.input_names

    async def _deps(self, row: RunRow, caller: Caller) -> Any:
        """A customer's run does not go on with the deps of whoever of the staff has answered, if it has its own."""
        own = await self.keeper.deps_of(row) if caller.staff or (caller.deps is None and row.has_deps) else None
        return caller.deps if own is None else own

    async def _open_question(self, run_id: str, question: str, caller: Caller) -> Question:
        if (await self.find(run_id, caller)).status == "paused" and (pausing := self.keeper.running(run_id)):
            await pausing.ended(0.1)  # Its pause is on record a moment before its task ends.
        run = await self._reader.read(await self.find(run_id, caller))
        if run.status != "paused" or self.keeper.running(run_id):
            status = "running" if run.status == "paused" else run.status
            raise Refusal(409, f"The run is {status}, so it has no open question.")
        for pending in run.pending:
            if pending.id == question and pending.is_for_people:
                self.audience.require_answer(pending, {})
                return pending
        ids = ", ".join(pending.id for pending in run.pending[:20] if self.audience.may_answer(pending))
        raise Refusal(409, f"The question {shorten(question, 80)!r} is not open. These are: {ids}")


@contextmanager
def _as_refusals() -> Iterator[None]:
    try:
        yield
    except (ConflictError, ResumeError) as error:
        raise Refusal(409, str(error), is_inner=True) from None
    except (InputError, GuardError) as error:
        raise _invalid(error) from None


def _invalid(error: InputError | GuardError, *where: str) -> Refusal:
    return Invalid([fault(getattr(error, "reply", None) or str(error), *where)])


def _why_not_begun(error: BaseException | None, otherwise: int = 422) -> Refusal:
    if error is None:
        return stopping()
    if isinstance(error, InputError) and error.run:
        return Refusal(409, f"The session is paused. Answer or cancel its run {error.run.id} first.")
    if isinstance(error, LimitError):
        return Refusal(409, str(error), is_inner=True)
    if not isinstance(error, InputError | JournalError) or error.affects_all:
        return Refusal(503, f"{type(error).__name__}: {error}", is_inner=True)
    return Invalid([fault(str(error))]) if otherwise == 422 else Refusal(otherwise, str(error), is_inner=True)


def _digest(value: Any) -> str:
    return hashlib.sha256(json_text(value, sort_keys=True).encode()).hexdigest()[:32]
