"""A run's steps, effects and questions as records, and back."""

from __future__ import annotations

import dataclasses
import hashlib
import time
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime
from functools import lru_cache, partial
from operator import attrgetter
from typing import Any

from pydantic import BaseModel

from flock.address import Address
from flock.common.values import as_dict, field_names
from flock.handoff import HandOffRequest
from flock.journal.format.codec import Decoder, Encoder, Stored, digest, dumps
from flock.journal.format.deltas import GrowingValues, PromptChains, is_blob, linked
from flock.journal.format.older import classified, unkeyed_digest
from flock.journal.format.records import (
    AnswerRecord,
    EffectRecord,
    ExchangeRecord,
    Fields,
    MarkRecord,
    ModelRecord,
    QuestionRecord,
    Record,
    StepRecord,
    StoredChange,
    ToolRecord,
)
from flock.messages import DIGEST_ONLY, Message, Request, Schema, reply_from, said_in
from flock.results import Change, Effect, Question, Step

_SHARED_OPENING = 512
_PLAIN_HAND_OFF = {
    name: plain
    for name, plain in dataclasses.asdict(HandOffRequest()).items()
    if name not in ("result_updates", "override_context", "outcome")  # The first two are in the outputs and the delta.
}
_details = attrgetter(*_PLAIN_HAND_OFF.keys() - {"next_agent"})
_NO_DETAILS = _details(HandOffRequest())


def write_step(step: Step, encoder: Encoder, given: Mapping[str, Any], growing: GrowingValues) -> StepRecord:
    """`given` are the inputs that do not follow from the steps before."""
    store = partial(growing.encode, encoder, step.address.rpartition("/")[0])
    record = StepRecord(
        address=step.address,
        agent=step.agent,
        reads=list(step.inputs),
        outputs={name: store(name, value) for name, value in step.outputs.items()},
        hand_off=write_hand_off(step.hand_off, encoder),
        started=round(step.started * 1e3) / 1e3,
        seconds=round(step.seconds * 1e4) / 1e4,  # Rounding to places goes through text, and is slow.
        cache=step.cache,
        notes=step.notes,
        error=step.error,
    )
    if given:
        record.given = encoder.shown(given)
    if step.hand_off.result_updates:
        record.updated = list(step.hand_off.result_updates)
    if step.delta:
        record.delta = [[how, name, (store if how == "set" else encoder.field)(name, v)] for how, name, v in step.delta]
    return record


def write_hand_off(hand_off: HandOffRequest, encoder: Encoder) -> Fields:
    if hand_off.outcome == "next" and _details(hand_off) == _NO_DETAILS:
        return {"next_agent": hand_off.next_agent}
    given = {name: value for name, plain in _PLAIN_HAND_OFF.items() if (value := getattr(hand_off, name)) != plain}
    if hand_off.outcome != ("next" if hand_off.next_agent else "abstain"):
        given["outcome"] = hand_off.outcome
    return encoder.fields(given)


def read_hand_off(record: StepRecord, decoder: Decoder) -> HandOffRequest:
    return HandOffRequest(**decoder.fields(record.hand_off))


def write_delta(delta: Iterable[Change], encoder: Encoder) -> list[StoredChange]:
    return [[operation, name, encoder.field(name, value)] for operation, name, value in delta]


def read_delta(stored: Iterable[StoredChange], decoder: Decoder) -> Sequence[Change]:
    return [(operation, name, decoder.field(name, value)) for operation, name, value in stored] or ()


def write_effect(effect: Effect, encoder: Encoder, chains: PromptChains, growing: GrowingValues) -> EffectRecord:
    fields: dict[str, Any] = {
        "address": effect.address,
        "name": effect.name,
        "key": effect.key,
        "started": round(effect.started * 1e3) / 1e3,
        "seconds": round(effect.seconds * 1e4) / 1e4,
    }
    if effect.kind == "model":
        known_by, messages = write_prompt(effect.request, encoder, chains, growing)
        reply = encoder.fields(said_in(effect.result))
        fields |= {"is_final": effect.is_final, "notes": effect.notes or ()}
        return ModelRecord(**fields, digest=known_by, messages=messages, reply=reply, usage=effect.result.usage)
    fields["digest"] = unkeyed_digest(effect)
    fields["request"] = encoder.shown(effect.request)
    fields["delta"] = write_delta(effect.delta, encoder)
    if effect.untrusted:
        fields["untrusted"] = encoder.fields(effect.untrusted)
    if effect.kind == "answer":
        return AnswerRecord(**fields, result=encoder.fields(effect.result), by=effect.by, is_expired=effect.is_error)
    return (MarkRecord if effect.kind == "mark" else ToolRecord)(
        **fields,
        result=encoder.field("result", effect.result),
        is_error=effect.is_error,
        acts=effect.acts,
        ran=effect.ran and encoder.field("ran", effect.ran),
        is_transfer=effect.is_transfer,
        error=effect.error,
        is_wrapped=effect.is_wrapped,
        reads=effect.reads,
        origin=effect.origin,
        is_carried=effect.is_carried,
    )


def read_effect(record: EffectRecord, decoder: Decoder, with_prompt: bool = True) -> Effect:
    kind: Any = record.kind
    effect = Effect(record.address, kind, record.name, None, None, (), record.started, record.seconds, replayed=True)
    if isinstance(record, ModelRecord):
        effect.request = Request(decoder.field("messages", record.messages) if with_prompt else [])
        effect.result = reply_from(decoder.fields(record.reply), record.usage)
        effect.is_final = record.is_final
        effect.notes = record.notes
        return effect
    assert isinstance(record, ExchangeRecord)
    effect.request = decoder.lenient.fields(record.request)
    effect.delta = read_delta(record.delta, decoder)
    effect.untrusted = decoder.fields(record.untrusted or {})
    if isinstance(record, ToolRecord):
        effect.result = decoder.field("result", record.result)
        effect.key = record.key
        effect.acts = record.acts
        effect.ran = decoder.field("ran", record.ran)
        effect.is_error = record.is_error
        effect.is_transfer = record.is_transfer
        effect.is_carried = record.is_carried
        effect.error = record.error
        effect.is_wrapped = record.is_wrapped
        effect.reads = record.reads
        effect.origin = Address(record.origin) if record.origin else None
    elif isinstance(record, AnswerRecord):
        effect.result = decoder.fields(record.result)
        effect.by = record.by
        effect.is_error = record.is_expired
    return effect


def write_prompt(
    request: Request, encoder: Encoder, chains: PromptChains, growing: GrowingValues | None
) -> tuple[str, Stored]:
    """The request's digest, and its messages. The digest leaves the model's name out, so a replay may use another."""

    def store(message: Message) -> Any:
        return encoder.field("messages", without_files(message))

    messages = request.messages
    opening = None
    if messages and messages[0].get("role") == "system":  # Apart, since it may change while the rest stays.
        opening = [store(messages[0])]
        messages = messages[1:]
        if len(text := dumps(opening)) >= _SHARED_OPENING:
            opening = encoder.blob("json", text.encode())  # type: ignore[assignment]
    earlier, recent = chains.link(encoder, messages, store)
    known_by = dumps([opening, earlier, recent, *map(_schema_digest, (request.schema, *request.tools))])
    if growing and messages and messages[-1].get("role") == "user" and is_blob(whole := recent[-1].get("content")):
        is_repeated = any(message.get("content") == messages[-1]["content"] for message in request.messages[:-1])
        grown = growing.encode(encoder, dumps(opening), "messages", messages[-1]["content"])
        if grown != whole and not is_repeated:
            recent[-1] = recent[-1] | {"content": grown}
            del encoder.blobs[whole["blob"]]
    stored = linked(earlier, recent)
    stored = {"$": "joined", "v": [opening, stored]} if opening else stored
    return hashlib.sha256(known_by.encode()).hexdigest()[:32], stored


@lru_cache(maxsize=4096)
def _schema_digest(schema: Schema | None) -> str | None:
    return digest([schema.name, schema.json]) if schema else None


def without_files(message: Message) -> Message:
    """A prompt is kept for people to read; of an attached file, only its digest."""
    if not isinstance(message.get("content"), list):
        return message
    parts = [
        part
        if part.get("type") == "text" and not part.get(DIGEST_ONLY)
        else {"type": "text", "text": f"[{part.get('type')} {hashlib.sha256(ascii(part).encode()).hexdigest()[:12]}]"}
        for part in message["content"]
    ]
    return message | {"content": parts}


def write_question(question: Question, encoder: Encoder) -> QuestionRecord:
    return QuestionRecord(
        address=Address(question.id),
        **encoder.fields({"agent": question.agent, "question": question.question, "schema": question.schema}),
        inputs=encoder.shown(question.inputs),
        is_whole=True,
        asked=time.time(),
        what=question.kind,
        tool=question.tool,
        to_whom=question.to,
        replaces=question.replaces,
        changed=encoder.fields(question.changed) or None,
        due=question.due.timestamp() if question.due else None,
        signal=question.signal,
        untrusted=encoder.fields(question.untrusted) or None,
    )


def read_question(record: QuestionRecord, run_id: str, decoder: Decoder) -> Question:
    fields = decoder.fields({"agent": record.agent, "question": record.question, "schema": record.schema})
    question = Question(
        str(record.address),
        **fields,
        run_id=run_id,
        kind=record.what,  # type: ignore[arg-type]
        tool=record.tool,
        to=record.to_whom,  # type: ignore[arg-type]
        replaces=record.replaces,
        inputs=decoder.fields(record.inputs),
        changed=decoder.fields(record.changed or {}),
        due=datetime.fromtimestamp(record.due, UTC) if record.due else None,
        signal=record.signal,
        untrusted=decoder.fields(record.untrusted or {}),
    )
    return question if record.asked else classified(question)


def effects_among(records: Iterable[Record]) -> list[EffectRecord]:
    """Those that a step lists: each call once, with its result or else the mark of its start."""
    listed: dict[Any, EffectRecord] = {}
    for record in records:
        if isinstance(record, ToolRecord):
            listed.pop(record.address.call, None)
            if not (isinstance(record, MarkRecord) and record.is_error):
                listed[record.address.call] = record
        elif isinstance(record, AnswerRecord) or (isinstance(record, ModelRecord) and not record.is_final):
            listed[id(record)] = record
    return list(listed.values())


def with_first_values(inputs: Any, stored: Fields, decoder: Decoder) -> Any:
    """A step's validated inputs, with the values that they had the first time."""
    values = as_dict(inputs)
    first = decoder.fields({name: stored[name] for name in values if name in stored})
    if not isinstance(inputs, BaseModel):
        return values | first
    attributes = {name: attribute for attribute, name in field_names(type(inputs)).items()}
    return inputs.model_copy(update={attributes.get(name, name): value for name, value in first.items()})
