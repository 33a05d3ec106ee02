"""Serves a resumed run what its unfinished step had recorded. A record is found by what it is, not by its place."""

from __future__ import annotations

from collections import Counter, deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from flock.address import INSIDE_MODEL, Address
from flock.engine.declare.field import MISSING
from flock.engine.declare.signature import Signature
from flock.engine.run.identity import Call
from flock.engine.run.makers import Maker
from flock.engine.run.scope import Items, Scope
from flock.errors import Failure, JournalError
from flock.journal.format.classes import Classes, with_classes_in, with_visitors
from flock.journal.format.codec import Decoder
from flock.journal.format.encoding import effects_among, read_effect, with_first_values
from flock.journal.format.older_calls import OlderCalls
from flock.journal.format.records import (
    EffectRecord,
    FailureRecord,
    ModelRecord,
    QuestionRecord,
    ReturnedRecord,
    StepRecord,
    ToolRecord,
    usage_among,
)
from flock.journal.read.accounts import Accounts
from flock.journal.read.calls import CallIndex
from flock.journal.read.resumable import copied
from flock.messages import Usage
from flock.results import Effect, Question, Step


class Replay(Accounts):
    """The engine's `Replay`, for one resume."""

    may_cut_inputs = True

    def __init__(self, index: CallIndex, classes: Classes, read_blob: Callable[[str], bytes], epoch: int = 0) -> None:
        super().__init__(index)
        self._classes = classes
        self._read_blob = read_blob
        self._older = None if index.row.has_call_records else OlderCalls(index, self.claimed)
        self._unclaimed: dict[tuple[str, str], deque[Address]] = {}
        self.forked = {address: index.decoder.fields(values) for address, values in index.forked.items()}
        self._session_uses: Counter[tuple[str, str, bool]] = Counter()
        self.waiting = index.waiting[1] if index.waiting[0] == epoch else {}
        index.waiting = epoch + 1, self.waiting

    def has_calls(self, maker: Maker) -> bool:
        return bool(self._older) or maker.name in self.index.makers_in.get(maker.home, ())

    def claim(self, maker: Maker, call: Call, address: Address, *, only_there: bool = False) -> Address | None:
        there = self.index.calls.get(address)
        if call.kind == "reply":
            found = self._next_reply(address.parent)
            if self._older and not found:
                self._older.has_new_reply.add(maker.home)
        elif only_there and there and (there.maker, there.key) == (maker.id, call.key) and address not in self.claimed:
            found = address
        else:
            keys = () if only_there else [(maker.id, key) for key in (call.key, call.written_key) if key]
            equal = (self._first(key, self.index.by_key.get(key, ())) for key in keys)
            found = next(filter(None, equal), None)
            if self._older and not found:
                found = self._older.find(maker, call, address, only_there)
        if found:
            self.meet(found)
        return found

    def _first(self, key: tuple[str, str], addresses: Iterable[Address]) -> Address | None:
        """The first that is unclaimed. `addresses` are gone through only when the key is new."""
        if key not in self._unclaimed:
            self._unclaimed[key] = deque(addresses)
        waiting = self._unclaimed[key]
        while waiting and waiting[0] in self.claimed:
            waiting.popleft()
        return waiting[0] if waiting else None

    def _next_reply(self, under: Address) -> Address | None:
        return self._first((under, ""), self._replies(under))

    def _replies(self, under: Address) -> Iterable[Address]:
        """Those of the agent's own loop, in order. One may so far have only its hooks' or its inner calls."""
        index = self.index
        for address in index.inside.get(under, ()):
            if address in index.calls or address.maker_in(under):
                continue
            own = index.at.get(address, ())
            is_asked = any(
                isinstance(r, FailureRecord) or (isinstance(r, ModelRecord) and not r.older_key) for r in own
            )
            inner = index.inside.get(address, ())
            if is_asked or (not own and any(at.maker_in(address) or at == address.child(INSIDE_MODEL) for at in inner)):
                yield address

    def claim_again(self, items: Items, entered: Iterable[Address]) -> None:
        self.claimed.update(items.addresses)
        self.unmet -= self.index.acts_under.get(items.place, set())
        self.unmet.update(*(self.index.acts_under.get(address, ()) for address in entered))

    def free_address(self, address: Address, call: Call) -> Address:
        while self.index.is_taken(address):
            address = address.suffixed(f"+{call.key[:8]}")
        return address

    def free_place(self, address: Address) -> Address:
        while address in self.index.at:
            address = address.suffixed("+")
        return address

    def as_counted(self, maker: Maker, address: Address) -> Address:
        return self._older.counted(maker, address) if self._older else address

    def find_step(self, scope: Scope) -> Step | None:
        if (logged := self.index.steps.get(scope.next_address)) is None:
            return None
        self.settle(logged.address)
        step = logged.load(Decoder(self._read_blob, with_visitors(scope.definition, self._classes)))
        step.outputs = copied(step.outputs)  # The log keeps its own for the next resume.
        return step

    def has_result(self, wanted: Effect) -> bool:
        record = self.index.effects.get(wanted.address)
        if record is None or record.kind != wanted.kind:
            return False
        is_plain_reply = isinstance(record, ModelRecord) and not record.is_final
        return not (
            self._older and is_plain_reply and self._older.is_inner(wanted.address, is_composite=wanted.is_final)
        )

    def find_effect(self, wanted: Effect) -> Effect | None:
        if not self.has_result(wanted):
            return None
        return self._answer(wanted, self.index.effects[wanted.address])

    def _answer(self, wanted: Effect, record: EffectRecord) -> Effect:
        decoder = Decoder(self._read_blob, with_classes_in([wanted.answer], self._classes))
        effect = read_effect(record, decoder, with_prompt=False)
        effect.address = wanted.address
        effect.key = wanted.key
        if effect.kind == "model":
            effect.request = wanted.request
        return effect

    def find_failure(self, address: Address) -> Failure | None:
        return self.index.failures.get(address)

    def find_question(self, address: Address) -> Question | None:
        return self.index.question_at(address) if address in self.index.questions else None

    def find_messages(self, address: Address) -> list[str]:
        return self.index.messages_in(self.index.at.get(address, ()))

    def has_record(self, address: Address) -> bool:
        return address in self.index.at

    def arrivals(self, step: Address) -> Sequence[str]:
        return ()

    def has_reply(self, maker: Maker) -> bool:
        return self._next_reply(maker.base) in self.index.effects

    def was_shown_whole(self, question: Address) -> bool:
        return self.index.questions[question].is_whole

    def tool_calls_at(self, address: Address) -> dict[Address, tuple[str, Mapping[str, Any] | None]]:
        found: dict[Address, tuple[str, Mapping[str, Any] | None]] = {}
        for record in self.index.at.get(address, ()):
            if isinstance(record, ToolRecord):
                found[record.address.call] = record.name, self.index.decoder.lenient.fields(record.request)
            elif isinstance(record, QuestionRecord) and (tool := self.index.question_at(record.address).tool):
                found.setdefault(record.address.call, (tool, None))
        return found

    def has_returned(self, address: Address) -> bool:
        return any(_is_what_the_caller_got(record) for record in self.index.at.get(address, ()))

    def find_inputs(self, address: Address, signature: Signature, inputs: Any) -> Any | None:
        if (stored := self.index.defaults.get(address)) is None:
            return None
        try:
            return with_first_values(
                inputs, stored, Decoder(self._read_blob, with_classes_in([signature], self._classes))
            )
        except JournalError:  # What cannot be restored is made anew.
            return inputs

    def find_session_value(self, maker: Maker, name: str, *, is_write: bool) -> Any:
        records = self.index.session.get(key := (maker.id, name, is_write), ())
        if (uses := self._session_uses[key]) >= len(records):
            return MISSING
        self._session_uses[key] += 1
        return self.index.decoder.lenient.field(name, records[uses].value)

    def has_tool_call(self, address: Address) -> bool:
        records = (*self.index.at.get(address, ()), *self.index.under.get(address, ()))
        return any(isinstance(record, QuestionRecord) or _is_tool_call(record) for record in records)

    def work_under(self, address: Address) -> tuple[list[Effect], list[Step]]:
        self.settle(address)
        index = self.index
        decoder = index.decoder.lenient
        own = [record for record in index.under.get(address, ()) if not index.step_around(record.address)]
        steps = [index.steps[record.address].load(decoder) for record in own if isinstance(record, StepRecord)]
        return [read_effect(record, decoder) for record in effects_among(own)], steps

    def acts_under(self, address: Address, listed: Iterable[Effect]) -> list[Effect]:
        if not (records := effects_among(filter(_is_tool_call, self.index.under.get(address, ())))):
            return []
        known = {effect.address.call for effect in listed}
        unlisted = (read_effect(r, self.index.decoder.lenient) for r in records if r.address.call not in known)
        return [effect for effect in unlisted if effect.acts]

    def origins_under(self, address: Address) -> list[str]:
        return [r.origin for r in self.index.under.get(address, ()) if isinstance(r, ToolRecord) and r.origin]

    def spent_under(self, address: Address) -> Usage:
        return usage_among(self.index.under.get(address, ()))


def _is_tool_call(record: object) -> bool:
    return isinstance(record, ToolRecord) and not record.address.is_inside_model


def _is_what_the_caller_got(record: object) -> bool:
    return isinstance(record, ReturnedRecord) or (type(record) is ToolRecord and not record.is_wrapped)
