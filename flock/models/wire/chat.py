"""OpenAI's chat completions, which most other providers and LiteLLM speak too."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from flock.common.values import without, without_empty
from flock.messages import OnText, Reply
from flock.models.adapting.adjustments import Body, Fix
from flock.models.adapting.content import text_of
from flock.models.adapting.prompt_cache import mark_on_last_part, needs_marks
from flock.models.calling.failures import reported_failure
from flock.models.catalog.prices import Metered
from flock.models.providers import Target
from flock.models.wire.base import Stream, Wire, count, function_calls, stated_cost
from flock.models.wire.deltas import StreamedCalls, join_field
from flock.models.wire.variants import VARIANTS

_OPAQUE_FIELD = re.compile(r"reasoning|think|thought|signature|encrypted|extra_content")
_PLAIN_CALL_FIELDS = ("id", "type", "function", "index", "custom")


def write(draft: Body, target: Target, fixes: frozenset[Fix]) -> Body:
    if target.via_litellm:
        return draft
    if target.provider == "openrouter" and needs_marks(target):
        draft = draft | {"messages": [mark_on_last_part(m) if "cache_control" in m else m for m in draft["messages"]]}
    return VARIANTS[target.provider](dict(draft)) if target.provider in VARIANTS else draft


def parse(completion: Any) -> Reply:
    choice = completion["choices"][0]
    finish = choice.get("finish_reason")
    if finish in ("error", "insufficient_system_resource"):
        raise reported_failure(choice.get("error") or choice.get("native_finish_reason") or "the provider failed")
    message = choice["message"]
    content = message.get("content")
    reply = Reply(
        text=text_of(content, ""),
        refusal=text_of(message.get("refusal"), "") or None,
        truncated=finish in ("length", "model_length"),
        usage=_usage(completion.get("usage") or {}),
        logprobs=(choice.get("logprobs") or {}).get("content") or (),
    )
    if finish == "content_filter" and not reply.refusal:
        reply.refusal = reply.text or "The provider's content filter withheld the reply."
    opaque: dict[str, Any] = {}
    if calls := message.get("tool_calls"):
        reply.tool_calls = function_calls(calls)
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
    return reply


class ChatStream(Stream):
    def __init__(self, on_text: OnText | None, on_reasoning: OnText) -> None:
        super().__init__(on_text, on_reasoning)
        self._choice: dict[str, Any] = {}
        self._fields: dict[str, list[Any]] = {}
        """The pieces of each other field of the message."""
        self._calls = StreamedCalls()
        self._logprobs: list[Any] = []
        self._usage: Any = None

    def merge(self, event: Any) -> None:
        if usage := event.get("usage") or ("x_groq" in event and (event["x_groq"] or {}).get("usage")):
            self._usage = usage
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
        return {"choices": [choice], "usage": self._usage}

    def _merge_others(self, delta: Mapping[str, Any]) -> None:
        for key, piece in delta.items():
            if piece and (key == "refusal" or _OPAQUE_FIELD.search(key)):
                self._fields.setdefault(key, []).append(piece)
        if thinking := _thinking_parts(delta.get("content")):
            self._fields.setdefault("thinking_parts", []).append(thinking)
        shown = (
            delta.get("reasoning_content")
            or delta.get("reasoning")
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


def _usage(usage: Mapping[str, Any]) -> Metered:
    read = count(usage, "prompt_tokens")
    details = usage.get("prompt_tokens_details") or {}
    cached = details.get("cached_tokens") or usage.get("prompt_cache_hit_tokens") or usage.get("cached_tokens")
    written = int(details.get("cache_write_tokens") or usage.get("cache_creation_input_tokens") or 0)
    return Metered(
        1,
        read,
        # Google and xAI count reasoning only in the total.
        max(count(usage, "completion_tokens"), count(usage, "total_tokens") - read if read else 0),
        stated_cost(usage),
        int(cached or usage.get("num_cached_tokens") or 0),
        written,
        written and count(details.get("cache_creation_token_details"), "ephemeral_1h_input_tokens"),
    )


WIRE = Wire("/chat/completions", write, parse, ChatStream)
