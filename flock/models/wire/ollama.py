"""Ollama's own chat protocol. Its copy of OpenAI's has no way to set the size of the context."""

from __future__ import annotations

from typing import Any

from flock.messages import Message, OnText, Reply
from flock.models.adapting.adjustments import Body, Fix
from flock.models.adapting.content import attachments_of, image_url, split_data_url, text_of
from flock.models.adapting.reasoning import EFFORTS, nearest_effort
from flock.models.calling.failures import Failure
from flock.models.catalog.prices import Metered
from flock.models.providers import Target
from flock.models.wire.base import Stream, Wire, as_object, count, function_calls, pop_cap

_OUTSIDE_OPTIONS = {
    *("model", "tools", "stream", "format", "think", "keep_alive", "logprobs", "top_logprobs", "truncate", "shift"),
    *("extra_body", "extra_headers"),
}


def write(draft: Body, target: Target, fixes: frozenset[Fix]) -> Body:
    options = {"num_ctx": target.context_tokens, **draft}
    options.pop("stream_options", None)
    options |= options.pop("options", {})
    # Left to itself it would cut a long prompt short without a word.
    body: Body = {"stream": False, "truncate": False, "messages": _messages(options.pop("messages"))}
    if wanted := options.pop("response_format", None):
        body["format"] = wanted["json_schema"]["schema"] if "json_schema" in wanted else "json"
    if effort := options.pop("reasoning_effort", None):
        has_levels = "gpt-oss" in target.model and effort in EFFORTS
        body["think"] = nearest_effort(effort, ("low", "medium", "high")) if has_levels else effort != "none"
    if cap := pop_cap(options):
        options["num_predict"] = cap
    if isinstance(options.get("stop"), str):
        options["stop"] = [options["stop"]]
    body |= {name: options.pop(name) for name in _OUTSIDE_OPTIONS & options.keys()}
    return body | {"options": options}


def _messages(messages: list[Message]) -> list[Message]:
    written = []
    names = {}
    for message in messages:
        role = message["role"]
        content = message.get("content")
        sent: Message = {"role": "system" if role == "developer" else role, "content": text_of(content)}
        if attachments := attachments_of(content):
            inline = [split_data_url(image_url(part)) if part["type"] == "image_url" else None for part in attachments]
            if not all(inline):
                raise Failure("Ollama takes images as data, and no PDF or web address")
            sent["images"] = [image[1] for image in inline if image]
        if "thinking" in message:
            sent["thinking"] = message["thinking"]
        for call in message.get("tool_calls", ()):
            names[call["id"]] = call["function"]["name"]
            function = {"name": names[call["id"]], "arguments": as_object(call["function"]["arguments"]) or {}}
            sent.setdefault("tool_calls", []).append({"id": call["id"], "function": function})
        if role == "tool":
            sent |= {"tool_name": names[message["tool_call_id"]], "tool_call_id": message["tool_call_id"]}
        written.append(sent)
    return written


def parse(response: Any) -> Reply:
    message = response["message"]
    return Reply(
        message.get("content") or "",
        function_calls(message.get("tool_calls") or ()),
        truncated=response.get("done_reason") == "length",
        usage=Metered(1, count(response, "prompt_eval_count"), count(response, "eval_count")),
        logprobs=response.get("logprobs") or (),
        extra={"message": {"thinking": message["thinking"]}} if message.get("thinking") else {},
    )


class OllamaStream(Stream):
    def __init__(self, on_text: OnText | None, on_reasoning: OnText) -> None:
        super().__init__(on_text, on_reasoning)
        self._calls: list[Any] = []
        self._logprobs: list[Any] = []
        self._last: Any = None

    def merge(self, event: Any) -> None:
        message = event.get("message") or {}
        self.reasoning.add(message.get("thinking") or "")
        self.text.add(message.get("content") or "")
        self._calls += message.get("tool_calls") or ()
        self._logprobs += event.get("logprobs") or ()
        if event["done"]:
            self._last = event
            self.has_ended = True

    def joined(self) -> Any:
        message = {"content": str(self.text), "thinking": str(self.reasoning), "tool_calls": self._calls}
        return self._last and self._last | {"message": message, "logprobs": self._logprobs}


WIRE = Wire("/api/chat", write, parse, OllamaStream, frozenset(("tool_choice", "parallel_tool_calls", "logit_bias")))
