"""Steps, effects and endings as the JSON bodies of the journal's records."""

from __future__ import annotations

import dataclasses
import hashlib
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache, partial
from operator import attrgetter
from typing import Any

from pydantic import BaseModel

from flock.engine.declare.signature import as_dict, field_names
from flock.handoff import HandOffRequest
from flock.journal.codec import Decoder, Encoder, digest, dumps
from flock.journal.growth import GrowingValues, PromptChains, is_blob, linked
from flock.messages import DIGEST_ONLY, Message, Request, Schema, Usage, reply_from, said_in
from flock.results import Change, Effect, Note, Question, Reuse, Step

Body = dict[str, Any]

_SHARED_OPENING = 512

_PLAIN_HAND_OFF = {field.name: getattr(HandOffRequest(), field.name) for field in dataclasses.fields(HandOffRequest)}
# The first two are already in the step's outputs and delta.
for _name in ("result_updates", "override_context", "outcome"):
    del _PLAIN_HAND_OFF[_name]
_details = attrgetter(*_PLAIN_HAND_OFF.keys() - {"next_agent"})
_NO_DETAILS = _details(HandOffRequest())


def write_step(step: Step, encoder: Encoder, given: Mapping[str, Any], growing: GrowingValues) -> Body:
    """Most inputs follow from the steps before, so only their names are kept; `given` are the others."""
    store = partial(growing.encode, encoder, step.address.rpartition("/")[0])
    body: Body = {
        "agent": step.agent,
        "in": list(step.inputs),
        "out": {name: store(name, value) for name, value in step.outputs.items()},
        "to": write_hand_off(step.hand_off, encoder),
        "at": round(step.started * 1e3) / 1e3,
        "s": round(step.seconds * 1e4) / 1e4,  # Rounding to places goes through text, and is slow.
    }
    if given:
        body["given"] = encoder.shown(given)
    if step.hand_off.result_updates:
        body["updated"] = list(step.hand_off.result_updates)
    if step.delta:
        body["delta"] = [
            [how, name, (store if how == "set" else encoder.field)(name, v)] for how, name, v in step.delta
        ]
    if step.cache:
        body["cache"] = [dataclasses.astuple(entry) for entry in step.cache]
    if step.notes:
        body["notes"] = [[note.kind, note.text] for note in step.notes]
    return body | {"error": step.error} if step.error else body


def read_step(address: str, body: Body, decoder: Decoder) -> Step:
    return Step(
        address,
        body["agent"],
        {},
        decoder.fields(body["out"]),
        read_delta(body.get("delta", ()), decoder),
        HandOffRequest(**decoder.fields(body["to"])),
        cache=read_reuse(body),
        error=body.get("error"),
        started=body["at"],
        seconds=body["s"],
        notes=read_notes(body),
    )


def read_notes(body: Body) -> Sequence[Note]:
    return [Note(*note) for note in body.get("notes", ())] or ()


def read_reuse(body: Body) -> Sequence[Reuse]:
    return [Reuse(*entry[:4], tuple(entry[4])) for entry in body.get("cache", ())] or ()  # type: ignore[call-arg]


def write_hand_off(hand_off: HandOffRequest, encoder: Encoder) -> Body:
    if hand_off.outcome == "next" and _details(hand_off) == _NO_DETAILS:
        return {"next_agent": hand_off.next_agent}
    given = {name: value for name, plain in _PLAIN_HAND_OFF.items() if (value := getattr(hand_off, name)) != plain}
    if hand_off.outcome != ("next" if hand_off.next_agent else "abstain"):
        given["outcome"] = hand_off.outcome
    return encoder.fields(given)


def write_delta(delta: Iterable[Change], encoder: Encoder) -> list[Any]:
    return [[operation, name, encoder.field(name, value)] for operation, name, value in delta]


def read_delta(stored: Iterable[Any], decoder: Decoder) -> Sequence[Change]:
    return [(operation, name, decoder.field(name, value)) for operation, name, value in stored] or ()


def any_digest(request: Any) -> str:
    """A part that has no JSON form counts by its type alone."""
    parts = request if isinstance(request, list | tuple) else [request]
    return digest(Encoder(None).shown({str(index): part for index, part in enumerate(parts)}))


def format_1_digest(effect: Effect) -> str:
    """What format 1 knew any request by, and what a tool call or a question is still known by in a recording."""
    if not isinstance(request := effect.request, Request):
        return digest([effect.name, Encoder(None).shown(request)])
    tools = [[tool.name, getattr(tool, "format_1_json", tool.json)] for tool in request.tools]
    return digest([list(request.messages), request.schema and request.schema.json, tools], "messages")


def key_digest(key: Any) -> str | None:
    return None if key is None else any_digest(key)


def write_effect(effect: Effect, encoder: Encoder, chains: PromptChains, growing: GrowingValues) -> Body:
    body = {
        "name": effect.name,
        "key": key_digest(effect.key),
        "at": round(effect.started * 1e3) / 1e3,
        "s": round(effect.seconds * 1e4) / 1e4,
    }
    if effect.kind != "model":
        result = encoder.fields(effect.result) if effect.kind == "answer" else encoder.field("result", effect.result)
        return body | {
            "digest": format_1_digest(effect),
            "request": encoder.shown(effect.request),
            "result": result,
            "delta": write_delta(effect.delta, encoder),
        }
    usage = effect.result.usage
    return body | {
        **write_prompt(effect.request, encoder, chains, growing),
        "reply": encoder.fields(said_in(effect.result)),
        "usage": [usage.calls, usage.input_tokens, usage.output_tokens, usage.cost, usage.cached_tokens],
    }


def write_prompt(request: Request, encoder: Encoder, chains: PromptChains, growing: GrowingValues | None) -> Body:
    """The messages, and the request's digest. That leaves the model's name out, so that a replay may use another."""

    def store(message: Message) -> Any:
        return encoder.field("messages", without_files(message))

    messages, opening = request.messages, None
    if messages and messages[0].get("role") == "system":  # Apart, since it may change while the rest stays.
        opening, messages = [store(messages[0])], messages[1:]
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
    return {
        "digest": hashlib.sha256(known_by.encode()).hexdigest()[:32],
        "messages": {"$": "joined", "v": [opening, stored]} if opening else stored,
    }


@lru_cache(maxsize=4096)
def _schema_digest(schema: Schema | None) -> str | None:
    return digest([schema.name, schema.json]) if schema else None


def read_effect(kind: Any, address: str, body: Body, decoder: Decoder, with_prompt: bool = True) -> Effect:
    effect = Effect(address, kind, body["name"], None, started=body["at"], seconds=body["s"], replayed=True)
    if kind == "model":
        effect.request = Request(decoder.field("messages", body["messages"]) if with_prompt else [])
        effect.result = reply_from(decoder.fields(body["reply"]), Usage(*body["usage"]))
    else:
        effect.request, effect.delta = decoder.lenient.fields(body["request"]), read_delta(body["delta"], decoder)
        effect.result = decoder.fields(body["result"]) if kind == "answer" else decoder.field("result", body["result"])
    return effect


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


def write_question(question: Question, encoder: Encoder) -> Body:
    asked = {"agent": question.agent, "question": question.question, "schema": question.schema}
    return encoder.fields(asked) | {"inputs": encoder.shown(question.inputs)}


def read_question(address: str, body: Body, decoder: Decoder) -> Question:
    asked = (decoder.field(name, body[name]) for name in ("agent", "question", "schema"))
    return Question(address, *asked, inputs=decoder.fields(body["inputs"]))  # type: ignore[misc]


def with_first_values(inputs: Any, stored: Body, decoder: Decoder) -> Any:
    """A step's validated inputs, with the values that they had the first time."""
    values = as_dict(inputs)
    first = decoder.fields({name: stored[name] for name in values if name in stored})
    if not isinstance(inputs, BaseModel):
        return values | first
    attributes = {name: attribute for attribute, name in field_names(type(inputs)).items()}
    return inputs.model_copy(update={attributes.get(name, name): value for name, value in first.items()})
