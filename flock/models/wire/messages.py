"""Anthropic's Messages."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from flock.common.values import as_list, only, without_empty
from flock.messages import Message, Reply
from flock.models.adapting.adjustments import Body, Fix, Form
from flock.models.adapting.content import Part, file_url, split_data_url, worded_parts
from flock.models.adapting.opaque import in_order
from flock.models.adapting.reasoning import BUDGETS, EFFORTS, nearest_effort
from flock.models.adapting.schemas import unbounded_strict_schema
from flock.models.calling.failures import Failure
from flock.models.catalog.prices import Metered
from flock.models.providers import Target
from flock.models.wire.base import (
    Output,
    Stops,
    Stream,
    Wire,
    as_function,
    as_object,
    count,
    declared,
    pop_cap,
    stated_cost,
    turns_of,
)
from flock.models.wire.pieces import whole

_UNLISTED_MAX_TOKENS = 4096
_FILES = {"image_url": "image", "file": "document"}
_CHOICES = {"auto": "auto", "required": "any", "none": "none"}
_DELTA_FIELDS = {
    "text_delta": "text",
    "thinking_delta": "thinking",
    "signature_delta": "signature",
    "input_json_delta": "partial_json",
}


def write(draft: Body, target: Target, fixes: frozenset[Fix]) -> Body:
    body = dict(draft)
    system, body["messages"] = turns_of(draft["messages"], _message_blocks)
    if system:
        body["system"] = system
    cap = pop_cap(body)
    body["max_tokens"] = cap or target.entry.get("max_output_tokens", _UNLISTED_MAX_TOKENS)
    if (effort := body.pop("reasoning_effort", None)) and "thinking" not in body:
        _think(body, effort, target, Fix.ADAPTIVE_THINKING in fixes, is_capped=bool(cap or target.entry))
    if wanted := body.pop("response_format", {}).get("json_schema"):
        wanted = {"type": "json_schema", "schema": wanted["schema"]}
        body["output_config"] = {**body.get("output_config", {}), "format": wanted}
    if stop := body.pop("stop", None):
        body["stop_sequences"] = as_list(stop)
    if user := body.pop("user", None):
        body["metadata"] = {"user_id": user}
    if "tools" in body:
        body["tools"] = declared(body["tools"], "input_schema")
        if choice := _tool_choice(body.pop("tool_choice", None), body.pop("parallel_tool_calls", True)):
            body["tool_choice"] = choice
    return body


def _think(body: Body, effort: str, target: Target, is_adaptive: bool, is_capped: bool) -> None:
    if effort == "none" and not target.entry.get("thinking_always_on"):
        body["thinking"] = {"type": "disabled"}
    elif is_adaptive:
        highest = (level for level in ("xhigh", "max") if target.entry.get(f"supports_{level}_reasoning_effort"))
        if effort in EFFORTS:
            effort = nearest_effort(effort, ["low", "medium", "high", *highest])
        body["thinking"] = {"type": "adaptive", "display": "summarized"}
        body["output_config"] = {"effort": effort, **body.get("output_config", {})}
    else:
        budget = BUDGETS.get(effort, BUDGETS["minimal"])
        body["max_tokens"] += 0 if is_capped else budget
        # Thinking counts towards `max_tokens`, and half of that is kept for the answer.
        budget = max(min(budget, body["max_tokens"] // 2) if is_capped else budget, BUDGETS["minimal"])
        body["thinking"] = {"type": "enabled", "budget_tokens": budget}


def _tool_choice(choice: Any, allows_parallel: bool) -> Body | None:
    if isinstance(choice, str):
        choice = {"type": _CHOICES.get(choice, choice)}
    elif choice and "function" in choice:
        choice = {"type": "tool", "name": choice["function"]["name"]}
    return choice if allows_parallel else {"type": "auto", **(choice or {}), "disable_parallel_tool_use": True}


def _message_blocks(message: Message) -> list[Part]:
    content = message.get("content")
    if message["role"] == "assistant":
        blocks = worded_parts(in_order(message, lambda text: {"type": "text", "text": text}, _tool_use))
    elif message["role"] == "tool":
        content = content if isinstance(content, str) else _blocks(content)
        blocks = [{"type": "tool_result", "tool_use_id": message["tool_call_id"], "content": content}]
    else:
        blocks = _blocks(content)
    if blocks and "cache_control" in message:
        blocks[-1] = {**blocks[-1], "cache_control": message["cache_control"]}
    return blocks


def _tool_use(call: Any) -> Part:
    return {"type": "tool_use", **as_function(call, "input")}


def _blocks(content: Any) -> list[Part]:
    return [_block(part) for part in worded_parts(content)]


def _block(part: Part) -> Part:
    if not (kind := _FILES.get(part["type"])):
        return part
    url = file_url(part)
    if inline := split_data_url(url):
        source = {"type": "base64", "media_type": inline[0], "data": inline[1]}
    elif url.startswith(("http://", "https://")):
        source = {"type": "url", "url": url}
    else:
        raise Failure(f"the {kind} must be a data: URL or a web address")
    return {"type": kind, "source": source} | only(part, ["cache_control"])


def parse(message: Any) -> Reply:
    output = Output()
    for block in message["content"]:
        if block["type"] == "text":
            output.answer(block["text"])
        elif block["type"] == "tool_use":
            output.call(block.get("id"), block["name"], block["input"])
        else:
            output.aside(block)
    reply = output.reply("messages", _usage(message.get("usage") or {}))
    explanation = (message.get("stop_details") or {}).get("explanation")
    return _STOPS.ended(reply, message.get("stop_reason"), explanation)


def _usage(usage: Mapping[str, Any]) -> Metered:
    cached = count(usage, "cache_read_input_tokens")
    written = count(usage, "cache_creation_input_tokens")
    for_an_hour = count(usage.get("cache_creation"), "ephemeral_1h_input_tokens")
    read = count(usage, "input_tokens") + cached + written
    return Metered(
        1,
        read,
        count(usage, "output_tokens"),
        stated_cost(usage),
        cached,
        written,
        for_an_hour,
        usage.get("service_tier"),
        (usage.get("speed"), usage.get("inference_geo")),
    )


class MessageStream(Stream):
    def begin(self) -> None:
        self._message: dict[str, Any] = {}
        self._usage: dict[str, Any] = {}
        self._blocks: dict[int, Part] = {}
        self._pieces: dict[tuple[int, str], list[str]] = {}

    def merge(self, event: Any) -> None:
        match event["type"]:
            case "content_block_delta":
                if field := _DELTA_FIELDS.get(event["delta"]["type"]):
                    self._add(event["index"], field, event["delta"][field])
            case "content_block_start":
                block = self._blocks[event["index"]] = event["content_block"]
                for field in block.keys() & {"text", "thinking"}:
                    self._add(event["index"], field, block[field])
            case "message_start":
                self._usage |= event["message"].get("usage") or {}
            case "message_delta":
                self._message |= event["delta"]
                self._usage |= without_empty(event.get("usage") or {})
            case "message_stop":
                self.has_ended = True

    def joined(self) -> Any:
        if not (self.has_ended or self._message.get("stop_reason")):
            return None
        for (index, field), pieces in self._pieces.items():
            block = self._blocks[index]
            text = whole("".join(pieces))
            if field != "partial_json":
                block[field] = text
            elif text:
                block["input"] = text if block["type"] == "tool_use" else as_object(text)
        return self._message | {"content": list(self._blocks.values()), "usage": self._usage}

    def _add(self, index: int, field: str, piece: str) -> None:
        self._pieces.setdefault((index, field), []).append(piece)
        if field == "text":
            self.text.add(piece)
        elif field == "thinking":
            self.reasoning.add(piece)


_STOPS = Stops(
    whole="end_turn stop_sequence tool_use",
    cut="max_tokens model_context_window_exceeded pause_turn",
    refused="refusal",
)
_LACKS = frozenset(
    ("seed", "presence_penalty", "frequency_penalty", "logit_bias", "logprobs", "top_logprobs", "n", "stream_options")
)
WIRE = Wire("/v1/messages", write, parse, MessageStream, _LACKS, unbounded_strict_schema, Form.PROMPT)
