"""OpenAI's Responses. Nothing is stored there, so the reasoning travels with each request, encrypted."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from flock.common.values import only, without_empty, without_none
from flock.messages import Message, Reply
from flock.models.adapting.adjustments import Body, Fix
from flock.models.adapting.content import Part, file_url
from flock.models.adapting.opaque import in_order
from flock.models.adapting.prompt_cache import BREAKPOINT
from flock.models.calling.failures import reported_failure
from flock.models.providers import Target
from flock.models.wire.base import Output, Stops, Stream, Wire, openai_usage, pop_cap

_FEWEST_OUTPUT_TOKENS = 16


def write(draft: Body, target: Target, fixes: frozenset[Fix]) -> Body:
    body = {"store": False, **draft}
    body["input"] = [item for message in body.pop("messages") for item in _items(message)]
    include = list(body.pop("include", ()))
    # A model that does not reason refuses to be asked for its reasoning.
    if not body["store"] and target.entry.get("supports_reasoning", not target.entry):
        include.append("reasoning.encrypted_content")
    if body.pop("logprobs", None):
        include.append("message.output_text.logprobs")
    if include:
        body["include"] = list(dict.fromkeys(include))
    if cap := pop_cap(body):
        body["max_output_tokens"] = max(cap, _FEWEST_OUTPUT_TOKENS)
    if effort := body.pop("reasoning_effort", None):
        reasoning = dict(effort) if isinstance(effort, Mapping) else {"effort": effort}
        if body.get("stream") and effort != "none" and Fix.NO_SUMMARY not in fixes:
            reasoning.setdefault("summary", "auto")
        body["reasoning"] = reasoning | body.get("reasoning", {})
    if wanted := body.pop("response_format", None):
        body["text"] = {**body.get("text", {}), "format": {"type": wanted["type"], **wanted.get("json_schema", {})}}
    if verbosity := body.pop("verbosity", None):
        body["text"] = {**body.get("text", {}), "verbosity": verbosity}
    if "tools" in body:  # Here a tool is strict unless it says otherwise.
        body["tools"] = [{"type": "function", **tool["function"], "strict": False} for tool in body["tools"]]
    if isinstance(choice := body.get("tool_choice"), Mapping) and "function" in choice:
        body["tool_choice"] = {"type": "function", "name": choice["function"]["name"]}
    return body


def _items(message: Message) -> list[Body]:
    role = message["role"]
    if role == "assistant":
        return list(map(_with_parts, in_order(message, _said, _function_call)))
    content = message.get("content") or ""
    content = content if isinstance(content, str) else [_part(part) for part in content]
    if role == "tool":
        return [{"type": "function_call_output", "call_id": message["tool_call_id"], "output": content}]
    return [{"role": role, "content": content}]


def _said(text: str) -> Body:
    return {"role": "assistant", "content": text}


def _function_call(call: Any) -> Body:
    return {"type": "function_call", "call_id": call["id"], **only(call["function"], ("name", "arguments"))}


def _with_parts(item: Body) -> Body:
    """A message that has an id must be spelt out as it came."""
    if "id" not in item or "type" in item:
        return item
    parts = [{"type": "output_text", "text": item["content"], "annotations": []}]
    return item | {"type": "message", "status": "completed", "content": parts}


def _part(part: Part) -> Part:
    match part["type"]:
        case "text":
            return {"type": "input_text", "text": part["text"], **only(part, [BREAKPOINT])}
        case "image_url":
            detail = part["image_url"].get("detail") if isinstance(part["image_url"], Mapping) else None
            return {"type": "input_image", "image_url": file_url(part), "detail": detail or "auto"}
        case "file":
            return {"type": "input_file", **part["file"]}
    return part


def parse(response: Any) -> Reply:
    # An id ties an item to the reasoning before it, so ids go back only if all the reasoning can.
    reasoning = [item for item in response["output"] if item["type"] == "reasoning"]
    returns = reasoning and (response.get("store") or all(item.get("encrypted_content") for item in reasoning))
    output = Output()
    parts: list[Part] = []
    for item in response["output"]:
        fields = without_empty(only(item, ("id", "phase") if returns else ("phase",)))
        if item["type"] == "message":
            text = "".join(part["text"] for part in item["content"] if part["type"] == "output_text")
            if item.get("phase") == "commentary":
                output.aside(_said(text) | fields)
            else:
                output.answer(text, **fields)
                parts += item["content"]
        elif item["type"] == "function_call":
            output.call(item.get("call_id"), item["name"], item.get("arguments"), **fields)
        elif returns:
            output.aside(without_none(item))
    reply = output.reply("responses", openai_usage(response))
    reply.refusal = "".join(part.get("refusal") or "" for part in parts) or None
    reply.logprobs = [entry for part in parts for entry in part.get("logprobs") or ()] or ()
    return _STOPS.ended(reply, (response.get("incomplete_details") or {}).get("reason") or response.get("status"))


class ResponseStream(Stream):
    def begin(self) -> None:
        self._items: list[Any] = []
        self._response: Any = None
        self._is_commentary = False

    def merge(self, event: Any) -> None:
        match event.get("type") or "error":
            case "response.output_text.delta":
                (self.reasoning if self._is_commentary else self.text).add(event["delta"])
            case "response.output_item.added":
                self._is_commentary = event["item"].get("phase") == "commentary"
            case "response.reasoning_summary_text.delta" | "response.reasoning_text.delta":
                self.reasoning.add(event["delta"])
            case "response.reasoning_summary_part.added" if event.get("summary_index"):
                self.reasoning.add("\n\n")
            case "response.output_item.done":
                self._items.append(event["item"])
            case "response.completed" | "response.incomplete" | "response.failed":
                self._response = event["response"]
                self.has_ended = True
            case "error":
                raise reported_failure({"message": event["message"], "code": event.get("code")})

    def joined(self) -> Any:
        return self._response and self._response | {"output": self._response.get("output") or self._items}


_STOPS = Stops(
    whole="completed complete",
    cut="incomplete max_output_tokens max_tokens max_messages reasoning_deadline_exceeded",
    refused="content_filter",
)
_LACKS = frozenset(("seed", "stop", "presence_penalty", "frequency_penalty", "logit_bias", "n", "stream_options"))
WIRE = Wire("/responses", write, parse, ResponseStream, _LACKS)
