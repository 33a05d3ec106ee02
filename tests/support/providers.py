"""Loopback servers for each wire format that refuse what the provider's documentation forbids.

Requests are also held to the types of the official SDKs. They are scripted as in `support.servers`.
"""

from __future__ import annotations

import functools
import json
import re
from importlib.resources import files
from itertools import pairwise

import jsonschema
from aiohttp import web
from pydantic import TypeAdapter
from support.servers import AnthropicServer, OpenAIServer, _pieces, _Server


def closed(node):
    """The schema with unknown keys forbidden wherever it lists the known ones."""
    if isinstance(node, list):
        return [closed(item) for item in node]
    if not isinstance(node, dict):
        return node
    extra = {"additionalProperties": False} if node.get("type") == "object" and "properties" in node else {}
    return extra | {key: closed(value) for key, value in node.items()}


def _google_schema():
    """From Google's description of the same request at Vertex AI, whose client is installed."""
    document = files("googleapiclient").joinpath("discovery_cache/documents/aiplatform.v1beta1.json").read_text()
    document = document.replace('"$ref": "', '"$ref": "#/$defs/').replace('"type": "any"', '"title": "any"')
    request = "#/$defs/GoogleCloudAiplatformV1beta1GenerateContentRequest"
    return {"$ref": request, "$defs": json.loads(document)["schemas"]}


@functools.cache
def published(wire):
    """A validator of requests, from the official SDK's types."""
    if wire == "gemini":
        return jsonschema.Draft202012Validator(closed(_google_schema()))
    if wire == "messages":
        from anthropic.types import MessageCreateParams as Params
    elif wire == "responses":
        from openai.types.responses import ResponseCreateParams as Params
    else:
        from openai.types.chat import CompletionCreateParams as Params
    from pydantic.json_schema import GenerateJsonSchema

    class WithoutFiles(GenerateJsonSchema):
        def handle_invalid_for_json_schema(self, schema, error_info):
            return {"not": {}}

    adapter = TypeAdapter(Params, config={"arbitrary_types_allowed": True})
    return jsonschema.Draft202012Validator(closed(adapter.json_schema(schema_generator=WithoutFiles)))


class _Strict:
    wire: str
    is_typed = True
    """False lets through what the types do not know, for clients other than Flock's."""

    async def _next_reply(self, body):
        try:
            if self.is_typed and (error := jsonschema.exceptions.best_match(published(self.wire).iter_errors(body))):
                raise AssertionError(f"{error.json_path}: {error.message[:500]}")
            self.check(body)
        except AssertionError as fault:
            self._faults.append(fault)
        return await super()._next_reply(body)


class ChatServer(_Strict, OpenAIServer):
    wire = "chat"

    def check(self, body):
        messages = body["messages"]
        calls = [call["id"] for message in messages for call in message.get("tool_calls", ())]
        results = [message for message in messages if message["role"] == "tool"]
        assert len(set(calls)) == len(calls), "an id is repeated"
        assert sorted(calls) == sorted(result["tool_call_id"] for result in results), "calls and results differ"
        assert body.get("tools") or not calls, "calls without tools"
        assert ("tool", "user") not in pairwise(message["role"] for message in messages), "user after tool"


class MessagesServer(_Strict, AnthropicServer):
    wire = "messages"

    def check(self, body):
        turns = body["messages"]
        blocks = [block for turn in turns for block in blocks_of(turn["content"])]
        calls = [block["id"] for block in blocks if block["type"] == "tool_use"]
        assert turns[0]["role"] == turns[-1]["role"] == "user"
        assert len(set(calls)) == len(calls) and all(re.fullmatch(r"[\w-]+", call) for call in calls), "a bad id"
        assert body.get("tools") or not calls, "calls without tools"
        assert all(block["text"].strip() for block in blocks if block["type"] == "text"), "blank text"
        assert json.dumps(body).count('"cache_control"') <= 4, "too many marks"
        assert body.get("thinking", {}).get("budget_tokens", 0) < body["max_tokens"]
        for turn, following in pairwise(turns):
            made = [block["id"] for block in blocks_of(turn["content"]) if block["type"] == "tool_use"]
            first = blocks_of(following["content"])[: len(made)]
            assert sorted(made) == sorted(block.get("tool_use_id", "") for block in first), "results must come first"


def blocks_of(content):
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


class ResponsesServer(_Strict, _Server):
    wire, default_model, base_path = "responses", "openai/responses/gpt-5.4", "/v1"

    def check(self, body):
        items = body["input"]
        calls, results = (
            [i["call_id"] for i in items if i.get("type") == f"function_call{end}"] for end in ("", "_output")
        )
        assert len(set(calls)) == len(calls) and sorted(calls) == sorted(results), "calls and results differ"
        for item, following in pairwise([*items, {}]):
            if item.get("type") == "reasoning":
                assert item.get("encrypted_content") or body.get("store", True), "the reasoning was not stored"
                assert following.get("type") in ("function_call", "message"), "reasoning without its following item"

    def _whole(self, body, reply):
        number, output = len(self.requests), []
        if reply.thinking:
            is_asked = "reasoning.encrypted_content" in body.get("include", ())
            summary = [{"type": "summary_text", "text": reply.thinking}]
            output.append({"type": "reasoning", "id": f"rs_{number}", "summary": summary})
            output[-1]["encrypted_content"] = "signed" if is_asked else None
        if reply.text or reply.refusal:
            said = {"type": "output_text", "text": reply.text, "annotations": []}
            content = [{"type": "refusal", "refusal": reply.refusal} if reply.refusal else said]
            message = {"type": "message", "id": f"msg_{number}", "role": "assistant", "status": "completed"}
            output.append(message | {"content": content})
        for index, (name, arguments) in enumerate(reply.calls):
            ids = {"id": f"fc_{number}_{index}", "call_id": f"call_{number}_{index}"}
            output.append({"type": "function_call", **ids, "name": name, "arguments": arguments, "status": "completed"})
        read, written = reply.usage
        return {
            "id": f"resp_{number}",
            "object": "response",
            "created_at": 1,
            "model": body["model"],
            "status": "incomplete" if reply.finish == "length" else "completed",
            "incomplete_details": {"reason": "max_output_tokens"} if reply.finish == "length" else None,
            "output": output,
            "usage": {
                "input_tokens": read,
                "input_tokens_details": {"cached_tokens": reply.cached_tokens},
                "output_tokens": written,
                "output_tokens_details": {"reasoning_tokens": 0},
                "total_tokens": read + written,
            },
        }

    def _events(self, body, reply):
        def event(kind, **data):
            return f"event: response.{kind}\ndata: {json.dumps({'type': f'response.{kind}', **data})}\n\n"

        response = self._whole(body, reply)
        yield event("created", response=response | {"status": "in_progress", "output": [], "usage": None})
        for index, item in enumerate(response["output"]):
            kind, text, empty = {
                "reasoning": ("reasoning_summary_text", reply.thinking, {"summary": []}),
                "message": (
                    "refusal" if reply.refusal else "output_text",
                    reply.refusal or reply.text,
                    {"content": []},
                ),
                "function_call": ("function_call_arguments", item.get("arguments"), {"arguments": ""}),
            }[item["type"]]
            place = {"output_index": index, "item_id": item["id"], "content_index": 0, "summary_index": 0}
            yield event("output_item.added", output_index=index, item=item | empty)
            text = item["content"][0]["text"] if item.get("phase") == "commentary" else text
            yield from (event(f"{kind}.delta", delta=piece, **place) for piece in _pieces(text))
            yield event("output_item.done", output_index=index, item=item)
        yield event(response["status"], response=response)


class GeminiServer(_Strict, _Server):
    wire, default_model, base_path = "gemini", "gemini/gemini-3-flash-preview", "/v1beta"

    def check(self, body):
        turns = body["contents"]
        assert turns[0]["role"] == turns[-1]["role"] == "user"
        assert all(turn["parts"] for turn in turns), "an empty turn"
        for turn, following in pairwise(turns):
            calls = [part for part in turn["parts"] if "functionCall" in part]
            results = [part["functionResponse"]["name"] for part in following["parts"] if "functionResponse" in part]
            assert turn["role"] != following["role"], "the roles must alternate"
            assert sorted(call["functionCall"]["name"] for call in calls) == sorted(results), "calls and results differ"
            assert not calls or "thoughtSignature" in calls[0], "the first call is not signed"

    async def _respond(self, request, body, reply):
        method = re.fullmatch(
            r"/v1beta/models/[\w.-]+:(generateContent|streamGenerateContent\?alt=sse)", request.path_qs
        )
        assert method and "x-goog-api-key" in request.headers
        return await super()._respond(request, {"stream": method[1] != "generateContent"}, reply)

    def _whole(self, body, reply):
        parts = [{"text": piece, "thought": True} for piece in _pieces(reply.thinking)]
        parts += [{"text": piece} for piece in _pieces(reply.text)]
        calls = [{"functionCall": {"name": name, "args": json.loads(arguments)}} for name, arguments in reply.calls]
        if calls:
            calls[0]["thoughtSignature"] = "signed"
        reasons = {"stop": "STOP", "tool_calls": "STOP", "length": "MAX_TOKENS"}
        ending = {"finishReason": reasons.get(reply.finish, reply.finish)}
        if reply.refusal:
            ending = {"finishReason": "SAFETY", "finishMessage": reply.refusal}
        counts = {"promptTokenCount": reply.usage[0], "cachedContentTokenCount": reply.cached_tokens}
        counts |= {"candidatesTokenCount": reply.usage[1] - 1, "thoughtsTokenCount": 1}
        return {
            "candidates": [{"content": {"role": "model", "parts": parts + calls}, **ending}],
            "usageMetadata": counts,
        }

    def _events(self, body, reply):
        last = self._whole(body, reply)
        for part in last["candidates"][0].pop("content")["parts"]:
            yield f"data: {json.dumps({'candidates': [{'content': {'role': 'model', 'parts': [part]}}]})}\r\n\r\n"
        yield f"data: {json.dumps(last)}\r\n\r\n"


class OllamaServer(_Server):
    default_model, base_path = "ollama/qwen3", ""
    shown = None
    """What it says of its model, if it has one."""

    async def _handle(self, request):
        if request.path != "/api/show":
            return await super()._handle(request)
        return web.json_response(self.shown or {"error": "model not found"}, status=200 if self.shown else 404)

    def model(self, name=None, **options):
        return super().model(name, **{"context_tokens": 32_000, **options})

    async def _respond(self, request, body, reply):
        assert request.path == "/api/chat"
        if reply.body is None and body.get("stream", True):
            reply = type(reply)(**vars(reply) | {"headers": {"Content-Type": "application/x-ndjson"}})
        return await super()._respond(request, {"stream": True, **body}, reply)

    def _whole(self, body, reply):
        calls = [{"function": {"name": name, "arguments": json.loads(arguments)}} for name, arguments in reply.calls]
        message = {"role": "assistant", "content": reply.text or "", "thinking": reply.thinking, "tool_calls": calls}
        counts = {"prompt_eval_count": reply.usage[0], "eval_count": reply.usage[1]}
        reason = "length" if reply.finish == "length" else "stop"
        return {"model": body["model"], "message": message, "done": True, "done_reason": reason, **counts}

    def _events(self, body, reply):
        last = self._whole(body, reply)
        for field, text in (("thinking", reply.thinking), ("content", reply.text)):
            yield from (json.dumps({"message": {field: piece}, "done": False}) + "\n" for piece in _pieces(text))
        yield json.dumps(last | {"message": last["message"] | {"content": "", "thinking": ""}}) + "\n"


SERVERS = {
    "chat": ChatServer,
    "responses": ResponsesServer,
    "messages": MessagesServer,
    "gemini": GeminiServer,
    "ollama": OllamaServer,
}
