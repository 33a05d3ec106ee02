"""OpenAI's chat completions, which most other providers and LiteLLM speak too."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from flock.common.values import without, without_empty
from flock.messages import Reply
from flock.models.adapting.adjustments import Body, Fix
from flock.models.adapting.content import text_of
from flock.models.calling.failures import reported_failure
from flock.models.providers import Target
from flock.models.wire.base import Stops, Stream, Wire, openai_usage, tool_calls
from flock.models.wire.deltas import StreamedCalls, join_field
from flock.models.wire.variants import VARIANTS

_OPAQUE_FIELD = re.compile(r"reasoning|think|thought|signature|encrypted|extra_content")
_PLAIN_CALL_FIELDS = ("id", "type", "function", "index", "custom")


def write(draft: Body, target: Target, fixes: frozenset[Fix]) -> Body:
    is_variant = target.provider in VARIANTS and not target.via_litellm
    return VARIANTS[target.provider](dict(draft)) if is_variant else draft


def parse(completion: Any) -> Reply:
    choice = completion["choices"][0]
    finish = choice.get("finish_reason")
    # A gateway calls any reason that it does not know `stop`, and keeps the provider's own aside.
    native = (choice.get("provider_specific_fields") or choice).get("native_finish_reason")
    if finish == "error" or native == "schema_enforcement_failed":
        raise reported_failure(choice.get("error") or native or "the provider failed")
    message = choice["message"]
    content = message.get("content")
    reply = Reply(
        text=text_of(content, ""),
        refusal=text_of(message.get("refusal"), "") or None,
        usage=openai_usage(completion),
        logprobs=(choice.get("logprobs") or {}).get("content") or (),
    )
    opaque: dict[str, Any] = {}
    if calls := message.get("tool_calls"):
        reply.tool_calls = tool_calls(
            (call.get("id"), call["function"]["name"], call["function"].get("arguments")) for call in calls
        )
        for call, made in zip(reply.tool_calls, calls, strict=True):
            if fields := without_empty(without(made, *_PLAIN_CALL_FIELDS)):
                opaque.setdefault("calls", {})[call.id] = fields
    fields = {key: value for key, value in message.items() if value and _OPAQUE_FIELD.search(key)}
    if "reasoning_details" in fields:  # The same again, without its signatures.
        fields.pop("reasoning", None)
    if thinking := _thinking_parts(content):
        fields["thinking_parts"] = thinking
    if fields:
        opaque["message"] = fields
    reply.extra = opaque
    return _STOPS.ended(reply, finish)


class ChatStream(Stream):
    def begin(self) -> None:
        self._choice: dict[str, Any] = {}
        self._fields: dict[str, list[Any]] = {}
        """The pieces of each other field of the message."""
        self._calls = StreamedCalls()
        self._logprobs: list[Any] = []
        self._metered: Body = {}

    def merge(self, event: Any) -> None:
        if usage := event.get("usage") or ("x_groq" in event and (event["x_groq"] or {}).get("usage")):
            self._metered = event | {"usage": usage}
        for choice in event.get("choices") or ():
            if choice.get("index"):
                continue
            if choice.get("finish_reason"):
                self._choice = choice
            if logprobs := choice.get("logprobs"):
                self._logprobs += logprobs.get("content") or ()
            if delta := choice.get("delta"):
                content = delta.get("content")
                if len(delta) > 1 or type(content) is not str:
                    self._merge_others(delta)
                    content = text_of(content, "")
                self.text.add(content)

    def joined(self) -> Any:
        if not (self.has_ended or self._choice):
            return None
        message = {key: join_field(key, pieces) for key, pieces in self._fields.items()}
        message["content"] = str(self.text)
        message["tool_calls"] = self._calls.joined()
        choice = self._choice | {"message": message, "logprobs": {"content": self._logprobs}}
        return self._metered | {"choices": [choice]}

    def _merge_others(self, delta: Mapping[str, Any]) -> None:
        for key, piece in delta.items():
            if piece and (key == "refusal" or _OPAQUE_FIELD.search(key)):
                self._fields.setdefault(key, []).append(piece)
        if thinking := _thinking_parts(delta.get("content")):
            self._fields.setdefault("thinking_parts", []).append(thinking)
        shown = (
            delta.get("reasoning_content")
            or delta.get("reasoning")
            or delta.get("thinking")
            or "".join(part.get("text") or part.get("summary") or "" for part in delta.get("reasoning_details") or ())
            or "".join(text_of(part["thinking"], "") for part in thinking)
        )
        if isinstance(shown, str):
            self.reasoning.add(shown)
        for piece in delta.get("tool_calls") or ():
            self._calls.add(piece)


def _thinking_parts(content: Any) -> list[Any]:
    """Mistral's reasoning, which comes among the content."""
    return [part for part in content if part["type"] == "thinking"] if isinstance(content, list) else []


_STOPS = Stops(
    whole="stop tool_calls function_call eos eos_token end end_turn stop_sequence tool_call tool_use complete",
    cut="length model_length max_tokens",
    refused="content_filter sensitive refusal",
)
WIRE = Wire("/chat/completions", write, parse, ChatStream)
