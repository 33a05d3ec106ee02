"""A run that has passed its checks: it is set up here, new or recorded, and handed to the loop."""

from __future__ import annotations

import os
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any
from uuid import UUID

from flock.common.redaction import redact
from flock.common.threads import invoke
from flock.core.notebook import run_progress, shows_progress
from flock.core.screening import screened
from flock.core.stopping import Stopper
from flock.core.unrecorded import HeldRecords
from flock.engine.declare.agent import AnyAgent
from flock.engine.declare.definition import Definition
from flock.engine.llm.history import Conversation
from flock.engine.run.runtime import LocalRuntime
from flock.engine.run.scheduler import Advancing, advance_in_time, drive
from flock.engine.run.scope import RunState, Scope, Store
from flock.errors import InputError, JournalError, shorten
from flock.events import Listener, watchers
from flock.limits import Budget, Limits
from flock.results import Question, Result
from flock.traces import attach_tracer

if TYPE_CHECKING:
    from flock.journal.past import Past
    from flock.journal.recorder import Recorder
    from flock.journal.rows import RunRow
    from flock.journal.runs import RunStore
    from flock.journal.sessions import Session
    from flock.temporal import Temporal


@dataclass(slots=True)
class PreparedRun:
    definition: Definition
    start: AnyAgent
    input: Mapping[str, Any]
    deps: Any
    deps_for: Callable[[str | None, Mapping[str, Any]], Any] | None
    open_journal: Callable[[], RunStore]
    running: dict[str, Stopper]
    """The flock's runs that are under way in this process."""
    is_recorded: bool
    """False if its records are made only in case it pauses."""
    is_cached: bool
    is_screened: bool
    """Whether an output guard has to pass its text first."""
    own_limits: Limits | None = None
    """Those given for this run, which then also hold when it is resumed."""
    temporal: Temporal | None = None
    owner: str | None = None
    session: str | None = None
    conversation: Conversation | None = None
    """The caller's own messages."""
    listeners: Sequence[Listener] = ()
    batch: Budget | None = None
    batch_id: str | None = None
    line: int | None = None
    answers: dict[str, Any] = field(default_factory=dict)

    async def begin(self, run_id: str | None = None, chat: Session | None = None, waited: float = 0.0) -> Result:
        """`chat` is its session so far, and `waited` how long that was busy."""
        scope = self._scope(
            new_id() if run_id is None else as_id(run_id), await self._make_deps() if self.deps_for else self.deps
        )
        scope.run.is_new = True
        scope.run.conversation = chat.conversation if chat else self.conversation
        record = partial(self._record, scope, chat)
        scope.run.recorder = await record() if self.is_recorded else HeldRecords(record)
        return await self._traced(scope, waited, is_new=True)

    async def resume(self, row: RunRow, past: Past, restart_at: str | None = None) -> Result | None:
        """None if the run has changed since it was read."""
        scope = self._scope(row.id, await self._make_deps() if self.deps_for else self.deps)
        if (recorder := await self.open_journal().reopen(scope, row, past, restart_at)) is None:
            return None
        if self.own_limits:
            recorder.add_limits(self.own_limits)
        scope.run.recorder, scope.budget.usage = recorder, past.usage
        return await self._traced(scope, past.seconds, is_new=False)

    def _record(self, scope: Scope, chat: Session | None) -> Awaitable[Recorder]:
        from flock.journal.rows import RunRow

        now, turn = time.time(), chat.last_turn if chat else None
        row = RunRow(0, scope.run.id, self.definition.name, self.start.name, "", "running", now, now, self.owner or "")
        row = row._replace(batch=self.batch_id, line=self.line, session=self.session, last_turn=turn)
        return self.open_journal().begin(scope, row, self.own_limits, chat)

    def _open_values(self) -> Store:
        return self.open_journal().values

    def _make_deps(self) -> Awaitable[Any]:
        assert self.deps_for
        return invoke(self.deps_for, self.owner, self.input)

    def _scope(self, run_id: str, deps: Any) -> Scope:
        run = RunState(run_id, LocalRuntime(), deps, None, None, self.listeners, bool(self.listeners), self.answers)
        run.owner, run.open_store = self.owner, self._open_values
        for listener, wants_text in watchers.get():
            run.listeners, run.streams_text = (*run.listeners, listener), run.streams_text or wants_text
        if self.is_screened and run.listeners:
            run.listeners, run.streams_text = [screened(run.listeners, run.streams_text)], False
        if self.is_cached:
            run.cache = self.open_journal().step_cache(self.definition, self.owner, self.session)
        return Scope(run, self.definition, Budget(self.definition.limits, "run", self.batch), self.input)

    def _traced(self, scope: Scope, spent: float, is_new: bool) -> Awaitable[Result]:
        attach_tracer(scope.run, redact, self.session)
        max_time = self.definition.limits.max_time
        work, tracer = self._drive(scope, None if max_time is None else max_time - spent, is_new), scope.run.tracer
        return tracer.run(scope, work, resumed=not is_new) if tracer else work

    async def _drive(self, scope: Scope, seconds: float | None, is_new: bool) -> Result:
        advancing: Advancing = advance_in_time
        if self.temporal:
            from flock.temporal.client import WorkflowClient

            advancing = WorkflowClient(
                self.temporal, scope, self.open_journal(), self.batch, self.is_cached, is_new
            ).advance
        self.running[scope.run.id] = stopper = Stopper(advancing, self.owner)
        if lease := getattr(scope.run.recorder, "lease", None):
            lease.on_lost = stopper.stop
        try:
            if not shows_progress():
                return await drive(scope, self.start.name, seconds, stopper.advance)
            with run_progress(scope, self.is_recorded and self.open_journal().database.is_durable):
                return await drive(scope, self.start.name, seconds, stopper.advance)
        finally:
            if self.running.get(scope.run.id) is stopper:
                del self.running[scope.run.id]


def new_id() -> str:
    return os.urandom(8).hex()


def as_id(given: object) -> str:
    if not isinstance(given, str | int | UUID) or given == "":
        raise InputError(f"A run's id is text, as `result.run.id` is, not {shorten(repr(given))}.")
    return str(given)


def answers_by_id(answer: Any, pending: Sequence[Question], run_id: str) -> dict[str, Any]:
    """`answer` is the one open question's answer, or maps question ids to answers."""
    ids = [question.id for question in pending]
    if not ids:
        raise JournalError(f"Run {run_id} has no open question, so there is nothing to answer.")
    if isinstance(answer, Mapping) and answer and all(key in ids for key in answer):
        return dict(answer)
    if len(ids) > 1:
        raise InputError(f"Run {run_id} has {len(ids)} open questions. Give answers by id: {', '.join(ids[:20])}.")
    return {ids[0]: answer}
