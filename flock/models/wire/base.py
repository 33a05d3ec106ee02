"""What a protocol has to provide, and the parts that their readers share."""

from __future__ import annotations

import json
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

from pydantic_core import from_json

from flock.messages import JsonSchema, Message, OnText, Reply, Schema, ToolCall, Usage
from flock.models.adapting.adjustments import Body, Fix, Form
from flock.models.adapting.content import Part
from flock.models.adapting.opaque import Outline
from flock.models.adapting.schemas import strict_schema
from flock.models.calling.failures import Failure, described, dropped, reported_failure
from flock.models.catalog.prices import Metered
from flock.models.providers import Target, WireName
from flock.models.wire.pieces import AnswerPieces, Pieces, answer_in, whole

MISSHAPEN = (LookupError, TypeError, AttributeError, ValueError, OverflowError)
"""What reading raises when some other service has answered."""


class Stops(NamedTuple):
    """The reasons to stop that a protocol's reader accepts: each kind's, in lower case, with spaces between."""

    whole: str
    cut: str
    refused: str

    def ended(self, reply: Reply, reason: str | None, detail: str | None = None) -> Reply:
        """The reply, marked with how it ended. After any other reason, none of its words or calls can be trusted."""
        word = (reason or "").lower()
        if word in self.cut.split():
            reply.truncated = True
        elif word in self.refused.split():
            reply.refusal = reply.refusal or detail or reply.text or f"The provider withheld the reply ({reason})."
        elif word and word not in self.whole.split():
            message = f"the reply stopped with {reason}: {detail or 'no explanation given'}"
            failure = described(message, 200, message)
            failure.transient = True
            failure.wasted = (reply.usage,)
            raise failure
        return reply


class Output:
    """Sorts a reply's items into its answer, its calls, and the rest, which only goes back to the model."""

    def __init__(self) -> None:
        self._text = ""
        self._calls: list[Any] = []
        self._outline: Outline = []

    def answer(self, text: str, **fields: Any) -> None:
        self._text += text
        self._outline.append({"text": len(text), "fields": fields})

    def call(self, *id_name_and_arguments: Any, **fields: Any) -> None:
        self._calls.append(id_name_and_arguments)
        self._outline.append({"call": True, "fields": fields})

    def aside(self, item: Any) -> None:
        """Reasoning or commentary."""
        self._outline.append({"opaque": item})

    def reply(self, wire: WireName, usage: Usage) -> Reply:
        is_needed = any(entry.get("fields", True) for entry in self._outline)
        return Reply(self._text, tool_calls(self._calls), usage=usage, extra={wire: self._outline} if is_needed else {})


class Stream(ABC):
    """Joins a stream's events into the reply that the server would have sent whole."""

    has_ended = False
    """Set by the last event."""

    def __init__(self, on_text: OnText | None, on_reasoning: OnText) -> None:
        self._on_text = on_text
        self._on_reasoning = on_reasoning
        self.reasoning = Pieces()
        self.text = AnswerPieces(self.reasoning)
        self.begin()

    def add(self, event: Any) -> None:
        try:
            if error := event.get("error"):
                raise reported_failure(error)
            self.merge(event)
        except MISSHAPEN:
            raise not_a_reply(event) from None
        self.tell()  # Out here, so that a listener's own errors are not taken for the server's.

    def tell(self) -> None:
        while self.reasoning.ready:
            self._on_reasoning(self.reasoning.ready.pop(0))
        while self.text.ready:
            piece = self.text.ready.pop(0)
            if self._on_text:
                self._on_text(piece)

    @abstractmethod
    def begin(self) -> None:
        """Set up what `merge` gathers."""

    @abstractmethod
    def merge(self, event: Any) -> None:
        """Take in one event, and add what it shows to `text` and `reasoning`."""

    @abstractmethod
    def joined(self) -> Any:
        """The JSON of the whole reply, or None if the stream stopped before it was complete."""


@dataclass(frozen=True, eq=False)
class Wire:
    """One protocol."""

    path: str
    write: Callable[[Body, Target, frozenset[Fix]], Body]
    """Translates a chat-completions request, which it leaves as it is."""
    parse: Callable[[Any], Reply]
    stream: type[Stream]
    lacks: frozenset[str] = frozenset()
    """The settings that it has no word for."""
    strict: Callable[[Schema], JsonSchema | None] = strict_schema
    looser_form: Form = Form.SCHEMA
    """The best that it offers short of a strict schema."""

    def read(self, value: Any) -> Reply:
        try:
            if error := value.get("error"):
                raise reported_failure(error)
            reply = self.parse(value)
            reply.text = answer_in(reply.text)
        except MISSHAPEN:
            raise not_a_reply(value) from None
        return reply

    def read_stream(self, stream: Stream) -> Reply:
        stream.text.release()
        try:
            joined = stream.joined()
        except MISSHAPEN:
            raise not_a_reply("a stream whose events do not fit together") from None
        if joined is None:
            raise dropped("the stream stopped midway")
        stream.tell()
        return self.read(joined)


def not_a_reply(value: Any) -> Failure:
    return Failure(f"the reply is not a model's; check api_base. It was: {value!r}", status=200)


def turns_of(messages: Iterable[Message], write: Callable[[Message], list[Part]]) -> tuple[list[Part], list[Message]]:
    """The system prompt, and turns that alternate and start with the user's. `write` gives one message's parts."""
    system: list[Part] = []
    turns: list[Message] = []
    for message in messages:
        role = "user" if message["role"] == "tool" else message["role"]
        parts = write(message)
        if role in ("system", "developer"):
            system += parts
        elif turns and turns[-1]["role"] == role:
            turns[-1]["content"] += parts
        elif parts:
            turns.append({"role": role, "content": parts})
    if not turns or turns[0]["role"] != "user":
        turns.insert(0, {"role": "user", "content": write({"role": "user", "content": "Go ahead."})})
    return system, turns


def tool_calls(made: Iterable[tuple[Any, Any, Any]]) -> tuple[ToolCall, ...]:
    """Calls from (id, name, arguments), each with an id of its own."""
    calls: dict[str, ToolCall] = {}
    for given, name, arguments in made:
        call_id = str(given) if given and str(given) not in calls else f"call_{os.urandom(8).hex()}"
        calls[call_id] = ToolCall(call_id, whole(str(name)), whole(written(arguments)))
    return tuple(calls.values())


def written(arguments: Any) -> str:
    if arguments is None or isinstance(arguments, str):
        return arguments or ""
    return json.dumps(arguments, ensure_ascii=False)


def as_object(arguments: Any) -> dict[str, Any] | None:
    """Written arguments as the object that they spell, if they do."""
    try:
        parsed = from_json(arguments) if isinstance(arguments, str) else arguments
    except (ValueError, TypeError):
        return None
    return parsed if isinstance(parsed, dict) else None


def names_of_calls(messages: Iterable[Message]) -> dict[str, str]:
    """By their ids, for protocols in which a result names its function."""
    return {call["id"]: call["function"]["name"] for message in messages for call in message.get("tool_calls", ())}


def as_function(call: Any, arguments_as: str) -> Body:
    """A message's call, for protocols that take its arguments as an object."""
    function = call["function"]
    return {"id": call["id"], "name": function["name"], arguments_as: as_object(function["arguments"]) or {}}


def declared(tools: Iterable[Any], schema_as: str) -> list[Body]:
    """The tools, for protocols that do not wrap them and have their own name for the schema."""
    functions = (dict(tool["function"]) for tool in tools)
    return [{schema_as: function.pop("parameters"), **function} for function in functions]


def pop_cap(body: Body) -> int | None:
    """Take out the limit on the reply's tokens, under either of its names."""
    older: int | None = body.pop("max_tokens", None)
    cap: int | None = body.pop("max_completion_tokens", older)
    return cap


def count(counts: Any, *names: str) -> int:
    """The number under the first of these names that has one."""
    for name in names if counts else ():
        if number := counts.get(name):
            return int(number)
    return 0


def openai_usage(reply: Any) -> Metered:
    """In the words of chat completions or of Responses, or in any that their imitators use."""
    usage = reply.get("usage") or {}
    counts = usage | (usage.get("prompt_tokens_details") or usage.get("input_tokens_details") or {})
    read = int(usage.get("prompt_tokens") or usage.get("input_tokens") or 0)
    written = int(usage.get("completion_tokens") or usage.get("output_tokens") or 0)
    if read:  # Google and xAI count reasoning only in the total.
        written = max(written, int(usage.get("total_tokens") or 0) - read)
    periods = counts.get("cache_creation_token_details") or counts.get("cache_write_tokens_details")
    kinds_of_output = usage.get("completion_tokens_details") or usage.get("output_tokens_details")
    return Metered(
        1,
        read,
        written,
        stated_cost(usage),
        count(counts, "cached_tokens", "prompt_cache_hit_tokens", "num_cached_tokens"),
        count(counts, "cache_write_tokens", "cache_creation_input_tokens"),
        count(periods, "ephemeral_1h_input_tokens", "ttl_12h_tokens") if periods else 0,
        reply.get("service_tier"),
        reasoning_tokens=count(kinds_of_output, "reasoning_tokens") if kinds_of_output else 0,
    )


def stated_cost(usage: Any) -> float | None:
    """The dollars that OpenRouter, xAI or Perplexity say they charged."""
    cost = usage.get("cost")
    if isinstance(cost, dict):
        cost = cost.get("total_cost")
    elif cost is None and usage.get("cost_in_usd_ticks") is not None:
        cost = usage["cost_in_usd_ticks"] / 1e10
    if not isinstance(cost, int | float) or not 0 <= cost < 1e6:
        return None
    # With the user's own key upstream, `cost` is only the gateway's fee.
    upstream = (usage.get("cost_details") or {}).get("upstream_inference_cost") if usage.get("is_byok") else 0
    return float(cost + (upstream or 0))
