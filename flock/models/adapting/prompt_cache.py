"""Marks the prefixes that Claude should cache. Other models cache theirs unasked."""

from __future__ import annotations

from typing import Any

from flock.common.values import without
from flock.messages import Message
from flock.models.adapting.content import parts_of
from flock.models.providers import Target

FIVE_MINUTES = {"type": "ephemeral"}


def needs_marks(target: Target) -> bool:
    if target.wire == "messages":
        return True
    # Bedrock refuses marks for a model that has no cache.
    is_listed = target.via_litellm and bool(target.entry.get("supports_prompt_caching"))
    return target.is_claude and target.provider != "openai" and (is_listed or target.provider == "openrouter")


def marked(messages: list[Message], mark: Any, will_go_on: bool) -> list[Message]:
    """With a `cache_control` on up to three messages, unless the caller has set some.

    Writing costs a quarter more than not caching, so only what is likely to be sent again is marked: the
    instructions, the earlier turns, and the newest message if the model may answer it with a call.
    """
    if not messages or any(map(_is_marked, messages)):
        return messages
    first_turn = next((at for at, m in enumerate(messages) if m.get("role") not in ("system", "developer")), 0)
    answer = next((at for at in reversed(range(len(messages))) if messages[at].get("role") == "assistant"), -1)
    # The server looks back only twenty blocks for an entry, so the end of the last request is marked again.
    places = {first_turn - 1, answer - 1, len(messages) - 1} if will_go_on else {first_turn - 1, answer}
    return [{**message, "cache_control": mark} if at in places else message for at, message in enumerate(messages)]


def mark_on_last_part(message: Message) -> Message:
    """A marked message as chat-completion gateways take it."""
    unmarked = without(message, "cache_control")
    if parts := parts_of(message.get("content")):
        unmarked["content"] = [*parts[:-1], {**parts[-1], "cache_control": message["cache_control"]}]
    return unmarked


def _is_marked(message: Message) -> bool:
    content = message.get("content")
    return "cache_control" in message or (isinstance(content, list) and any("cache_control" in p for p in content))
