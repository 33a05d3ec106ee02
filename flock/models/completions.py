"""Reads chat completions in OpenAI's shape, whole or chunk by chunk, into a `Reply`."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from typing import Any

from flock.messages import OnText, Reply, ToolCall, Usage
from flock.models.failures import Failure, dropped, reported_failure

MAX_REPLY_BYTES = 64 * 2**20
"""Counted on the wire after decompression; a streamed token takes about 300 bytes."""

_MISSHAPEN = (LookupError, TypeError, AttributeError, ValueError, OverflowError)
# Reasoning that a provider wants back with the results of the tools it called.
_RETURNED_KEYS = ("thinking_blocks", "reasoning_content", "reasoning_details")


def read_completion(completion: Any) -> Reply:
    try:
        if error := completion.get("error"):
            raise reported_failure(error)
        choice = completion["choices"][0]
        message, finish = choice["message"], choice.get("finish_reason")
        if finish == "error":
            raise reported_failure(choice.get("error") or "the provider failed while answering")
        reply = Reply(
            text=_text(message.get("content")),
            refusal=_text(message.get("refusal")) or None,
            truncated=finish == "length",
            usage=_usage(completion.get("usage") or {}),
            logprobs=(choice.get("logprobs") or {}).get("content") or (),
        )
        if finish == "content_filter" and not reply.refusal:
            reply.refusal = reply.text or "The provider's content filter withheld the reply."
        if calls := message.get("tool_calls"):
            reply.tool_calls = tuple(map(_tool_call, calls))
            reply.extra = {key: message[key] for key in _RETURNED_KEYS if message.get(key)}
    except _MISSHAPEN:
        raise _not_a_completion(completion) from None
    return reply


class StreamedCompletion:
    """Joins chunks into the completion that the server would have sent whole."""

    def __init__(self, on_text: OnText | None) -> None:
        self._on_text = on_text
        self._texts: dict[str, list[str]] = {"content": [], "refusal": [], "reasoning_content": []}
        self._calls: list[dict[str, Any]] = []
        self._call_at: dict[int | None, dict[str, Any]] = {}
        self._details: list[Any] = []
        self._logprobs: list[Any] = []
        self._usage: Any = None
        self.finish_reason: str | None = None

    def add(self, chunk: Any) -> None:
        try:
            text = self._merge(chunk)
        except _MISSHAPEN:
            raise _not_a_completion(chunk) from None
        if text and self._on_text:
            self._on_text(text)

    def reply(self, *, ended: bool) -> Reply:
        """`ended` says that the stream's closing marker arrived."""
        if not (ended or self.finish_reason):
            raise dropped("the stream stopped midway")
        message: dict[str, Any] = {key: "".join(parts) for key, parts in self._texts.items()}
        message["reasoning_details"] = self._details
        message["tool_calls"] = [
            {"id": call["id"], "function": {"name": call["name"], "arguments": "".join(call["arguments"])}}
            for call in self._calls
        ]
        choice = {
            "message": message,
            "finish_reason": self.finish_reason,
            "logprobs": {"content": self._logprobs},
        }
        return read_completion({"choices": [choice], "usage": self._usage})

    def _merge(self, chunk: Any) -> str:
        if error := chunk.get("error"):
            raise reported_failure(error)
        self._usage = chunk.get("usage") or self._usage
        choice = next((choice for choice in chunk.get("choices") or () if not choice.get("index")), None)
        if choice is None:
            return ""
        self.finish_reason = choice.get("finish_reason") or self.finish_reason
        self._logprobs += (choice.get("logprobs") or {}).get("content") or ()
        delta = choice.get("delta") or {}
        self._details += delta.get("reasoning_details") or ()
        for key, parts in self._texts.items():
            if delta.get(key):
                parts.append(_text(delta[key]))
        for part in delta.get("tool_calls") or ():
            self._merge_call(part)
        return _text(delta.get("content"))

    def _merge_call(self, part: Mapping[str, Any]) -> None:
        function = part.get("function") or {}
        call = self._call_at.get(part.get("index"))
        # Some servers give every call the same index, or none; a new id with a name starts a new call.
        if call is None or (function.get("name") and call["name"] and (part.get("id") or call["id"]) != call["id"]):
            call = self._call_at[part.get("index")] = {"id": "", "name": "", "arguments": []}
            self._calls.append(call)
        call["id"] = call["id"] or part.get("id")
        call["name"] = call["name"] or function.get("name") or ""
        call["arguments"].append(_arguments(function))


def _text(content: Any) -> str:
    if isinstance(content, str):
        return content
    return "".join(part["text"] for part in content or () if part["type"] == "text")


def _tool_call(call: Mapping[str, Any]) -> ToolCall:
    function = call["function"]
    call_id = call.get("id") or f"call_{os.urandom(8).hex()}"
    return ToolCall(str(call_id), str(function["name"]), _arguments(function))


def _arguments(function: Mapping[str, Any]) -> str:
    arguments = function.get("arguments")
    return "" if arguments is None else arguments if isinstance(arguments, str) else json.dumps(arguments)


def _usage(usage: Mapping[str, Any]) -> Usage:
    cached = (usage.get("prompt_tokens_details") or {}).get("cached_tokens")
    return Usage(
        calls=1,
        input_tokens=int(usage.get("prompt_tokens") or 0),
        output_tokens=int(usage.get("completion_tokens") or 0),
        cached_tokens=int(cached or 0),
    )


def _not_a_completion(value: Any) -> Failure:
    return Failure(f"the reply is not a chat completion; check api_base. It was: {value!r}", status=200)
