"""A recorded step, and a run's values, each decoded only when it is looked at."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

from flock.engine.declare.field import MISSING
from flock.handoff import HandOffRequest
from flock.journal.format.codec import Decoder, Stored
from flock.journal.format.encoding import effects_among, read_effect, read_hand_off
from flock.journal.format.records import Fields, Record, StepRecord, usage_among
from flock.messages import Usage
from flock.results import Change, Effect, Step, in_order

if TYPE_CHECKING:
    from flock.journal.read.log import RunLog


class Value:
    """What a name holds after one write. After an `append` or a `pop`, that follows from the value `before`."""

    __slots__ = ("_before", "_whole", "_written", "how", "name", "stored")

    def __init__(self, name: str, stored: Stored, how: Any = "set", before: Value | None = None) -> None:
        self.name = name
        self.stored = stored
        self.how = how
        self._before = None if how == "set" else before
        self._written = self._whole = MISSING

    def written(self, decoder: Decoder) -> Any:
        """What was set or appended."""
        if self._written is MISSING:
            self._written = decoder.field(self.name, self.stored)
        return self._written

    def get(self, decoder: Decoder) -> Any:
        if self.how == "set":
            return self.written(decoder)
        if self._whole is MISSING:
            changes = []
            known: Value | None = self
            while known and known.how != "set" and known._whole is MISSING:  # noqa: SLF001
                changes.append(known)
                known = known._before  # noqa: SLF001
            items = list(known.get(decoder)) if known else []  # A called agent's list may begin in its caller's.
            for change in reversed(changes):
                items[len(items) - (change.how == "pop") :] = [change.written(decoder)] * (change.how == "append")
            self._whole = items
        return self._whole


Values = dict[str, Value]


def values_of(stored: Fields) -> Values:
    return {name: Value(name, value) for name, value in stored.items()}


class LoggedStep(Step):
    """A step of a log. `load` gives it as a plain `Step`."""

    def __init__(self, log: RunLog, record: StepRecord) -> None:
        self._log = log
        self.record = record
        self.read: Values = {}
        self.written = values_of(record.outputs)
        self.changes: list[Value] = []
        self.address = record.address
        self.agent = record.agent
        self.error = record.error
        self.started = record.started
        self.seconds = record.seconds
        self.cache = record.cache
        self.notes = record.notes

    def load(self, decoder: Decoder) -> Step:
        """What the run goes on from is decoded by `decoder`, and what is only looked at, leniently."""
        outputs = {name: value.get(decoder) for name, value in self.written.items()}
        delta = [(change.how, change.name, change.written(decoder)) for change in self.changes]
        hand_off = read_hand_off(self.record, decoder)
        children = [child.load(decoder.lenient) for child in self.children]
        return Step(
            address=self.address,
            agent=self.agent,
            inputs=self.inputs,
            outputs=outputs,
            delta=delta or (),
            hand_off=hand_off,
            effects=self.effects or (),
            children=children or (),
            cache=self.cache,
            error=self.error,
            started=self.started,
            seconds=self.seconds,
            notes=self.notes,
        )

    @property
    def is_copied(self) -> bool:  # type: ignore[override]
        return self.record.is_copied

    @property
    def inputs(self) -> dict[str, Any]:  # type: ignore[override]
        """What a hand-off lent it comes before the values of its scope, and after those that it was given."""
        lent = {name: value for name, value in self._lent.items() if name not in (self.record.given or ())}
        values = self._log.decoded(self.read) | lent
        return {name: values[name] for name in self.record.reads if name in values}

    @property
    def _lent(self) -> dict[str, Any]:
        before = self._log.steps.get(self.address.parent.child(self.address.number - 1))
        return dict(before.hand_off.add_values or {}) if before else {}

    @property
    def outputs(self) -> dict[str, Any]:  # type: ignore[override]
        return self._log.decoded(self.written)

    @property
    def delta(self) -> Sequence[Change]:  # type: ignore[override]
        return [(change.how, change.name, change.written(self._log.decoder.lenient)) for change in self.changes]

    @cached_property
    def hand_off(self) -> HandOffRequest:  # type: ignore[override]
        return read_hand_off(self.record, self._log.decoder.lenient)

    @cached_property
    def records(self) -> list[Record]:
        """Those of its own calls, and of the steps of the agents that it called."""
        log = self._log
        return [record for record in log.under.get(self.address, ()) if log.step_around(record.address) is self]

    @property
    def effects(self) -> list[Effect]:  # type: ignore[override]
        return [read_effect(record, self._log.decoder.lenient) for record in effects_among(self.records)]

    @cached_property
    def children(self) -> list[LoggedStep]:  # type: ignore[override]
        called = {record.address for record in self.records if isinstance(record, StepRecord)}
        return sorted((self._log.steps[address] for address in called), key=in_order)

    @cached_property
    def own_usage(self) -> Usage:
        return usage_among(self.records)

    @cached_property
    def usage(self) -> Usage:
        return super().usage
