"""One run outside its journal: as a JSON document, and played back against today's flock."""

from __future__ import annotations

import base64
from collections import deque
from typing import Any

from flock.engine.declare.agent import AnyAgent
from flock.engine.declare.definition import Definition
from flock.engine.run.scope import Scope
from flock.errors import JournalError, shorten
from flock.journal.codec import Decoder, dumps
from flock.journal.database import Database
from flock.journal.declared import classes_of_flock, with_classes_in
from flock.journal.history import ENDED, History
from flock.journal.records import any_digest, read_effect, read_reuse, request_digest
from flock.journal.upkeep import blobs_in
from flock.messages import Usage
from flock.results import Effect, Failure, Run, Step

FORMAT = 1


class ReplayError(JournalError, AssertionError):
    """The flock no longer does what the recording did."""


def export_run(database: Database, run_id: str) -> dict[str, Any]:
    history = History(database, run_id)
    if history.row.status not in ENDED or history.row.forked_from:
        raise JournalError(f"Only a whole run that has ended can be replayed, and {run_id} is not one.")
    if any(entry.reused for body in history.steps.values() for entry in read_reuse(body)):
        raise JournalError(
            f"Run {run_id} reused cached steps, so its calls are not on record. Run it without the cache."
        )
    document = {
        "flock_recording": FORMAT,
        "start": history.row.start,
        "input": history.input,
        "status": history.row.status,
        "steps": [{"agent": body["agent"], "outputs": body["out"]} for _, body in history.top_steps],
        "effects": [{"kind": r.kind, **r.body} for r in history.records if r.kind in ("model", "tool", "answer")],
        "failures": [{"address": r.address, **r.body} for r in history.records if r.kind == "failure"],
    }
    blobs = blobs_in(database, [dumps(document)])
    return document | {"blobs": {digest: base64.b64encode(database.blob(digest)).decode() for digest in sorted(blobs)}}


class Playback:
    """A recorder that serves every effect from a recording, and compares each step with it."""

    def __init__(self, document: dict[str, Any], definition: Definition) -> None:
        if not isinstance(document, dict) or document.get("flock_recording") != FORMAT:
            raise JournalError("This is not a recording that `save_run` wrote, or a newer Flock wrote it.")
        self._document = document
        self._classes = classes_of_flock(definition)
        self._decoder = Decoder(self._blob, self._classes)
        self.start: str = document["start"]
        self.input = self._decoder.fields(document["input"])
        self._effects: dict[tuple[str, str], deque[dict[str, Any]]] = {}
        for body in document["effects"]:
            self._effects.setdefault((body["kind"], body["digest"]), deque()).append(body)

    def find_step(self, scope: Scope, agent: AnyAgent) -> None:
        return None

    def add_step(self, scope: Scope, step: Step) -> None:
        if scope.caller:
            return
        steps, index = self._document["steps"], len(scope.steps)
        if index >= len(steps) or steps[index]["agent"] != step.agent:
            was = repr(steps[index]["agent"]) if index < len(steps) else "the end"
            raise ReplayError(f"Step {index} is {step.agent!r}; in the recording it is {was}.")
        if (recorded := self._decoder.fields(steps[index]["outputs"])) != step.outputs:
            raise ReplayError(f"{step.agent!r} gives {shorten(repr(step.outputs))}; it gave {shorten(repr(recorded))}.")

    def find_effect(self, wanted: Effect) -> Effect:
        if not (bodies := self._effects.get((wanted.kind, request_digest(wanted)))):
            request = shorten(repr(getattr(wanted.request, "messages", wanted.request)), 1000)
            raise ReplayError(f"The recording has no {wanted.kind} request like the one at {wanted.address}: {request}")
        decoder = Decoder(self._blob, with_classes_in([wanted.answer], self._classes))
        return read_effect(wanted.kind, wanted.address, bodies.popleft(), decoder)

    def add_effect(self, effect: Effect) -> None:
        raise ReplayError(f"Nothing may act during a replay, but {effect.name} did.")

    def find_failure(self, address: str) -> Failure | None:
        return next((Failure(**body) for body in self._document["failures"] if body["address"] == address), None)

    def add_failure(self, failure: Failure) -> None:
        return None

    def spent_under(self, address: str) -> Usage:
        return Usage()

    async def secure(self) -> None:
        return None

    digest = staticmethod(any_digest)

    def end(self, run: Run, error: BaseException | None) -> None:
        recorded = self._document["status"], [step["agent"] for step in self._document["steps"]]
        if error is None and (run.status, run.path) != recorded:
            raise ReplayError(
                f"The run ends as {run.status} after {run.path}; it ended as {recorded[0]} after {recorded[1]}."
            )

    def _blob(self, digest: str) -> bytes:
        return base64.b64decode(self._document["blobs"][digest])
