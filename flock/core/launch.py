"""Sets a run up, new or recorded, and hands it to the loop."""

from __future__ import annotations

import os
from collections.abc import Awaitable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any
from uuid import UUID

from flock.common.redaction import redact
from flock.core.notebook import run_progress
from flock.engine.declare.agent import AnyAgent
from flock.engine.declare.definition import Definition
from flock.engine.run.runtime import LocalRuntime
from flock.engine.run.scheduler import drive
from flock.engine.run.scope import RunState, Scope
from flock.errors import InputError, JournalError, shorten
from flock.events import Listener, watchers
from flock.limits import Budget, Limits
from flock.results import Question, Result
from flock.traces import attach_tracer

if TYPE_CHECKING:
    from flock.journal.recorder import Recorder
    from flock.journal.store import Store
    from flock.temporal import Temporal


@dataclass(slots=True)
class Launch:
    definition: Definition
    start: AnyAgent
    input: Mapping[str, Any]
    deps: Any
    journal: Store | None
    cache: Store | None
    """Where the step cache lives, if it is on."""
    own_limits: Limits | None = None
    """Those given for this run, which then also hold when it is resumed."""
    temporal: Temporal | None = None
    listeners: Sequence[Listener] = ()
    streams_text: bool = False
    batch: Budget | None = None
    answers: dict[str, Any] = field(default_factory=dict)

    async def begin(
        self, run_id: str | None = None, batch_id: str | None = None, turn: tuple[str, int] | None = None
    ) -> Result:
        scope = self._scope(new_id() if run_id is None else as_id(run_id))
        if self.journal:
            self._record(scope, self.journal.begin(scope, self.start.name, batch_id, turn))
        attach_tracer(scope.run, redact, turn[0] if turn else None)
        return await self._traced(scope, self.definition.limits.max_time, is_new=True)

    async def resume(self, run_id: str) -> Result:
        assert self.journal
        scope = self._scope(run_id)
        self._record(scope, recorder := self.journal.reopen(scope))
        scope.budget.usage = recorder.usage
        max_time = self.definition.limits.max_time
        attach_tracer(scope.run, redact, None if scope.run.turns is None else _session_of(self.journal, run_id))
        return await self._traced(scope, None if max_time is None else max_time - recorder.seconds, is_new=False)

    def _traced(self, scope: Scope, seconds: float | None, is_new: bool) -> Awaitable[Result]:
        work, tracer = self._drive(scope, seconds, is_new), scope.run.tracer
        return tracer.run(scope, work, resumed=not is_new) if tracer else work

    async def _drive(self, scope: Scope, seconds: float | None, is_new: bool) -> Result:
        with run_progress(scope, bool(self.journal and self.journal._database.path)):
            if not self.temporal:
                return await drive(scope, self.start.name, seconds)
            from flock.temporal.client import Follower

            assert self.journal
            follower = Follower(self.temporal, scope, self.journal, self.batch, bool(self.cache), is_new)
            return await drive(scope, self.start.name, seconds, follower.advance)

    def _record(self, scope: Scope, recorder: Recorder) -> None:
        scope.run.recorder = recorder
        if self.own_limits:
            recorder.add_limits(self.own_limits)

    def _scope(self, run_id: str) -> Scope:
        run = RunState(run_id, LocalRuntime(), self.deps, None, None, self.listeners, self.streams_text, self.answers)
        for listener, wants_text in watchers.get():
            run.listeners, run.streams_text = (*run.listeners, listener), run.streams_text or wants_text
        if self.cache:
            run.cache = self.cache.step_cache(self.definition)
        return Scope(run, self.definition, Budget(self.definition.limits, "run", self.batch), self.input)


def _session_of(journal: Store, run_id: str) -> str | None:
    from flock.journal.history import find_run

    return find_run(journal._database, run_id).session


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
