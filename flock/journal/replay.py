"""One run outside its journal: as a JSON document, and played back against today's flock."""

from __future__ import annotations

import base64
from collections import deque
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from flock.engine.declare.agent import AnyAgent
from flock.engine.declare.definition import Definition
from flock.engine.declare.signature import Signature
from flock.engine.llm.history import Conversation
from flock.engine.run.effects import PAID
from flock.engine.run.scope import Scope
from flock.errors import JournalError, shorten
from flock.journal.codec import Decoder, Encoder, dumps
from flock.journal.declared import classes_of_flock, with_classes_in
from flock.journal.growth import PromptChains
from flock.journal.history import History
from flock.journal.records import any_digest, format_1_digest, read_effect, read_reuse, with_first_values, write_prompt
from flock.journal.rows import ENDED
from flock.journal.sessions import given_messages, read_session
from flock.journal.storage import Database
from flock.journal.upkeep import blobs_in
from flock.messages import Reply, Usage
from flock.results import Effect, Failure, Run, Step

FORMAT = 2


class ReplayError(JournalError, AssertionError):
    """The flock no longer does what the recording did."""


def export_run(database: Database, run_id: str) -> dict[str, Any]:
    history = History(database, run_id)
    row = history.row
    if row.status not in ENDED or row.forked_from:
        raise JournalError(f"Only a whole run that has ended can be replayed, and {run_id} is not one.")
    if any(entry.reused for body in history.steps.values() for entry in read_reuse(body)):
        raise JournalError(
            f"Run {run_id} reused cached steps, so its calls are not on record. Run it without the cache."
        )
    document = {
        "flock_recording": min(FORMAT, row.format),
        "start": row.start,
        "input": history.input,
        "status": row.status,
        "steps": [{"agent": body["agent"], "outputs": body["out"]} for _, body in history.top_steps],
        "effects": [{"kind": r.kind, **r.body} for r in history.records if r.kind in ("model", "tool", "answer")],
        "failures": [{"address": r.address, **r.body} for r in history.records if r.kind == "failure"],
        "inputs": {r.address: r.body for r in history.records if r.kind == "inputs"},
    }
    encoder = Encoder(None)
    if row.format > 1:
        chat = row.session and read_session(database, row.owner, row.session, row.last_turn or 0).conversation
        conversation = chat or given_messages(database, row)
        document["conversation"] = conversation and encoder.field("messages", conversation.as_data())
        document["owner"] = row.owner or None
    blobs = {digest: database.blob(digest) for digest in blobs_in(database, [dumps(document)])} | encoder.blobs
    return document | {"blobs": {digest: base64.b64encode(blobs[digest]).decode() for digest in sorted(blobs)}}


class Playback:
    """A recorder that serves every effect from a recording, and compares each step with it."""

    def __init__(self, document: dict[str, Any], definition: Definition) -> None:
        if not isinstance(document, dict) or document.get("flock_recording") not in (1, FORMAT):
            raise JournalError("This is not a recording that `save_run` wrote, or a newer Flock wrote it.")
        self._document, self._chains = document, PromptChains()
        self.counts_together = self.expects_whole_prompts = document["flock_recording"] == 1
        self._failures = {body["address"]: Failure(**body) for body in document["failures"]}
        self._classes = classes_of_flock(definition)
        self._decoder = Decoder(self._blob, self._classes)
        self.start: str = document["start"]
        self.input = self._decoder.fields(document["input"])
        self.owner: str | None = document.get("owner")
        stored = document.get("conversation")
        self.conversation = Conversation(**Decoder(self._blob, None).field("messages", stored)) if stored else None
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

    def find_effect(self, wanted: Effect) -> Effect | None:
        if wanted.kind == "mark":
            return None
        if f"/{PAID}:" in wanted.address:  # Only a cost is noted there, which release 0.1 did not record.
            return replace(wanted, result=Reply(usage=Usage()), replayed=True)
        if not (
            bodies := next(filter(None, (self._effects.get((wanted.kind, d)) for d in self._digests(wanted))), None)
        ):
            request = shorten(repr(getattr(wanted.request, "messages", wanted.request)), 1000)
            raise ReplayError(f"The recording has no {wanted.kind} request like the one at {wanted.address}: {request}")
        decoder = Decoder(self._blob, with_classes_in([wanted.answer], self._classes))
        return read_effect(wanted.kind, wanted.address, bodies.popleft(), decoder)

    def _digests(self, wanted: Effect) -> Iterator[str]:
        if wanted.kind == "model":
            yield write_prompt(wanted.request, Encoder(None), self._chains, None)["digest"]
        yield format_1_digest(wanted)

    def add_effect(self, effect: Effect) -> None:
        raise ReplayError(f"Nothing may act during a replay, but {effect.name} did.")

    def find_failure(self, address: str) -> Failure | None:
        return self._failures.get(address)

    def add_failure(self, failure: Failure) -> None:
        return None

    def find_question(self, address: str) -> None:
        return None

    def same_inputs(self, address: str, signature: Signature, inputs: Any) -> Any:
        stored = self._document.get("inputs", {}).get(address)
        return with_first_values(inputs, stored, self._decoder) if stored else inputs

    def has_tool_call(self, address: str) -> bool:
        return False

    def require_used(self, address: str, maker: str | None = None) -> None:
        return None

    def shared_address(self, slot: str, request: Any) -> str | None:
        """Calls are found by their requests. Only failures are known by address, which format 1 counted together."""
        return slot

    def commit(self, *, may_wait: bool = False) -> None:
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
