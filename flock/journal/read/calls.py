"""The calls of a run's unfinished step: what each is, where it stands, and which have acted or asked."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

from flock.address import Address
from flock.engine.run.effects import CUT_OFF
from flock.errors import Failure
from flock.journal.format.codec import Decoder
from flock.journal.format.records import (
    CallRecord,
    DefaultsRecord,
    EffectRecord,
    EndRecord,
    FailureRecord,
    Fields,
    ForkRecord,
    MarkRecord,
    QuestionRecord,
    Record,
    SessionRecord,
    StepRecord,
    ToolRecord,
)
from flock.journal.format.rows import RunRow
from flock.journal.read.log import RunLog

ByMaker = defaultdict[str, dict[Address, Any]]
"""For each maker, some of its calls, each with the record under it that matters."""


class CallIndex(RunLog):
    """It only grows, so it serves one resume after another."""

    def __init__(self, row: RunRow, decoder: Decoder) -> None:
        super().__init__(row, decoder)
        self.calls: dict[Address, CallRecord] = {}
        self.by_key: defaultdict[tuple[str, str], list[Address]] = defaultdict(list)
        """The addresses of a maker's equal calls."""
        self.makers_in: defaultdict[str, set[str]] = defaultdict(set)
        """The names of those who have made calls in a step or a call."""
        self.at: defaultdict[str, list[Record]] = defaultdict(list)
        """A call's own records, with its attempts, approvals and marks."""
        self.inside: defaultdict[str, dict[Address, None]] = defaultdict(dict)
        """The addresses one level further in."""
        self.effects: dict[str, EffectRecord] = {}
        self.failures: dict[str, Failure] = {}
        self.defaults: dict[str, Fields] = {}
        self.forked: dict[str, Fields] = {}
        self.session: defaultdict[tuple[str, str, bool], list[SessionRecord]] = defaultdict(list)
        self.acting: ByMaker = defaultdict(dict)
        self.asking: ByMaker = defaultdict(dict)
        self.acts_under: defaultdict[str, set[Address]] = defaultdict(set)
        """The tool calls that have acted, under each address and under the run's."""
        self.replaced: set[str] = set()
        self.began: dict[Address, int] = {}
        self.ended: defaultdict[str, dict[Address, int]] = defaultdict(dict)
        """For each maker, the calls that were awaited by themselves, in the order in which they ended."""
        self.waiting: tuple[int, dict[str, Any]] = (-1, {})
        """What the fan-outs knew at the last pause in this process, after the run's epoch then."""
        self._failed: dict[str, int] = {}

    def is_taken(self, address: str) -> bool:
        return address in self.at or address in self.inside

    def _add(self, record: Record) -> None:
        super()._add(record)
        position = len(self.records)
        address = record.address
        self.at[address.base].append(record)
        for inner in (address, *address.ancestors()):
            self.inside[inner.parent][inner.base] = None
        match record:
            case CallRecord():
                self._add_call(record, position)
            case EffectRecord():
                self.effects[address] = record
                if isinstance(record, ToolRecord) and record.acts and not record.is_carried:
                    self._note(self.acting, record)
                    for outer in ("", *address.ancestors()):
                        self.acts_under[outer].add(address.base)
                if address.call == address and not isinstance(record, MarkRecord):
                    self._end(address.base, position)
            case QuestionRecord() if record.what not in ("timer", "signal", "model"):
                self._note(self.asking, record)
                self.replaced.add(record.replaces or "")
            case StepRecord() if not self.steps[address].hand_off.next_agent:
                self._end(address.parent, position)
            case FailureRecord():
                self.failures[address] = record.failure
                self._failed[address] = position
                if record.failure.kind != CUT_OFF:  # That followed from another call's end, and is waited for by none.
                    self._end(address, position)
            case DefaultsRecord():
                self.defaults[address] = record.values
            case ForkRecord():
                self.forked[address] = {**self.forked.get(address, {}), **record.values}
            case SessionRecord():
                self.session[record.maker, record.name, record.is_write].append(record)
            case EndRecord(failure=Failure() as failure):
                for failed in failure.addresses:
                    self._try_again(Address(failed))

    def _add_call(self, call: CallRecord, position: int) -> None:
        self.calls[call.address] = call
        self.began[call.address] = position
        home, _, name = call.maker.rpartition("/")
        self.makers_in[home].add(name)
        for key in dict.fromkeys((call.key, call.written_key or call.key)):
            self.by_key[call.maker, key].append(call.address)

    def _note(self, table: ByMaker, record: Record) -> None:
        for outer in record.address.enclosing():
            if call := self.calls.get(outer):
                table[call.maker][outer] = record

    def _end(self, address: Address, position: int) -> None:
        if (call := self.calls.get(address)) and call.after is not None:
            self.ended[call.maker].pop(address, None)
            self.ended[call.maker][address] = position

    def _try_again(self, failed: Address) -> None:
        """A call ended the run. What its maker did after it, as in a `finally`, need not come before it this time."""
        if not self.failures.pop(failed, None) or not (call := self.calls.get(failed)):
            return
        for table in (self.ended, self.acting, self.asking):
            own = table[call.maker]
            table[call.maker] = {at: own[at] for at in own if self.began[at] < self._failed[failed]}
        self.ended[call.maker].pop(failed, None)
