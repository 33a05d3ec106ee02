"""Serves a resumed run what its unfinished step had recorded."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any

from flock.address import Address
from flock.engine.declare.agent import AnyAgent
from flock.engine.declare.signature import Signature
from flock.engine.run.makers import Maker
from flock.engine.run.scope import Scope
from flock.errors import Failure, JournalError, ResumeError, shorten
from flock.journal.format.classes import Classes, with_classes_in, with_visitors
from flock.journal.format.codec import Decoder
from flock.journal.format.encoding import (
    call_digest,
    is_exact,
    is_record_of,
    key_digest,
    read_effect,
    read_question,
    with_first_values,
    without_files,
)
from flock.journal.format.older import SharedCount
from flock.journal.format.records import (
    DefaultsRecord,
    EffectRecord,
    EndRecord,
    FailureRecord,
    Fields,
    ModelRecord,
    QuestionRecord,
    Record,
    ToolRecord,
)
from flock.journal.format.rows import RunRow
from flock.journal.read.log import RunLog
from flock.journal.read.resumable import ResumableLog, cannot_go_on
from flock.messages import Usage
from flock.results import Effect, Question, Step

_WHAT = {"model": "model call", "tool": "tool call", "mark": "tool call", "answer": "question"}


class Replay:
    """The engine's `Replay`. `records` are those of the step that is under way, which follows the `past`."""

    may_cut_inputs = True

    def __init__(
        self,
        row: RunRow,
        classes: Classes,
        read_blob: Callable[[str], bytes],
        records: Iterable[Record],
        past: ResumableLog | None = None,
    ) -> None:
        self.log = RunLog(row, Decoder(read_blob, classes))
        self.log.extend(records)
        self._classes, self._read_blob = classes, read_blob
        self._shared_count = SharedCount() if row.has_shared_count else None
        self._effects: dict[str, EffectRecord] = {}
        self._failures: dict[str, Failure] = {}
        self._defaults: dict[str, Fields] = {}
        self._unmet: set[str] = set()
        """What the run must ask for again, just as it did. Until it has, the resume may yet be refused."""
        self._owed: defaultdict[str, list[Record]] = defaultdict(list)
        """The same records, under each call and step that they are a part of."""
        self._carried = dict(past.carried) if past else {}
        for record in self.log.records:
            self._index(record)
        self._given_up = list(past.given_up) if past else []
        for key in self._carried.values():
            self._take_given_up(key)

    def _index(self, record: Record) -> None:
        if isinstance(record, EffectRecord):
            self._effects[record.address] = record
        elif isinstance(record, FailureRecord):
            self._failures[record.address] = record.failure
        elif isinstance(record, DefaultsRecord):
            self._defaults[record.address] = record.values
        elif isinstance(record, EndRecord) and record.failure:  # The calls that ended the run are tried again.
            for address in record.failure.addresses:
                self._failures.pop(address, None)
        if isinstance(record, ToolRecord) and record.is_carried:
            self._carried[record.address] = record.key
        if isinstance(record, QuestionRecord) or (isinstance(record, EffectRecord) and is_exact(record)):
            self._unmet.add(record.address)
            for outer in record.address.enclosing():
                self._owed[outer].append(record)

    @property
    def may_be_refused(self) -> bool:
        return bool(self._unmet)

    def address_for(self, maker: Maker, address: Address, request: Any) -> Address:
        if not self._shared_count:
            return address
        return self._shared_count.address_for(maker, address, self._places_of(maker, request))

    def _places_of(self, maker: Maker, request: Any) -> set[Address] | None:
        """Where in its step a router's or a module's request is on record."""
        step = maker.active.address
        asking = (r for r in self.log.under.get(step, ()) if maker.name and self._asks(r, request))
        return {next(at for at in r.address.enclosing() if at.parent == step) for r in asking}

    def _asks(self, record: Record, request: Any) -> bool:
        """`request` is a model's messages, a question, or a list that starts with a tool's or an agent's name."""
        first = request[0] if isinstance(request, list) and request else None
        if isinstance(record, ModelRecord):
            return isinstance(first, dict) and self._read(record).request.messages == list(map(without_files, request))
        if isinstance(record, QuestionRecord) and request == self.log.read_questions([record.address])[0].question:
            return True
        return isinstance(first, str) and first == getattr(record, "agent", getattr(record, "name", None))

    def find_step(self, scope: Scope, agent: AnyAgent) -> Step | None:
        if (step := self.log.steps.get(address := scope.next_address)) is None:
            return None
        if step.agent != agent.name or (scope.is_exact and step.record.call != call_digest(scope, address)):
            was = f"{step.agent!r}{' with other inputs' if step.agent == agent.name else ''}"
            raise self._departure(f"the call of {agent.name!r} at {address}", was)
        self.settle(address)
        return step.load(Decoder(self._read_blob, with_visitors(scope.definition, self._classes)))

    def find_effect(self, wanted: Effect) -> Effect | None:
        if (record := self._effects.get(wanted.address)) is None:
            if wanted.kind == "answer":
                self._unmet.discard(wanted.address)
            return self._carry(wanted) if self._given_up and wanted.kind == "tool" else None
        if not is_record_of(record, wanted):
            if wanted.key is None and not is_exact(record):
                return None
            asked = f"the {_WHAT[wanted.kind]} at {wanted.address}"
            raise self._departure(asked, _spelled(self._read(record)), f" Now it is {_spelled(wanted)}.")
        self._unmet.discard(wanted.address)
        if wanted.kind == "tool":
            self.settle(wanted.address)
        return self._answer(wanted, record)

    def _answer(self, wanted: Effect, record: EffectRecord) -> Effect:
        decoder = Decoder(self._read_blob, with_classes_in([wanted.answer], self._classes))
        effect = read_effect(record, decoder, with_prompt=False)
        effect.address, effect.request, effect.key = wanted.address, wanted.request, wanted.key
        return effect

    def _carry(self, wanted: Effect) -> Effect | None:
        call = self._take_given_up(key_digest(wanted.key))
        return replace(self._answer(wanted, call), is_carried=True) if call else None

    def _take_given_up(self, key: str | None) -> ToolRecord | None:
        at = next((at for at, call in enumerate(self._given_up) if call.key == key), None)
        return None if at is None else self._given_up.pop(at)

    def find_failure(self, address: Address) -> Failure | None:
        if failure := self._failures.get(address):
            self.settle(address)
        return failure

    def find_question(self, address: Address) -> Question | None:
        if (record := self.log.questions.get(address)) is None:
            return None
        question = read_question(record, Decoder(self._read_blob, None))
        return question if record.is_whole else replace(question, inputs={})

    def find_inputs(self, address: Address, signature: Signature, inputs: Any) -> Any | None:
        if (stored := self._defaults.get(address)) is None:
            return None
        try:
            return with_first_values(
                inputs, stored, Decoder(self._read_blob, with_classes_in([signature], self._classes))
            )
        except JournalError:  # What cannot be restored is made anew.
            return inputs

    def has_tool_call(self, address: Address) -> bool:
        return any(isinstance(record, ToolRecord | QuestionRecord) for record in self._owed.get(address, ()))

    def spent_under(self, address: Address) -> Usage:
        return sum((r.usage for r in self.log.under.get(address, ()) if isinstance(r, ModelRecord)), Usage())

    def require_used(self, address: Address, maker: str | None = None) -> None:
        for record in self._owed.get(address, ()) if self._unmet else ():
            is_meant = isinstance(record, ToolRecord) and maker in (None, record.address.maker_in(address))
            if is_meant and record.address in self._unmet:
                what = f"{_spelled(self._read(record))} is on record at {record.address}, and nothing asks for it now."
                raise cannot_go_on(self.log.row.id, what)

    def settle(self, address: Address) -> None:
        self._unmet.difference_update(record.address for record in self._owed.get(address, ()))

    def finish_step(self, scope: Scope, step: Step) -> None:
        """A person must not take a yes for done when nothing asked for it. A no needs nothing done."""
        self.require_used(step.address)
        for address, answer in () if scope.caller or step.error else scope.run.answers.items():
            is_no = (answer.get("approved") if isinstance(answer, Mapping) else answer) is False
            if address not in self._effects and not is_no and (asked := self.find_question(Address(address))):
                raise cannot_go_on(self.log.row.id, f"nothing asks the question {shorten(asked.question, 200)!r} now.")
        self.settle(step.address)

    def _read(self, record: Any) -> Effect:
        return read_effect(record, Decoder(self._read_blob, None))

    def _departure(self, asked: str, recorded: str, now: str = "") -> ResumeError:
        why = "Its code has changed since, or does not act the same way each time."
        return cannot_go_on(self.log.row.id, f"{asked} differs from its record, which has {recorded}.{now} {why}")


def _spelled(effect: Effect) -> str:
    if effect.kind == "model":
        return f"the prompt {shorten(repr([message.get('content') for message in effect.request.messages][-1:]), 200)}"
    if effect.kind == "answer":
        return f"the question {shorten(repr(effect.request.get('question')), 200)}"
    return f"the tool call {effect.name}({shorten(', '.join(f'{n}={v!r}' for n, v in effect.request.items()), 200)})"
