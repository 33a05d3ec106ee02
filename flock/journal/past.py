"""A run's finished steps, rebuilt from its records. It reads each record once, however often the run is resumed."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import Any

from flock.engine.declare.definition import Definition
from flock.engine.run.runtime import LocalRuntime
from flock.engine.run.scope import RunState, Scope
from flock.engine.run.state import State
from flock.errors import JournalError
from flock.journal.codec import Decoder
from flock.journal.fitting import misfit_of
from flock.journal.growth import is_blob
from flock.journal.history import Record, Records
from flock.journal.records import Body, read_reuse
from flock.journal.rows import RunRow
from flock.limits import Budget, Limits
from flock.messages import Usage
from flock.results import Question, Reuse, Step


class Past:
    def __init__(self, definition: Definition, decoder: Decoder, input: Body) -> None:
        self.definition, self.decoder = definition, decoder
        self.misfit: str | None = None
        """Why these steps are not ones that this flock could have taken."""
        self.unreadable: JournalError | None = None
        try:
            values = decoder.fields(input)
        except JournalError as error:
            self.unreadable = error
            self.misfit, values = str(error), decoder.lenient.fields(input)
        self.scope = Scope(RunState("", LocalRuntime()), definition, Budget(definition.limits), values)
        self.open: list[Record] = []
        """The records of the step that is under way, and the endings since it began."""
        self.usage = Usage()
        self.limits: Limits | None = None
        """The last that the run was given in place of its flock's."""
        self.reused: list[Reuse] = []
        self.forked_in: list[str] = []
        self.restart: tuple[str, list[str]] | None = None
        """The agent at which it was last restarted, and the names that it held then."""
        self.carried: list[Body] = []
        """The tool calls of abandoned steps, whose results serve the next equal call."""
        self.large: dict[str, Any] = {}
        """How each large value of the state is stored."""
        self.noted: set[str] = set()
        self._ended_seconds = self._later_seconds = 0.0

    @property
    def seconds(self) -> float:
        """Time spent running: what each ending noted, and after a crash, the steps since the last one."""
        return self._ended_seconds + self._later_seconds

    def extend(self, records: Sequence[Record]) -> list[Step]:
        """Take in the run's next records, and give the steps that they finish."""
        for record in records:
            self._count(record)
        self.open += records
        scope, known = self.scope, len(self.scope.steps)
        if any(record.kind == "step" and "/" not in record.address for record in records):
            whole = Records(self.open)
            for address, body in whole.top_steps:
                self._commit(whole, address, body)
            last = max(at for at, r in enumerate(self.open) if r.kind == "step" and "/" not in r.address)
            self.open = self.open[last + 1 :]
        return scope.steps[known:]

    def input(self) -> dict[str, Any]:
        return {name: _copied(value) for name, value in self.scope.input.items()}

    def pending(self, row: RunRow) -> Sequence[Question]:
        if row.status != "paused":
            return ()
        ids = next(record.body["pending"] for record in reversed(self.open) if record.kind == "end")
        return Records(self.open).questions(ids, self.decoder)

    def restore(self, scope: Scope) -> None:
        """Put a run where these steps leave it. It gets values of its own, which its agents may change in place."""
        own = self.scope
        scope.steps, scope.outputs = own.steps[:], {agent: rounds[:] for agent, rounds in own.outputs.items()}
        scope.variables.layer = {name: _copied(value) for name, value in own.variables.snapshot().items()}

    def _count(self, record: Record) -> None:
        kind, address, copied, body = record
        if kind == "model" and not copied:
            self.usage += Usage(*body["usage"])
        elif kind == "limits":
            self.limits = Limits(**body)
        elif kind == "end":
            self._ended_seconds, self._later_seconds = self._ended_seconds + body["s"], 0.0
        elif kind == "step":
            self.reused += read_reuse(body)
            self._later_seconds += 0 if "/" in address or copied else body["s"]

    def _commit(self, whole: Records, address: str, body: Body) -> None:
        scope = self.scope
        before = State(dict(scope.steps[-1].hand_off.add_values or {}) if scope.steps else {}, scope.variables)
        try:
            step = whole.step(address, self.decoder, before)
            self.misfit = self.misfit or misfit_of(step, body, self.definition)
        except JournalError as error:
            if error.affects_all:
                raise
            self.unreadable = error
            self.misfit, step = self.misfit or str(error), whole.step(address, self.decoder.lenient, before)
        scope.commit(step)
        inside = (
            [record for record in whole.records if record.address.startswith(f"{address}/")] if self.carried else ()
        )
        for key in (record.body["key"] for record in inside if record.body.get("carried")):
            self.carried.remove(next(call for call in self.carried if call["key"] == key))
        if "restart" in body:
            self.restart, self.misfit = (step.hand_off.next_agent, list(scope.variables)), None
            self.carried += body["restart"]
        self.forked_in += body.get("forked_in", ())
        self.noted.update(note.text for note in step.notes if note.kind == "definition_changed")
        for how, name, stored in [*(("set", *pair) for pair in body["out"].items()), *body.get("delta", ())]:
            self.large.update({name: stored}) if how == "set" and is_blob(stored) else self.large.pop(name, None)


def _copied(value: Any) -> Any:
    if type(value) is list and set(map(type, value)) <= {str, int, float}:
        return value[:]
    return copy.deepcopy(value)
