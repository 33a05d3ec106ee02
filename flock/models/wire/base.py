"""What a protocol has to provide, and the parts that their readers share."""

from __future__ import annotations

import json
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from pydantic_core import from_json

from flock.messages import JsonSchema, OnText, Reply, Schema, ToolCall
from flock.models.adapting.adjustments import Body, Fix, Form
from flock.models.adapting.schemas import strict_schema
from flock.models.calling.failures import Failure, dropped, reported_failure
from flock.models.providers import Target

MISSHAPEN = (LookupError, TypeError, AttributeError, ValueError, OverflowError)
"""What reading raises when some other service has answered."""


class Pieces:
    """Text that arrives bit by bit. A character that is cut in two is passed on once it is whole."""

    __slots__ = ("_half", "_pieces", "ready")

    def __init__(self) -> None:
        self.ready: list[str] = []
        """The pieces that no listener has been given yet."""
        self._pieces: list[str] = []
        self._half = ""

    def add(self, piece: str) -> None:
        if not piece.isascii() or self._half:
            piece = self._half + piece
            self._half = ""
            if "\ud800" <= piece[-1:] <= "\udbff":
                piece, self._half = piece[:-1], piece[-1]
            piece = whole(piece)
        if piece:
            self._pieces.append(piece)
            self.ready.append(piece)

    def __str__(self) -> str:
        return "".join(self._pieces)


class Stream(ABC):
    """Joins a stream's events into the reply that the server would have sent whole."""

    has_ended = False
    """Set by the last event."""

    def __init__(self, on_text: OnText | None, on_reasoning: OnText) -> None:
        self._on_text = on_text
        self._on_reasoning = on_reasoning
        self.text = Pieces()
        self.reasoning = Pieces()

    def add(self, event: Any) -> None:
        try:
            if error := event.get("error"):
                raise reported_failure(error)
            self.merge(event)
        except MISSHAPEN:
            raise not_a_reply(event) from None
        # Listeners are called out here, so that their own errors are not taken for the server's.
        while self.reasoning.ready:
            self._on_reasoning(self.reasoning.ready.pop(0))
        while self.text.ready:
            piece = self.text.ready.pop(0)
            if self._on_text:
                self._on_text(piece)

    @abstractmethod
    def merge(self, event: Any) -> None:
        """Take in one event, and add what it shows to `text` and `reasoning`."""

    @abstractmethod
    def joined(self) -> Any:
        """The JSON of the whole reply, or None if the stream stopped before it was complete."""


@dataclass(frozen=True)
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
            reply.text = whole(reply.text)
        except MISSHAPEN:
            raise not_a_reply(value) from None
        return reply

    def read_stream(self, stream: Stream) -> Reply:
        try:
            joined = stream.joined()
        except MISSHAPEN:
            raise not_a_reply("a stream whose events do not fit together") from None
        if joined is None:
            raise dropped("the stream stopped midway")
        return self.read(joined)


def not_a_reply(value: Any) -> Failure:
    return Failure(f"the reply is not a model's; check api_base. It was: {value!r}", status=200)


def whole(text: str) -> str:
    """With the halves of surrogate pairs joined, and any lone one replaced."""
    return text if text.isascii() else text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def tool_calls(made: Iterable[tuple[Any, Any, Any]]) -> tuple[ToolCall, ...]:
    """Calls from (id, name, arguments), each with an id of its own."""
    calls: dict[str, ToolCall] = {}
    for given, name, arguments in made:
        call_id = str(given) if given and str(given) not in calls else f"call_{os.urandom(8).hex()}"
        calls[call_id] = ToolCall(call_id, whole(str(name)), whole(written(arguments)))
    return tuple(calls.values())


def function_calls(calls: Iterable[Any]) -> tuple[ToolCall, ...]:
    """The calls of a message in the shape of chat completions."""
    return tool_calls((call.get("id"), call["function"]["name"], call["function"].get("arguments")) for call in calls)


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


def pop_cap(body: Body) -> int | None:
    """Take out the limit on the reply's tokens, under either of its names."""
    older: int | None = body.pop("max_tokens", None)
    cap: int | None = body.pop("max_completion_tokens", older)
    return cap


def count(counts: Any, name: str) -> int:
    return int((counts or {}).get(name) or 0)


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
