"""Sets a run up, new or recorded, and hands it to the loop."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from flock.engine.agent import AnyAgent
from flock.engine.definition import Definition
from flock.engine.errors import InputError, JournalError
from flock.engine.events import Listener
from flock.engine.limits import Budget
from flock.engine.results import Question, Result
from flock.engine.runtime import LocalRuntime
from flock.engine.scheduler import drive
from flock.engine.scope import RunState, Scope

if TYPE_CHECKING:
    from flock.journal.store import Store


@dataclass(slots=True)
class Launch:
    definition: Definition
    start: AnyAgent
    input: Mapping[str, Any]
    deps: Any
    journal: Store | None
    cache: Store | None
    """Where the step cache lives, if it is on."""
    listeners: Sequence[Listener] = ()
    streams_text: bool = False
    batch: Budget | None = None
    answers: dict[str, Any] = field(default_factory=dict)

    async def begin(
        self, run_id: str | None = None, batch_id: str | None = None, turn: tuple[str, int] | None = None
    ) -> Result:
        scope = self._scope(run_id or new_id())
        if self.journal:
            scope.run.recorder = self.journal.begin(scope, self.start.name, batch_id, turn)
        return await drive(scope, self.start.name, self.definition.limits.max_time)

    async def resume(self, run_id: str) -> Result:
        assert self.journal
        scope = self._scope(run_id)
        scope.run.recorder = recorder = self.journal.reopen(scope)
        scope.budget.usage = recorder.usage
        max_time = self.definition.limits.max_time
        return await drive(scope, self.start.name, None if max_time is None else max_time - recorder.seconds)

    def _scope(self, run_id: str) -> Scope:
        run = RunState(run_id, LocalRuntime(), self.deps, None, None, self.listeners, self.streams_text, self.answers)
        if self.cache:
            run.cache = self.cache.step_cache(self.definition)
        return Scope(run, self.definition, Budget(self.definition.limits, "run", self.batch), self.input)


def new_id() -> str:
    return os.urandom(8).hex()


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
