"""Writes one run's records as it goes, and on a resume serves those that are already there."""

from __future__ import annotations

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import asdict
from functools import cached_property
from typing import Any

from flock.engine.declare.agent import AnyAgent
from flock.engine.declare.field import MISSING
from flock.engine.run.scope import Scope
from flock.errors import FlockError, JournalError
from flock.journal.codec import Decoder, Encoder, digest, dumps
from flock.journal.database import Database
from flock.journal.declared import Classes, with_classes_in, with_classes_of
from flock.journal.history import Record, Trail
from flock.journal.records import (
    Body,
    any_digest,
    read_effect,
    request_digest,
    write_effect,
    write_question,
    write_step,
)
from flock.limits import Limits
from flock.messages import Usage
from flock.results import Effect, Failure, Question, Run, Step

_WHAT = {"model": "model call", "tool": "tool call", "mark": "tool call", "answer": "question"}


class Recording(ABC):
    """Turns what happens into records, and back. A subclass says where they are kept."""

    def __init__(self, run_id: str, classes: Classes, read_blob: Callable[[str], bytes], history: Trail | None) -> None:
        self.usage = history.usage if history else Usage()
        self.seconds = history.seconds if history else 0.0
        self._run_id, self._classes, self._read_blob, self._history = run_id, classes, read_blob, history
        self._decoder = Decoder(read_blob, classes)
        self._effects: dict[str, Record] = {}
        self._failures: dict[str, Body] = {}
        self._asked: set[str] = set()
        for record in history.records if history else ():
            if record.kind in _WHAT:
                self._effects[record.address] = record
            elif record.kind == "failure":
                self._failures[record.address] = record.body
            elif record.kind == "question":
                self._asked.add(record.address)
            for address in record.body.get("retry", ()):
                self._failures.pop(address, None)

    def find_step(self, scope: Scope, agent: AnyAgent) -> Step | None:
        if self._history is None or (body := self._history.steps.get(address := scope.next_address)) is None:
            return None
        if body["agent"] != agent.name or body.get("call") != _call_digest(scope):
            raise self._departure(f"the call of {agent.name!r} at {address}", f"{body['agent']!r} with other inputs")
        decoder = Decoder(self._read_blob, self._classes_in(scope)) if scope.caller else self._decoder
        return self._history.step(address, decoder, scope.variables)

    def add_step(self, scope: Scope, step: Step) -> None:
        encoder = Encoder(self._classes_in(scope) if scope.caller else self._classes)
        try:
            body = write_step(step, encoder, _given(scope, step))
        except JournalError as error:
            raise JournalError(f"Agent {step.agent!r}: {error}") from None
        if scope.caller and (call := _call_digest(scope)):
            body["call"] = call
        self._append("step", step.address, body, encoder)

    def find_effect(self, wanted: Effect) -> Effect | None:
        if wanted.address not in self._effects:
            return None
        record = self._effects[wanted.address]
        if record.kind != wanted.kind or record.body["digest"] != request_digest(wanted):
            raise self._departure(f"the {_WHAT[wanted.kind]} at {wanted.address}", f"another {_WHAT[record.kind]}")
        decoder = Decoder(self._read_blob, with_classes_in([wanted.answer], self._classes))
        effect = read_effect(record.kind, record.address, record.body, decoder)
        effect.request = wanted.request
        return effect

    def add_effect(self, effect: Effect) -> None:
        encoder = Encoder(with_classes_in([effect.answer], self._classes))
        self._append(effect.kind, effect.address, write_effect(effect, encoder), encoder)

    def find_failure(self, address: str) -> Failure | None:
        body = self._failures.get(address)
        return Failure(address, body["kind"], body["message"], body["status"]) if body else None

    def add_failure(self, failure: Failure) -> None:
        body = {"kind": failure.kind, "message": failure.message, "status": failure.status}
        self._append("failure", failure.address, body, Encoder(None))

    def add_limits(self, limits: Limits) -> None:
        self._append("limits", "", asdict(limits), Encoder(None))

    def spent_under(self, address: str) -> Usage:
        return self._spent.get(address, Usage())

    @cached_property
    def _spent(self) -> dict[str, Usage]:
        spent: dict[str, Usage] = {}
        for kind, address, _, body in self._effects.values():
            while kind == "model" and (address := address.rpartition("/")[0]):
                spent[address] = spent.get(address, Usage()) + Usage(*body["usage"])
        return spent

    digest = staticmethod(any_digest)

    async def secure(self) -> None:  # noqa: B027
        """Records are safe as soon as they are appended, unless a subclass holds them back."""

    def add_questions(self, questions: Iterable[Question]) -> None:
        for question in questions:
            if question.id not in self._asked:
                encoder = Encoder(None)
                self._append("question", question.id, write_question(question, encoder), encoder)

    @abstractmethod
    def _append(self, kind: str, address: str, body: Body, encoder: Encoder) -> None: ...

    def _classes_in(self, scope: Scope) -> Classes:
        """A called agent need not be in the flock; its own scope may use its classes."""
        visitors = getattr(scope.definition.agents, "maps", [{}])[0]
        return with_classes_of(visitors.values(), self._classes)

    def _departure(self, asked: str, recorded: str) -> JournalError:
        return JournalError(
            f"Run {self._run_id} cannot be resumed: {asked} differs from its record, which has {recorded}. Its "
            "instructions, inputs, outputs or tools have changed since, or its code does not act the same way "
            "each time. Restore them, or fork the run at this step."
        )


class Recorder(Recording):
    """Keeps them in a journal."""

    def __init__(
        self,
        database: Database,
        run_id: str,
        number: int,
        classes: Classes,
        history: Trail | None = None,
        on_end: Callable[[Run], None] | None = None,
    ) -> None:
        super().__init__(run_id, classes, database.blob, history)
        self._database, self._number, self._on_end = database, number, on_end
        self._opened: float | None = time.monotonic()

    def end(self, run: Run, error: BaseException | None) -> None:
        assert self._opened is not None
        seconds = round(time.monotonic() - self._opened, 4)
        body: Body = {"status": run.status, "s": seconds, "pending": [question.id for question in run.pending]}
        if error and run.status == "failed":
            body["error"] = f"{type(error).__name__}: {error}" if isinstance(error, Exception) else "Interrupted."
            body["retry"] = calls_behind(error)
        try:
            with self._database.transaction():
                self.add_questions(run.pending)
                self._append("end", "", body, Encoder(None))
                update = "UPDATE runs SET status = ?, owner = NULL, updated = ? WHERE number = ?"
                self._database.query(update, run.status, time.time(), self._number)
                if self._on_end:
                    self._on_end(run)
        except JournalError as failure:
            if error is None:  # Otherwise the first failure is the one to hear about.
                failure.run = run
                raise
        finally:
            self._opened = None
            self._database.owners.active.discard(self._run_id)

    def _append(self, kind: str, address: str, body: Body, encoder: Encoder) -> None:
        if self._opened is None:
            raise JournalError(f"Run {self._run_id} has ended, so work that outlived it cannot be recorded.")
        row = (self._number, kind, address, dumps(body))
        self._database.write("INSERT INTO records VALUES (?, ?, ?, 0, ?)", row, encoder.blobs)


def _given(scope: Scope, step: Step) -> dict[str, Any]:
    """The inputs that the records before this one do not hold: a caller's values, and defaults."""
    if scope.caller is None:
        return {name: value for name, value in step.inputs.items() if scope.variables.get(name, MISSING) is MISSING}
    written = scope.variables.layer
    return {n: v for n, v in step.inputs.items() if n not in written or written[n] is scope.input.get(n, MISSING)}


def calls_behind(error: BaseException | None) -> list[str]:
    """The failures that ended the run. A resume tries these calls again, whatever is on record."""
    seen: list[BaseException] = []
    while error and error not in seen:
        seen.append(error)
        error = error.__cause__
    return [address for error in seen if isinstance(error, FlockError) for address in error.addresses]


def _call_digest(scope: Scope) -> str | None:
    """A child call is recognised by its first step, which carries a digest of the call's inputs."""
    return digest(Encoder(None).shown(scope.input)) if scope.caller and not scope.steps else None
