"""The parts of a reply that only its provider can read, such as signed reasoning, and their way back to it."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from flock.common.values import only, without_empty
from flock.messages import Message
from flock.models.adapting.content import Part, text_of
from flock.models.providers import Target

OPAQUE = "flock_opaque"
"""The key in `Reply.extra`, and so in an assistant's message. Beside the `provider`, `host` and `model`, it holds:

- `message`: fields of a chat completion's message;
- `calls`: fields of its tool calls, by their ids;
- `messages`, `responses` or `gemini`: the reply's outline in that protocol.
"""
UNTAGGED = ("thinking_blocks", "reasoning_content", "reasoning_details")
"""Fields that a stored message may hold directly, with no word of their origin."""
UNSIGNED = "skip_thought_signature_validator"
"""The signature that Gemini documents for calls that another model made."""

Outline = list[dict[str, Any]]
"""A reply's items in order: `{"opaque": item}`, `{"text": length}` or `{"call": True}`, with any other `fields`.

The text and the calls themselves stay in the message, so that a change to them takes effect.
"""


def tagged(fields: Mapping[str, Any], target: Target) -> dict[str, Any]:
    return {OPAQUE: {"provider": target.provider, "host": target.host, "model": target.model, **fields}}


def returning_to(target: Target, message: Message) -> Mapping[str, Any]:
    """The message's opaque fields if this provider made them, or else nothing."""
    if held := message.get(OPAQUE):
        # One prefix, such as `openai/`, names many servers. The same model at another address is a replica.
        is_same = held.get("host") == target.host or held.get("model") == target.model
        return held if is_same and held.get("provider") == target.provider else {}
    if blocks := message.get("thinking_blocks"):
        takes_blocks = target.wire == "messages" or target.via_litellm
        if takes_blocks and target.is_claude:
            return {"message": {"thinking_blocks": blocks}, "messages": [{"opaque": block} for block in blocks]}
        if target.provider != "openai" or target.is_official:  # Else it may be a gateway to Claude.
            return {}
    if target.is_openai or target.provider in ("groq", "cerebras", "mistral"):
        return {}
    return {"message": without_empty(only(message, UNTAGGED))}


def in_order(message: Message, write_text: Callable[[str], Part], write_call: Callable[[Any], Part]) -> list[Part]:
    """An assistant's message as a protocol's items, with the opaque ones back in their places."""
    outline: Outline = [*message.get(OPAQUE, ()), {"text": 0}]  # The last is for text that has no place in it.
    text = text_of(message.get("content"))
    calls = list(message.get("tool_calls", ()))
    texts_left = sum("text" in entry for entry in outline)
    items = []
    for entry in outline:
        fields = entry.get("fields", {})
        if "opaque" in entry:
            items.append(entry["opaque"])
        elif "text" in entry:
            texts_left -= 1
            piece = text[: entry["text"]] if texts_left > 1 else text
            text = text.removeprefix(piece)
            if piece:
                items.append(write_text(piece) | fields)
        elif calls:
            items.append(write_call(calls.pop(0)) | fields)
    return [*items, *map(write_call, calls)]
