"""OpenAI's Responses. Nothing is stored there, so the reasoning travels with each request, encrypted."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from flock.common.values import only, without_empty, without_none
from flock.messages import Message, OnText, Reply
from flock.models.adapting.adjustments import Body, Fix
from flock.models.adapting.content import Part, image_url
from flock.models.adapting.opaque import Outline, in_order
from flock.models.calling.failures import reported_failure
from flock.models.catalog.prices import Metered
from flock.models.providers import Target
from flock.models.wire.base import Stream, Wire, count, pop_cap, stated_cost, tool_calls

_FEWEST_OUTPUT_TOKENS = 16


def write(draft: Body, target: Target, fixes: frozenset[Fix]) -> Body:
    body = {"store": False, **draft}
    body.pop("stream_options", None)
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


def _items(message: Message) -> Iterator[Body]:
    role = message["role"]
    content = message.get("content") or ""
    if role != "assistant":
        content = content if isinstance(content, str) else [_part(part) for part in content]
        if role == "tool":
            yield {"type": "function_call_output", "call_id": message["tool_call_id"], "output": content}
        else:
            yield {"role": role, "content": content}
        return
    for kind, item, fields in in_order(message):
        if kind == "opaque":
            yield item
        elif kind == "call":
            name = item["function"]["name"]
            arguments = item["function"]["arguments"]
            yield {"type": "function_call", "call_id": item["id"], "name": name, "arguments": arguments, **fields}
        elif "id" in fields:
            parts = [{"type": "output_text", "text": item, "annotations": []}]
            yield {"type": "message", "role": role, "status": "completed", "content": parts, **fields}
        else:
            yield {"role": role, "content": item, **fields}


def _part(part: Part) -> Part:
    match part["type"]:
        case "text":
            return {"type": "input_text", "text": part["text"]}
        case "image_url":
            detail = part["image_url"].get("detail") if isinstance(part["image_url"], Mapping) else None
            return {"type": "input_image", "image_url": image_url(part), "detail": detail or "auto"}
        case "file":
            return {"type": "input_file", **part["file"]}
    return part


def parse(response: Any) -> Reply:
    if response.get("status") in ("failed", "cancelled"):
        raise reported_failure("the provider failed")
    output = response["output"]
    # An id ties an item to the reasoning before it, so ids go back only if all the reasoning can.
    reasoning = [item for item in output if item["type"] == "reasoning"]
    returns = bool(reasoning) and (response.get("store") or all(item.get("encrypted_content") for item in reasoning))
    kept = ("id", "phase") if returns else ("phase",)
    texts: list[Part] = []
    refusals = []
    calls = []
    outline: Outline = []
    for item in output:
        fields = without_empty(only(item, kept))
        if item["type"] == "message":
            said = [part for part in item["content"] if part["type"] == "output_text"]
            refusals += [part["refusal"] for part in item["content"] if part["type"] == "refusal"]
            texts += said
            outline.append({"text": sum(len(part["text"]) for part in said), "fields": fields})
        elif item["type"] == "function_call":
            calls.append((item.get("call_id"), item["name"], item.get("arguments")))
            outline.append({"call": True, "fields": fields})
        elif returns:
            outline.append({"opaque": without_none(item)})
    cut_by = (response.get("incomplete_details") or {}).get("reason")
    filtered = "The provider's content filter withheld the reply." if cut_by == "content_filter" else None
    return Reply(
        "".join(part["text"] for part in texts),
        tool_calls(calls),
        refusal="".join(refusals) or filtered,
        truncated=response.get("status") == "incomplete" and not filtered,
        usage=_usage(response.get("usage") or {}),
        logprobs=[entry for part in texts for entry in part.get("logprobs") or ()] or (),
        extra={"responses": outline} if returns or any(entry["fields"] for entry in outline) else {},
    )


def _usage(usage: Mapping[str, Any]) -> Metered:
    read = count(usage, "input_tokens")
    details = usage.get("input_tokens_details") or {}
    written = max(count(usage, "output_tokens"), count(usage, "total_tokens") - read)
    cached = count(details, "cached_tokens")
    stored = count(details, "cache_write_tokens")
    for_long = count(details.get("cache_write_tokens_details"), "ttl_12h_tokens")
    return Metered(1, read, written, stated_cost(usage), cached, stored, for_long)


class ResponseStream(Stream):
    def __init__(self, on_text: OnText | None, on_reasoning: OnText) -> None:
        super().__init__(on_text, on_reasoning)
        self._items: list[Any] = []
        self._response: Any = None

    def merge(self, event: Any) -> None:
        match event.get("type") or "error":
            case "response.output_text.delta":
                self.text.add(event["delta"])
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


_LACKS = frozenset(("seed", "stop", "presence_penalty", "frequency_penalty", "logit_bias", "n"))
WIRE = Wire("/responses", write, parse, ResponseStream, _LACKS)
