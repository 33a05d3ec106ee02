"""Whether a flock can go on with a recorded run, and where the run then stands."""

from __future__ import annotations

import copy
from collections import defaultdict
from collections.abc import Iterable
from functools import lru_cache
from typing import Any

from pydantic import ValidationError

from flock.address import ROOT
from flock.engine.declare.definition import Definition
from flock.engine.declare.signature import Signature
from flock.engine.run.scope import Scope
from flock.errors import JournalError, ResumeError, StorageError, explain, nearest
from flock.journal.format.codec import Decoder
from flock.journal.format.records import InputRecord, Record, StepRecord, ToolRecord
from flock.journal.format.rows import RunRow
from flock.journal.read.log import RunLog
from flock.results import Note, Reuse, Run, Step


class ResumableLog(RunLog):
    """A log that decodes each finished step as it comes, with a flock's classes, and holds it against that flock."""

    def __init__(self, row: RunRow, decoder: Decoder, definition: Definition) -> None:
        super().__init__(row, decoder)
        self.definition = definition
        self.finished: list[Step] = []
        self.misfit: str | None = None
        """Why these steps are not ones that this flock could have taken."""
        self.unreadable: JournalError | None = None
        self.start = row.start
        """The agent at which it began, or was last restarted."""
        self.also_given: list[str] = []
        """The names that it held when it was restarted, and those that a fork has set."""
        self.reused: list[Reuse] = []
        self.given_up: list[ToolRecord] = []
        """The tool calls of the steps that were given up, whose results serve the next equal call."""
        self.carried: dict[str, str | None] = {}
        """The keys of the calls that they have served, by address."""
        self._rounds: defaultdict[str, list[dict[str, Any]]] = defaultdict(list)
        self._notes: set[Note] = set()

    def extend(self, records: Iterable[Record]) -> None:
        for record in records:
            super().extend([record])
            if isinstance(record, ToolRecord) and record.is_carried:
                self.carried[record.address] = record.key
            elif isinstance(record, InputRecord):
                self._strictly(lambda decoder: [value.get(decoder) for value in self.input_values.values()])
            elif isinstance(record, StepRecord):
                self.reused += record.cache
                if record.address.is_top:
                    self._finish(record, self._strictly(self.top[-1].load))

    def _strictly(self, decode: Any) -> Any:
        try:
            return decode(self.decoder)
        except StorageError:
            raise
        except JournalError as error:
            self.unreadable = error
            self.misfit = self.misfit or str(error)
            return decode(self.decoder.lenient)

    def _finish(self, record: StepRecord, step: Step) -> None:
        self.finished.append(step)
        self._notes.update(step.notes)
        self.also_given += record.forked_in
        self.misfit = self.misfit or _misfit_of(step, tuple(record.updated), self.definition)
        if step.error is None:
            self._rounds[step.agent].append(step.outputs)
        if record.restart is not None:
            self.start, self.misfit = step.hand_off.next_agent, None
            self.also_given += self.scopes[ROOT]
            self.given_up += record.restart

    def require_fit(self) -> None:
        agents = self.definition.agents
        if self.start not in agents:
            raise cannot_go_on(
                self.row.id, f"it starts at {self.start!r}, which is gone. {nearest(self.start, agents)}"
            )
        if self.misfit:
            raise cannot_go_on(self.row.id, self.misfit)

    def ended_run(self) -> Run:
        if self.unreadable:
            raise self.unreadable
        return Run(self.row.id, self.row.status, self.finished, self.decoded(self.scopes[ROOT]), self.usage)

    def fresh_input(self) -> dict[str, Any]:
        """A copy, which the run's agents may change in place."""
        return {name: _copied(value) for name, value in self.input.items()}

    def restore(self, scope: Scope, digest: str, *, takes_steps: bool = True) -> None:
        """Put a scope where these steps leave it. `digest` is that of its flock's definition.

        A scope that `takes_steps` adds to its lists and may change its values in place, so it gets copies.
        """
        values = self.decoded(self.scopes[ROOT])
        scope.steps, scope.outputs, scope.variables.layer = self.finished, self._rounds, values
        if takes_steps:
            scope.steps = self.finished[:]
            scope.outputs = {agent: rounds[:] for agent, rounds in self._rounds.items()}
            scope.variables.layer = {name: _copied(value) for name, value in values.items()}
        was = self.row.definition
        text = f"The flock's definition has changed since the run began: it was {was}, and is now {digest}."
        if was not in (None, digest) and (note := Note("definition_changed", text)) not in self._notes:
            scope.run.notes = (note,)


def _misfit_of(step: Step, updated: tuple[str, ...], definition: Definition) -> str | None:
    agents = definition.agents
    for name in (step.agent, step.hand_off.next_agent if step.hand_off.outcome == "next" else None):
        if name and name not in agents:
            return f"step {step.address} involves {name!r}, which is gone. {nearest(name, agents)}"
    if step.error is None and step.hand_off.decided_by != "transfer":
        try:
            _types_only(agents[step.agent].output_signature, updated).validate(step.outputs)
        except ValidationError as error:
            return f"the outputs of {step.agent!r} have changed since step {step.address}: {explain(error)}."
    return None


@lru_cache(maxsize=1024)
def _types_only(signature: Signature, updated: tuple[str, ...]) -> Signature:
    """Without a class's own validators, which have had their say, and the outputs that a router replaced."""
    return Signature(field for name, field in signature.fields.items() if name not in updated)


def cannot_go_on(run_id: str, what: str) -> ResumeError:
    ways = "Restore it, fork from an earlier step, or go on at an agent of your choice with resume(restart_at=...)."
    return ResumeError(f"Run {run_id} no longer fits this flock: {what} The run is as it was. {ways}")


def _copied(value: Any) -> Any:
    if type(value) is list and set(map(type, value)) <= {str, int, float}:
        return value[:]
    return copy.deepcopy(value)
