"""Steps, effects and endings as the JSON bodies of the journal's records."""

from __future__ import annotations

import dataclasses
import hashlib
from collections.abc import Iterable, Mapping, Sequence
from operator import attrgetter
from typing import Any

from flock.handoff import HandOffRequest
from flock.journal.codec import Decoder, Encoder, digest
from flock.messages import DIGEST_ONLY, Message, Reply, Request, ToolCall, Usage
from flock.results import Change, Effect, Question, Reuse, Step

Body = dict[str, Any]

_PLAIN_HAND_OFF = {field.name: getattr(HandOffRequest(), field.name) for field in dataclasses.fields(HandOffRequest)}
# The first two are already in the step's outputs and delta.
for _name in ("result_updates", "override_context", "outcome"):
    del _PLAIN_HAND_OFF[_name]
_details = attrgetter(*_PLAIN_HAND_OFF.keys() - {"next_agent"})
_NO_DETAILS = _details(HandOffRequest())


def write_step(step: Step, encoder: Encoder, given: Mapping[str, Any]) -> Body:
    """Most inputs follow from the steps before, so only their names are kept; `given` are the others."""
    body: Body = {
        "agent": step.agent,
        "in": list(step.inputs),
        "out": encoder.fields(step.outputs),
        "to": write_hand_off(step.hand_off, encoder),
        "at": round(step.started * 1e3) / 1e3,
        "s": round(step.seconds * 1e4) / 1e4,  # Rounding to places goes through text, and is slow.
    }
    if given:
        body["given"] = encoder.shown(given)
    if step.hand_off.result_updates:
        body["updated"] = list(step.hand_off.result_updates)
    if step.delta:
        body["delta"] = write_delta(step.delta, encoder)
    if step.cache:
        body["cache"] = [dataclasses.astuple(entry) for entry in step.cache]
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
    )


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


def request_digest(effect: Effect) -> str:
    """The model's name is left out, so that a run can be resumed on another."""
    if not isinstance(request := effect.request, Request):
        return digest([effect.name, Encoder(None).shown(request)])
    tools = [[tool.name, tool.json] for tool in request.tools]
    return digest([list(request.messages), request.schema and request.schema.json, tools], "messages")


def write_effect(effect: Effect, encoder: Encoder) -> Body:
    body = {
        "name": effect.name,
        "digest": request_digest(effect),
        "at": round(effect.started, 3),
        "s": round(effect.seconds, 4),
    }
    if effect.kind != "model":
        result = encoder.fields(effect.result) if effect.kind == "answer" else encoder.field("result", effect.result)
        return body | {
            "request": encoder.shown(effect.request),
            "result": result,
            "delta": write_delta(effect.delta, encoder),
        }
    reply: Reply = effect.result
    said = {
        "text": reply.text,
        "tool_calls": [[call.id, call.name, call.arguments] for call in reply.tool_calls],
        "refusal": reply.refusal,
        "truncated": reply.truncated,
        "model": reply.model,
        "logprobs": list(reply.logprobs),
        "extra": dict(reply.extra),
    }
    usage = reply.usage
    return body | {
        "messages": encoder.chained("messages", [without_files(message) for message in effect.request.messages]),
        "reply": encoder.fields({name: value for name, value in said.items() if value}),
        "usage": [usage.calls, usage.input_tokens, usage.output_tokens, usage.cost, usage.cached_tokens],
    }


def read_effect(kind: Any, address: str, body: Body, decoder: Decoder) -> Effect:
    effect = Effect(address, kind, body["name"], None, started=body["at"], seconds=body["s"], replayed=True)
    if kind == "model":
        said = decoder.fields(body["reply"])
        said["tool_calls"] = tuple(ToolCall(*call) for call in said.get("tool_calls", ()))
        effect.request = Request(decoder.field("messages", body["messages"]))
        effect.result = Reply(**said, usage=Usage(*body["usage"]))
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
