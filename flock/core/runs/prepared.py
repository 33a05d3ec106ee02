"""A run that has passed its checks: it is set up here, new or recorded, and handed to the loop."""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any
from uuid import UUID

from flock import events
from flock.core.notebook import run_progress, shows_progress
from flock.core.runs.stopping import Stopper
from flock.core.runs.unrecorded import HeldRecords
from flock.engine.declare.agent import AnyAgent
from flock.engine.declare.definition import Definition
from flock.engine.llm.conversation import Conversation
from flock.engine.run.recording import Ending
from flock.engine.run.runtime import LocalRuntime
from flock.engine.run.scheduler import Advancing, advance_in_time, drive
from flock.engine.run.scope import RunState, Scope, Store
from flock.errors import InputError, shorten
from flock.limits import Budget, Limits
from flock.results import Result

if TYPE_CHECKING:
    from flock.core.batch.deferring import RunRequests
    from flock.core.runs.service import RunService
    from flock.journal.format.rows import RunRow
    from flock.journal.read.resumable import ResumableLog
    from flock.journal.write.journal_recorder import JournalRecorder
    from flock.journal.write.sessions import Session
    from flock.temporal import Temporal


@dataclass(slots=True)
class PreparedRun:
    service: RunService
    definition: Definition
    start: AnyAgent
    input: Mapping[str, Any]
    deps: Any
    """Those that were given for this run, if any."""
    is_recorded: bool
    """False if its records are made only in case it pauses."""
    is_screened: bool
    """Whether an output guard has to pass its text first."""
    own_limits: Limits | None = None
    """Those given for this run, which then also hold when it is resumed."""
    temporal: Temporal | None = None
    owner: str | None = None
    session: str | None = None
    conversation: Conversation | None = None
    """The caller's own messages, or what it adds to its session's."""
    awaits: str | None = None
    """For a follow-up, the key of its call."""
    listeners: Sequence[events.Listener] = ()
    batch: Budget | None = None
    deferral: RunRequests | None = None
    take_over: Callable[[PreparedRun], Awaitable[Result]] | None = None
    """Stands in for `begin` without an id. A deferred batch finds there the run of an earlier wave."""
    batch_id: str | None = None
    line: int | None = None
    sample: int = 0
    """How many equal rows came before it in its batch. Each has entries of its own in the cache."""
    is_evaluation: bool = False
    answers: dict[str, Any] = field(default_factory=dict)
    answered_by: str | None = None
    woken_at: float = 0.0
    also_returned: Sequence[str] = ()
    uses_cache: bool | None = None
    """None leaves it to the flock."""

    @property
    def is_cached(self) -> bool:
        return self.service.flock.cache if self.uses_cache is None else self.uses_cache

    async def begin(self, run_id: str | None = None, chat: Session | None = None, waited: float = 0.0) -> Result:
        """`chat` is its session so far, and `waited` how long that was busy."""
        if self.take_over and run_id is None:
            return await self.take_over(self)
        deps = await self._deps(None)
        scope = self._scope(new_id() if run_id is None else as_id(run_id), deps)
        scope.run.conversation = chat.conversation.with_own(self.conversation) if chat else self.conversation
        if chat:
            self._allow_follow_ups(scope.run)
        record = partial(self._record, scope, chat)
        if self.is_recorded:
            return await self._traced(scope, await record(), waited)
        held = scope.run.recorder = HeldRecords(record)
        return await self._traced(scope, None, waited, held.end)

    async def resume(self, log: ResumableLog, row: RunRow, restart_at: str | None = None) -> Result | None:
        """None if the run has changed since `row` was read."""
        from flock.journal.format.records import LimitsRecord

        self.sample = row.sample
        self.is_evaluation = bool(row.is_evaluation)
        scope = self._scope(row.id, await self._deps(row))
        if row.session and not row.forked_from:
            self._allow_follow_ups(scope.run)
        if (recorder := await self.service.store().reopen(scope, log, row, restart_at)) is None:
            return None
        if self.own_limits:
            recorder.add(LimitsRecord(limits=self.own_limits), {})
        return await self._traced(scope, recorder, log.seconds)

    def _allow_follow_ups(self, run: RunState) -> None:
        from flock.core.runs.follow_ups import open_follow_up

        run.open_follow_up = partial(open_follow_up, self, run.id)

    def _record(self, scope: Scope, chat: Session | None) -> Awaitable[JournalRecorder]:
        from flock.journal.format.rows import RunRow

        now = time.time()
        turn = chat.last_turn if chat else None
        row = RunRow(0, scope.run.id, self.definition.name, self.start.name, "", "running", now, now, self.owner or "")
        row = row._replace(
            batch=self.batch_id, line=self.line, session=self.session, last_turn=turn, awaits=self.awaits
        )
        row = row._replace(
            has_deps=int(self.deps is not None), sample=self.sample, is_evaluation=int(self.is_evaluation)
        )
        return self.service.store().begin(scope, row, self.own_limits, chat, self.conversation)

    async def _deps(self, resumed: RunRow | None) -> Any:
        """On Temporal the workers make their own."""
        return None if self.temporal else await self.service.deps(self.deps, self.owner, self.input, resumed)

    def _scope(self, run_id: str, deps: Any) -> Scope:
        run = RunState(
            run_id, LocalRuntime(), deps, answered_by=self.answered_by, answers=dict(self.answers), owner=self.owner
        )
        run.listeners = self.listeners
        run.streams_text = bool(self.listeners)
        run.woken_at = self.woken_at
        run.open_store = partial(self._values, run_id)
        run.also_returned = self.also_returned
        run.uses_cache = self.uses_cache
        run.is_evaluation = self.is_evaluation
        for listener, wants_text in events.watchers.get():
            run.listeners = (*run.listeners, listener)
            run.streams_text = run.streams_text or wants_text
        if self.is_screened and run.listeners:
            from flock.core.runs.screening import Screen

            guards = [guard for guard in self.definition.guards if guard.checks_output]
            run.streams_guarded = run.streams_text and bool(guards) and all(guard.stream for guard in guards)
            run.listeners = [Screen(run.listeners, run.streams_text)]
            run.streams_text = False
        if self.is_cached:
            run.cache = self.service.store().step_cache(self.definition, self.owner, self.session, self.sample)
        budget = Budget(self.definition.limits, "run", self.batch)
        run.deferral = self.deferral and self.deferral.within(budget)
        return Scope(run, self.definition, budget, self.input)

    def _values(self, run_id: str) -> Store:
        return self.service.store().values_of(run_id, self.owner, self.session)

    def _traced(
        self, scope: Scope, recorder: JournalRecorder | None, spent: float, end: Ending | None = None
    ) -> Awaitable[Result]:
        if "opentelemetry.trace" in sys.modules:
            from flock.traces import attach_tracer

            attach_tracer(scope.run, self.session)
        max_time = self.definition.limits.max_time
        tracer = scope.run.tracer
        work = self._drive(scope, recorder, None if max_time is None else max_time - spent, end)
        return tracer.run(scope, work, resumed=bool(scope.run.replay)) if tracer else work

    async def _drive(self, scope: Scope, recorder: JournalRecorder | None, seconds: float | None, end: Any) -> Result:
        advancing: Advancing = advance_in_time
        if self.temporal:
            from flock.temporal.client import WorkflowClient

            assert recorder
            advancing = WorkflowClient(
                self.temporal, recorder, self.service.store(), self.batch, self.is_cached
            ).advance
        running = self.service.running
        running[scope.run.id] = stopper = Stopper(advancing, self.owner)
        if recorder:
            scope.run.recorder = recorder
            end = recorder.end
            recorder.lease.on_lost = stopper.stop
        try:
            if not shows_progress():
                return await drive(scope, self.start.name, seconds, end, stopper.advance)
            with run_progress(scope, self.is_recorded and self.service.store().database.is_durable):
                return await drive(scope, self.start.name, seconds, end, stopper.advance)
        finally:
            if running.get(scope.run.id) is stopper:
                del running[scope.run.id]


def new_id() -> str:
    return os.urandom(8).hex()


def as_id(given: object) -> str:
    if not isinstance(given, str | int | UUID) or given == "":
        raise InputError(f"A run's id is text, as `result.run.id` is, not {shorten(repr(given))}.")
    return str(given)
