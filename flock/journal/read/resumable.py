"""Whether a flock can go on with a recorded run, and where the run then stands."""

from __future__ import annotations

import copy
import marshal
from collections import defaultdict
from functools import lru_cache
from typing import Any

from pydantic import ValidationError

from flock.address import ROOT
from flock.engine.declare.definition import Definition
from flock.engine.declare.signature import Signature
from flock.engine.run.retries import GIVEN_UP
from flock.engine.run.scope import Scope
from flock.errors import JournalError, ResumeError, StorageError, explain, nearest
from flock.journal.format.codec import Decoder
from flock.journal.format.older import calls_given_up
from flock.journal.format.records import InputRecord, Record, StepRecord
from flock.journal.format.rows import RunRow
from flock.journal.read.calls import CallIndex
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
        self._calls: CallIndex | None = None
        self._calls_from = 0
        self._rounds: defaultdict[str, list[dict[str, Any]]] = defaultdict(list)
        self._notes: set[Note] = set()

    def _add(self, record: Record) -> None:
        super()._add(record)
        if isinstance(record, InputRecord):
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
        if record.is_restart:
            self.start = step.hand_off.next_agent
            self.misfit = None
            self.also_given += self.scopes[ROOT]

    def calls(self) -> CallIndex:
        """Those of the step that is under way. It takes in only the records that are new to it."""
        if self._calls is None or self._calls_from != self.open_from:
            self._calls = CallIndex(self.row, self.decoder)
            self._calls_from = self.open_from
        self._calls.extend(self.records[self.open_from + len(self._calls.records) :])
        return self._calls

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
        return {name: copied(value) for name, value in self.input.items()}

    def restore(self, scope: Scope, digest: str, *, takes_steps: bool = True) -> None:
        """Put a scope where these steps leave it. `digest` is that of its flock's definition.

        A scope that `takes_steps` adds to its lists and may change its values in place, so it gets copies.
        """
        values = self.decoded(self.scopes[ROOT])
        scope.steps = self.finished
        scope.outputs = self._rounds
        scope.variables.layer = values
        if takes_steps:
            scope.steps = self.finished[:]
            scope.outputs = {agent: rounds[:] for agent, rounds in self._rounds.items()}
            scope.variables.layer = {name: copied(value) for name, value in values.items()}
        if not self.row.has_call_records and GIVEN_UP not in values and (held := calls_given_up(self.finished)):
            scope.variables.layer[GIVEN_UP] = held
        scope.run.session_values = self.decoded(self.session_values)
        scope.run.forked_in = self.top[-1].record.forked_in if self.top else ()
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
        if (agent := agents[step.agent]).open_outputs:  # A new branch's outputs matter only if someone needs them.
            needed = {name for other in agents.values() for name in other.required_inputs}
            updated += tuple(name for name in agent.output_signature.fields if name not in (*step.outputs, *needed))
        try:
            _types_only(agent.output_signature, updated).validate(step.outputs)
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


def copied(value: Any) -> Any:
    try:
        return marshal.loads(marshal.dumps(value))  # Far faster, and only ever of what it has just written.
    except ValueError:
        return copy.deepcopy(value)
