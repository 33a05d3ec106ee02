"""Turns what happens in a run into records, and on a resume serves those that are already there."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import asdict, replace
from functools import cached_property
from typing import Any

from flock.engine.declare.agent import AnyAgent
from flock.engine.declare.field import MISSING
from flock.engine.declare.signature import Signature, as_dict
from flock.engine.run.scope import Scope
from flock.errors import FlockError, JournalError, ResumeError, shorten
from flock.journal.causes import causes_of
from flock.journal.codec import Decoder, Encoder, digest, dumps
from flock.journal.declared import Classes, with_classes_in, with_classes_of
from flock.journal.fitting import cannot_go_on
from flock.journal.growth import GrowingValues, PromptChains
from flock.journal.history import Record, Records
from flock.journal.past import Past
from flock.journal.records import (
    Body,
    any_digest,
    format_1_digest,
    key_digest,
    read_effect,
    read_question,
    with_first_values,
    without_files,
    write_effect,
    write_question,
    write_step,
)
from flock.limits import Limits
from flock.messages import Usage
from flock.results import Effect, Failure, Question, Step

_WHAT = {"model": "model call", "tool": "tool call", "mark": "tool call", "answer": "question"}
_OF_A_CALL = re.compile(r"[!?][^/]*$")
"""What a tool call's marks and questions add to its address."""


class Recording(ABC):
    """The engine's `Recorder`. A subclass says where the records are kept."""

    def __init__(
        self,
        run_id: str,
        classes: Classes,
        read_blob: Callable[[str], bytes],
        past: Past | None = None,
        records: Iterable[Record] = (),
        format: int = 2,
    ) -> None:
        """`records` are those of the step that is under way, which follows the `past`."""
        self.counts_together = format == 1
        self.chains, self._growing = PromptChains(), GrowingValues()
        self._run_id, self._classes, self._read_blob = run_id, classes, read_blob
        self._carried = list(past.carried) if past else []
        self.records = Records(list(records))
        self._found: dict[str, Record] = {}
        self._others: dict[tuple[str, str], Body] = {}
        self._unmet: dict[str, Record] = {}
        """What the run must ask for again, just as it did. Until it has, the resume may yet be refused."""
        self._under: dict[str, list[Record]] = {}
        for name, stored in past.large.items() if past else ():
            self._growing.remember(("", name), past and past.scope.variables.get(name), stored)
        for record in self.records.records:
            self._index(record)

    def _index(self, record: Record) -> None:
        kind, address, _, body = record
        if kind in _WHAT:
            self._found[address] = record
        else:
            self._others[kind, address] = body
        for failed in body.get("retry", ()) if kind == "end" else ():
            self._others.pop(("failure", failed), None)
        if body.get("carried") and (same := next((c for c in self._carried if c["key"] == body["key"]), None)):
            self._carried.remove(same)
        is_exact = kind in _WHAT and body.get("key", kind in ("tool", "mark"))
        if is_exact or kind == "question":
            self._unmet[address] = record
            for outer in _enclosing(address):
                self._under.setdefault(outer, []).append(record)

    def find_step(self, scope: Scope, agent: AnyAgent) -> Step | None:
        if not self.records.steps or (body := self.records.steps.get(address := scope.next_address)) is None:
            return None
        if body["agent"] != agent.name or (scope.is_exact and body.get("call") != _call_digest(scope, address)):
            was = f"{body['agent']!r}{' with other inputs' if body['agent'] == agent.name else ''}"
            raise self._departure(f"the call of {agent.name!r} at {address}", was)
        self._meet(address)
        return self.records.step(address, Decoder(self._read_blob, self._classes_in(scope)), scope.variables)

    def add_step(self, scope: Scope, step: Step, **more: Any) -> None:
        if self._under and not more:
            self.require_used(step.address)
            if scope.run.answers and not (scope.caller or step.error):
                self._require_answers_used(scope.run.answers)
        if self._under:
            self._meet(step.address)
        encoder = Encoder(self._classes_in(scope) if scope.caller else self._classes)
        try:
            body = write_step(step, encoder, _given(scope, step), self._growing)
        except JournalError as error:
            raise JournalError(f"Agent {step.agent!r}: {error}") from None
        if scope.caller and (call := _call_digest(scope, step.address)):
            body["call"] = call
        self._append("step", step.address, body | more if more else body, encoder)

    def find_effect(self, wanted: Effect) -> Effect | None:
        if (record := self._found.get(wanted.address)) is None:
            if wanted.kind == "answer":
                self._unmet.pop(wanted.address, None)
            return self._carry(wanted) if self._carried and wanted.kind == "tool" else None
        if record.kind != wanted.kind or not _is_same(record.body, wanted):
            if wanted.key is None and not record.body.get("key", record.kind in ("tool", "mark")):
                return None
            raise self._departure(f"the {_WHAT[wanted.kind]} at {wanted.address}", self._describe(record), wanted)
        self._unmet.pop(wanted.address, None)
        if wanted.kind == "tool":
            self._meet(wanted.address)
        decoder = Decoder(self._read_blob, with_classes_in([wanted.answer], self._classes))
        effect = read_effect(record.kind, record.address, record.body, decoder, with_prompt=False)
        effect.request = wanted.request
        return effect

    def _carry(self, wanted: Effect) -> Effect | None:
        key = key_digest(wanted.key)
        if (call := next((call for call in self._carried if call["key"] == key), None)) is None:
            return None
        self._carried.remove(call)
        self._append("tool", wanted.address, call | {"carried": True}, Encoder(None))
        return read_effect("tool", wanted.address, call, Decoder(self._read_blob, self._classes).lenient)

    def add_effect(self, effect: Effect) -> None:
        encoder = Encoder(with_classes_in([effect.answer], self._classes) if effect.answer else self._classes)
        if effect.kind == "tool":
            self._meet(effect.address)
        self._append(effect.kind, effect.address, write_effect(effect, encoder, self.chains, self._growing), encoder)

    def find_failure(self, address: str) -> Failure | None:
        if (body := self._others.get(("failure", address))) is None:
            return None
        self._meet(address)
        return Failure(address, body["kind"], body["message"], body["status"])

    def add_failure(self, failure: Failure) -> None:
        body = {"kind": failure.kind, "message": failure.message, "status": failure.status}
        self._append("failure", failure.address, body, Encoder(None))

    def find_question(self, address: str) -> Question | None:
        if (body := self._others.get(("question", address))) is None:
            return None
        question = read_question(address, body, Decoder(self._read_blob, None))
        return question if body.get("whole") else replace(question, inputs={})

    def add_questions(self, questions: Iterable[Question]) -> None:
        for question in questions:
            encoder = Encoder(None)
            body = write_question(question, encoder) | {"whole": True}
            if dumps(body) != dumps(self._others.get(("question", question.id))):
                self._append("question", question.id, body, encoder)

    def add_limits(self, limits: Limits) -> None:
        self._append("limits", "", asdict(limits), Encoder(None))

    def same_inputs(self, address: str, signature: Signature, inputs: Any) -> Any:
        classes, values = with_classes_in([signature], self._classes), as_dict(inputs)
        with suppress(JournalError):  # What cannot be kept is made anew.
            if (stored := self._others.get(("inputs", address))) is None:
                self._append("inputs", address, (encoder := Encoder(classes)).fields(values), encoder)
                return inputs
            return with_first_values(inputs, stored, Decoder(self._read_blob, classes))
        return inputs

    def has_tool_call(self, address: str) -> bool:
        return any(record.kind in ("tool", "mark", "question") for record in self._under.get(address, ()))

    def require_used(self, address: str, maker: str | None = None) -> None:
        for record in self._under.get(address, ()) if self._unmet else ():
            made_by = record.address[len(address) + 1 :].partition("/")[0].rpartition(":")[0]
            if record.kind in ("tool", "mark") and record.address in self._unmet and maker in (None, made_by):
                what = f"{self._describe(record)} is on record at {record.address}, and nothing asks for it now."
                raise cannot_go_on(self._run_id, what)

    def _require_answers_used(self, answers: Mapping[str, Any]) -> None:
        """A person must not take a yes for done when nothing asked for it. A no needs nothing done."""
        for address, answer in answers.items():
            is_no = (answer.get("approved") if isinstance(answer, Mapping) else answer) is False
            if address not in self._found and not is_no and (asked := self.find_question(address)):
                raise cannot_go_on(self._run_id, f"nothing asks the question {shorten(asked.question, 200)!r} now.")

    def shared_address(self, slot: str, request: Any) -> str | None:
        decoder, named = Decoder(self._read_blob, None), request[0] if isinstance(request, list) and request else None
        for address in (slot, f"{slot}/0"):  # The second is where it stood with the step cache on.
            if (record := self._found.get(address)) and "key" not in record.body:
                effect = read_effect(record.kind, address, record.body, decoder)
                if record.kind == "model":
                    if isinstance(named, dict) and effect.request.messages == list(map(without_files, request)):
                        return address
                elif request == effect.request.get("question") or named == effect.name:
                    return address
        inside = (body for (_, address), body in self._others.items() if address.startswith(f"{slot}/"))
        return slot if isinstance(named, str) and any(body.get("agent") == named for body in inside) else None

    def spent_under(self, address: str) -> Usage:
        return self._spent.get(address, Usage())

    @cached_property
    def _spent(self) -> dict[str, Usage]:
        spent: dict[str, Usage] = {}
        for kind, address, _, body in self._found.values():
            while kind == "model" and (address := address.rpartition("/")[0]):
                spent[address] = spent.get(address, Usage()) + Usage(*body["usage"])
        return spent

    digest = staticmethod(any_digest)

    def commit(self, *, may_wait: bool = False) -> Awaitable[None] | None:
        return None if may_wait and self._unmet else self._store()

    @abstractmethod
    def _append(self, kind: str, address: str, body: Body, encoder: Encoder) -> None: ...

    @abstractmethod
    def _store(self) -> Awaitable[None] | None: ...

    def _meet(self, address: str) -> None:
        for record in self._under.get(address, ()):
            self._unmet.pop(record.address, None)

    def _classes_in(self, scope: Scope) -> Classes:
        """A called agent need not be in the flock; its own scope may use its classes."""
        visitors = getattr(scope.definition.agents, "maps", [{}])[0]
        return with_classes_of(visitors.values(), self._classes)

    def _describe(self, record: Record) -> str:
        return _spelled(read_effect(record.kind, record.address, record.body, Decoder(self._read_blob, None)))

    def _departure(self, asked: str, recorded: str, wanted: Effect | None = None) -> ResumeError:
        now = f" Now it is {_spelled(wanted)}." if wanted else ""
        why = "Its code has changed since, or does not act the same way each time."
        return cannot_go_on(self._run_id, f"{asked} differs from its record, which has {recorded}.{now} {why}")


def _is_same(body: Body, wanted: Effect) -> bool:
    if wanted.key is None:
        return True
    if "key" not in body:
        return bool(body["digest"] == format_1_digest(wanted))
    return body["key"] in (None, key_digest(wanted.key))


def _spelled(effect: Effect) -> str:
    if effect.kind == "model":
        return f"the prompt {shorten(repr([message.get('content') for message in effect.request.messages][-1:]), 200)}"
    if effect.kind == "answer":
        return f"the question {shorten(repr(effect.request.get('question')), 200)}"
    return f"the tool call {effect.name}({shorten(', '.join(f'{n}={v!r}' for n, v in effect.request.items()), 200)})"


def _enclosing(address: str) -> Iterator[str]:
    yield (address := _OF_A_CALL.sub("", address))
    if "~" in address.rpartition("/")[2]:
        yield address.rpartition("~")[0]
    while address := address.rpartition("/")[0]:
        yield address


def _given(scope: Scope, step: Step) -> dict[str, Any]:
    """The inputs that the records before this one do not hold: a caller's values, and defaults."""
    if scope.caller is None:
        return {name: value for name, value in step.inputs.items() if scope.variables.get(name, MISSING) is MISSING}
    written = scope.variables.layer
    return {n: v for n, v in step.inputs.items() if n not in written or written[n] is scope.input.get(n, MISSING)}


def calls_behind(error: BaseException | None) -> list[str]:
    """The failures that ended the run. A resume tries these calls again, whatever is on record."""
    return [address for cause in causes_of(error) if isinstance(cause, FlockError) for address in cause.addresses]


def _call_digest(scope: Scope, address: str) -> str | None:
    """A child call is recognised by its first step, which carries a digest of the call's inputs."""
    return digest(Encoder(None).shown(scope.input)) if address.endswith("/0") else None
