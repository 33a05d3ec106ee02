"""A message's content, which is text, a list of parts or nothing."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from flock.messages import Message, Reply

Part = dict[str, Any]


def parts_of(content: Any) -> list[Part]:
    if isinstance(content, str):
        return [{"type": "text", "text": content}] if content else []
    return list(content or ())


def worded_parts(content: Any) -> list[Part]:
    """Without blank text, which Claude and Gemini refuse."""
    return [part for part in parts_of(content) if part["type"] != "text" or part["text"].strip()]


def text_of(content: Any, separator: str = "\n") -> str:
    if isinstance(content, str):
        return content
    return separator.join(part["text"] for part in content or () if part["type"] == "text")


def attachments_of(content: Any) -> list[Part]:
    return [part for part in parts_of(content) if part["type"] != "text"]


def extended(message: Message, more: Any) -> Message:
    """A copy of the message with more content at its end."""
    content = message.get("content") or ""
    if isinstance(content, str) and isinstance(more, str):
        return {**message, "content": f"{content}\n\n{more}" if content else more}
    return {**message, "content": parts_of(content) + parts_of(more)}


def with_note(messages: Sequence[Message], note: str) -> list[Message]:
    """The conversation with the user saying this last. Many chat templates insist that the roles alternate."""
    if messages and messages[-1].get("role") == "user":
        return [*messages[:-1], extended(messages[-1], note)]
    return [*messages, {"role": "user", "content": note}]


def with_instruction(messages: Sequence[Message], instruction: str) -> list[Message]:
    """Many chat templates allow one system message only, so an existing one is extended."""
    if messages and messages[0].get("role") in ("system", "developer"):
        return [extended(messages[0], instruction), *messages[1:]]
    return [{"role": "system", "content": instruction}, *messages]


def with_results(messages: Sequence[Message], reply: Reply, result: str) -> list[Message]:
    """The conversation after a reply that called tools, each of which gave this result."""
    calls = [
        {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}
        for call in reply.tool_calls
    ]
    turn = {"role": "assistant", "content": reply.text or None, "tool_calls": calls, **reply.extra}
    results = ({"role": "tool", "tool_call_id": call.id, "content": result} for call in reply.tool_calls)
    return [*messages, turn, *results]


def file_url(part: Part) -> str:
    """Where an image or a PDF is: in a `data:` URL, or at an address."""
    file = part.get(part["type"], "")
    return str(file if isinstance(file, str) else file.get("url") or file.get("file_data") or file.get("file_id", ""))


def split_data_url(url: str) -> tuple[str, str] | None:
    """The media type and the base64 text of a `data:` URL; None for any other."""
    if not url.startswith("data:"):
        return None
    head, _, data = url.partition(",")
    return head.removeprefix("data:").partition(";")[0], data
