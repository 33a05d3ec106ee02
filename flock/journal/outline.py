"""A recorded run for looking at: its shape at once, and each step's values only when they are asked for."""

from __future__ import annotations

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from flock.engine.run.state import State
from flock.handoff import HandOffRequest
from flock.journal.codec import Decoder
from flock.journal.history import History, Record
from flock.journal.records import Body, read_delta, read_effect, read_notes, read_reuse
from flock.journal.rows import ENDED
from flock.journal.storage import Database
from flock.messages import Request, Usage
from flock.results import Change, Effect, Question, Run, Status, Step, position

_DECISION = ("next_agent", "outcome", "confidence", "reasoning", "decided_by")


class Outline:
    """Unlike `History.run`, its run ends with the step that is under way, paused or failed, with its calls so far."""

    def __init__(self, database: Database, history: History, status: Status) -> None:
        self.row, self._database, self._input = history.row, database, history.input
        self.steps: dict[str, StoredStep] = {}
        self._scopes: defaultdict[str, list[StoredStep]] = defaultdict(list)
        self._writers: dict[str, dict[str, list[int]]] = {}
        decoder = self.decoder()
        for record in history.records:
            if record.kind == "step":
                self._add(StoredStep(self, record.address, record.body, decoder, record.copied))
        top = self._scopes[""]
        records, pending = history.records, history.pending(decoder)
        self.ending = history.endings[-1] if history.endings and history.row.status == "failed" else {}
        """The record of its failure, if it stands at one."""
        self.limits = next((record.body for record in reversed(records) if record.kind == "limits"), None)
        self.corrections = corrections_in(record.body for record in records if record.kind == "correction")
        self.failed_in: list[StoredStep] = []
        """The steps of called agents that its failure ended, outermost first."""
        if status not in ENDED and (agent := top[-1].hand_off.next_agent if top else history.row.start):
            last = self._add_unfinished(str(len(top)), agent, {})
            last.started, last.seconds = _time_under_way(records, last.address)
            pending = _still_open(history, last.address, decoder) if status == "running" else pending
            self.failed_in = [self._add_unfinished(*call) for call in reversed(self.ending.get("failed_in", ()))]
        self._nest([*records, *(Record("step", step.address, False, step.body) for step in self.failed_in)])
        self.run = Run(history.row.id, status, list(top), {}, history.usage, pending)

    def failed_request(self) -> Effect | None:
        """The model call that raised."""
        if "prompt" not in self.ending:
            return None
        address, model, stored = self.ending["prompt"]
        return Effect(address, "model", model, Request(self.decoder().fields(stored)["messages"]))

    def _add_unfinished(self, address: str, agent: str, given: Body) -> StoredStep:
        body = {"agent": agent, "in": [], "given": given, "out": {}, "to": {}, "at": 0.0, "s": 0.0}
        if address not in self.steps:
            self._add(StoredStep(self, address, body, self.decoder(), unfinished=True))
        return self.steps[address]

    def decoder(self) -> Decoder:
        """A new one, because a decoder holds on to the long texts that it has read."""
        return Decoder(self._database.blob, None)

    @property
    def input(self) -> Mapping[str, Any]:
        return _Stored(self, self._input)

    def _add(self, step: StoredStep) -> None:
        self.steps[step.address] = step
        self._scopes[step.address.rpartition("/")[0]].append(step)

    def _nest(self, records: Sequence[Record]) -> None:
        for record in records:
            address = record.address
            while (address := address.rpartition("/")[0]) and address not in self.steps:
                pass
            if (owner := self.steps.get(address)) and record.kind in ("step", "model", "tool", "answer"):
                if record.kind == "step":
                    owner.children.append(self.steps[record.address])
                else:
                    owner.records.append(record)
        for step in self.steps.values():
            step.children.sort(key=position)

    def values_before(self, step: StoredStep, names: Sequence[str] | None = None) -> dict[str, Any]:
        """Those `names`, or all, as the earlier steps of the step's scope left them."""
        scope, _, number = step.address.rpartition("/")
        steps, writers, decoder = self._scopes[scope], self._writers_in(scope), self.decoder()
        given = step.body.get("given", {}) | (self._input if not scope else {})
        lent = decoder.field("lent", steps[int(number) - 1].body["to"].get("add_values")) if int(number) else None
        variables = State({}, None)
        if names is None:
            names = [name for name in {**given, **writers} if not name.startswith("flock.") and "." not in name]
        for name in names:
            earlier, changes = writers.get(name, []), list[Change]()
            for index in reversed(earlier[: bisect_left(earlier, int(number))]):
                changes += reversed(written := steps[index].changes_to(name, decoder))
                if any(operation in ("set", "delete") for operation, _, _ in written):
                    break
            else:
                changes += [("set", name, decoder.field(name, given[name]))] if name in given else []
            _replay(variables, changes[::-1])
        known = variables.snapshot() | (lent or {}) | decoder.fields(step.body.get("given", {}))
        return {name: known[name] for name in names if name in known}

    def _writers_in(self, scope: str) -> dict[str, list[int]]:
        if scope not in self._writers:
            writers = defaultdict(list)
            for index, step in enumerate(self._scopes[scope]):
                outputs, changed = step.body["out"], (change[1] for change in step.body.get("delta", ()))
                for name in dict.fromkeys([*outputs, *(f"{step.agent}.{name}" for name in outputs), *changed]):
                    writers[name].append(index)
            self._writers[scope] = writers
        return self._writers[scope]


def _time_under_way(records: Sequence[Record], address: str) -> tuple[float, float]:
    """When an unfinished step's latest attempt began, and how long all took, without the waits between them."""
    started, seconds, of_others, ends = 0.0, 0.0, 0.0, list[float]()
    for kind, at, copied, body in records:
        if kind == "step" and "/" not in at:
            seconds, of_others = 0.0, of_others + (0 if copied else body["s"])
        elif kind == "end":
            seconds, of_others, ends = seconds + max(body["s"] - of_others, 0), 0.0, []
        elif kind in ("step", "model", "tool") and at.startswith(f"{address}/"):
            started = min(started, body["at"]) if ends else body["at"]
            ends.append(body["at"] + body["s"])
    return started, seconds + max(ends, default=started) - started


def _still_open(history: History, address: str, decoder: Decoder) -> Sequence[Question]:
    """While a run works on one answer, the other questions of its step stay open."""
    answered = {record.address for record in history.records if record.kind == "answer"}
    asked = history.endings[-1]["pending"] if history.endings else ()
    return history.questions([id for id in asked if id.startswith(f"{address}/") and id not in answered], decoder)


@dataclass
class Correction:
    """What people have said that a step should have done."""

    route: str | None = None
    outputs: dict[str, Any] = field(default_factory=dict)


def corrections_in(bodies: Iterable[Body]) -> dict[str, Correction]:
    """By the step's address. A later word replaces an earlier one."""
    found: dict[str, Correction] = {}
    for body in bodies:
        correction = found.setdefault(body["step"], Correction())
        correction.route = body["agent"] or correction.route
        correction.outputs |= body.get("outputs", {})
    return found


def _replay(variables: State, changes: Sequence[Change]) -> None:
    """As `State.apply`, but in place, so that a list built by many steps is not copied for each."""
    for operation, name, value in changes:
        if operation == "append":
            variables.layer[name] = items = variables.get(name) or []
            items.append(value)
        elif operation != "pop" or name in variables:
            variables.apply([(operation, name, value)])


class _Stored(Mapping[str, Any]):
    def __init__(self, outline: Outline, stored: Body) -> None:
        self._outline, self._stored = outline, stored

    def __getitem__(self, name: str) -> Any:
        return self._outline.decoder().field(name, self._stored[name])

    def __iter__(self) -> Iterator[str]:
        return iter(self._stored)

    def __len__(self) -> int:
        return len(self._stored)


class StoredStep(Step):
    children: list[Step]

    def __init__(
        self,
        outline: Outline,
        address: str,
        body: Body,
        decoder: Decoder,
        copied: bool = False,
        unfinished: bool = False,
    ) -> None:
        self._outline, self.body, self.copied, self.unfinished = outline, body, copied, unfinished
        self.address, self.agent, self.error = address, body["agent"], body.get("error")
        self.started, self.seconds, self.cache = body["at"], body["s"], read_reuse(body)
        self.hand_off = HandOffRequest(**{n: decoder.field(n, v) for n, v in body["to"].items() if n in _DECISION})
        self.children, self.notes = [], read_notes(body)
        self.records: list[Record] = []

    @property
    def inputs(self) -> Mapping[str, Any]:  # type: ignore[override]
        """What an unfinished step reads is not on record, so it has all of the run's values."""
        return self._outline.values_before(self, None if self.unfinished else self.body["in"])

    @property
    def outputs(self) -> Mapping[str, Any]:  # type: ignore[override]
        return _Stored(self._outline, self.body["out"])

    @property
    def delta(self) -> Sequence[Change]:  # type: ignore[override]
        return read_delta(self.body.get("delta", ()), self._outline.decoder())

    @property
    def effects(self) -> Sequence[Effect]:  # type: ignore[override]
        decoder = self._outline.decoder()
        return [read_effect(kind, address, body, decoder) for kind, address, _, body in self.records]

    @cached_property
    def own_usage(self) -> Usage:
        return sum((Usage(*record.body["usage"]) for record in self.records if record.kind == "model"), Usage())

    @cached_property
    def usage(self) -> Usage:
        return sum((child.usage for child in self.children), self.own_usage)

    def shown_to_a_person(self) -> set[str]:
        """The names of the run's values that its own open question shows."""
        own = (asked for asked in self._outline.run.pending if asked.id.rpartition("/")[0] == self.address)
        return {name for asked in own for name in asked.inputs}

    def changes_to(self, name: str, decoder: Decoder) -> list[Change]:
        outputs = self.body["out"]
        output = name if name in outputs else name.removeprefix(f"{self.agent}.")
        stored = [("set", name, outputs[output])] if output in outputs else []
        return list(read_delta([*stored, *(c for c in self.body.get("delta", ()) if c[1] == name)], decoder))


def own_usage(step: Step) -> Usage:
    """Without that of the agents that it called."""
    if isinstance(step, StoredStep):
        return step.own_usage
    return sum((effect.result.usage for effect in step.effects if effect.kind == "model"), Usage())


def is_unfinished(step: Step) -> bool:
    return isinstance(step, StoredStep) and step.unfinished


def is_copied(step: Step) -> bool:
    """Whether a fork took it over from the run that it came from."""
    return isinstance(step, StoredStep) and bool(step.copied)


def upcoming(run: Run) -> str:
    """The agent at which a run that has not ended stands, if that is known."""
    if run.status in ENDED:
        return ""
    if not run.steps:
        return run.pending[0].agent if run.pending else ""
    return run.steps[-1].agent if is_unfinished(run.steps[-1]) else run.steps[-1].hand_off.next_agent
