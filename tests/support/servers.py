"""Real loopback servers that speak OpenAI's and Anthropic's protocols, and answer from a script.

    with OpenAIServer([{"team": "cards"}, "plain text", http_error(500)]) as server:
        model = server.model()      # or Model("openai/x", api_base=server.url, api_key=...)
        ...
        server.requests             # the bodies received

A script is a list of replies, used in order, or a function (plain or async) of the request's body.
A reply is a dict (sent as JSON content), a string, or one of the helpers below. With no script, every
request gets a minimal value that fits its schema. A fault in the script is raised on leaving the block.
"""

from __future__ import annotations

import asyncio
import inspect
import json
import socket
import ssl
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

from aiohttp import web

from flock.models import Model

KEY = "sk-test-0123456789abcdef"
Json = dict[str, Any]


@dataclass(frozen=True)
class Answer:
    text: str | None = None
    calls: Sequence[tuple[str, str]] = ()
    refusal: str | None = None
    finish: str = "stop"
    usage: tuple[int, int] | None = (7, 3)
    """Input and output tokens."""
    cached_tokens: int = 0
    logprobs: Sequence[Json] = ()
    thinking: str | None = None
    delay: float = 0.0
    cut: str | None = None
    """Where the connection ends: "start", "middle", or "clean" for a stream that just stops."""
    status: int = 200
    body: str | bytes | None = None
    """Sent as it is, in place of a completion."""
    headers: Mapping[str, str] = field(default_factory=dict)


def answer(reply: Any, **changes: Any) -> Answer:
    """Any reply, with fields of `Answer` changed: `answer({"n": 1}, usage=(100, 20))`."""
    if not isinstance(reply, Answer):
        reply = Answer(text=reply if reply is None or isinstance(reply, str) else json.dumps(reply))
    return replace(reply, **changes)


def tool_calls(*calls: tuple[str, Json | str]) -> Answer:
    """Several calls in one reply, each `(name, arguments)`. String arguments are sent unchanged."""
    written = [(name, given if isinstance(given, str) else json.dumps(given)) for name, given in calls]
    return Answer(calls=written, finish="tool_calls")


def tool_call(name: str, /, **arguments: Any) -> Answer:
    return tool_calls((name, arguments))


def http_error(
    status: int, message: str = "It failed.", headers: Mapping[str, str] | None = None, **error: Any
) -> Answer:
    body = {"type": "error", "error": {"message": message, "type": "api_error", "code": None, **error}}
    return Answer(status=status, body=json.dumps(body), headers=headers or {})


def delayed(seconds: float, reply: Any) -> Answer:
    return answer(reply, delay=seconds)


def drop(reply: Any = None) -> Answer:
    """Close the connection: at once, or halfway through `reply`."""
    return answer(reply, cut="start" if reply is None else "middle")


def truncated(text: str) -> Answer:
    return Answer(text=text, finish="length")


def refusal(text: str) -> Answer:
    return Answer(refusal=text)


def fill_schema(body: Json) -> Any:
    """The default script: a minimal value for the request's schema, or "ok" if it has none."""
    schema = body.get("response_format", {}).get("json_schema", {}).get("schema")
    return _example(schema, schema) if schema else "ok"


def _example(node: Json, root: Json) -> Any:
    if "$ref" in node:
        return _example(root.get("$defs", {}).get(node["$ref"].rpartition("/")[2], root), root)
    if "const" in node or "enum" in node:
        return node.get("enum", [node.get("const")])[0]
    if options := node.get("anyOf") or node.get("oneOf"):
        return None if {"type": "null"} in options else _example(options[0], root)
    match node.get("type"):
        case "object":
            return {name: _example(node["properties"][name], root) for name in node.get("required", ())}
        case "array":
            items = node.get("prefixItems") or [node.get("items", {})] * node.get("minItems", 0)
            return [_example(item, root) for item in items]
        case "integer" | "number":
            return node.get("maximum", node.get("minimum", node.get("exclusiveMinimum", 0) + 1))
        case "boolean":
            return True
        case "null":
            return None
    dates = {"date": "2030-01-01", "date-time": "2030-01-01T00:00:00Z"}
    return dates.get(node.get("format"), "ok".ljust(node.get("minLength", 0), "k"))


class _Server:
    default_model: str
    base_path: str
    tls: ssl.SSLContext | None = None

    def __init__(self, script: Sequence[Any] | Callable[[Json], Any] = fill_schema, *, streams: bool = True) -> None:
        self.requests: list[Json] = []
        self.headers: list[Mapping[str, str]] = []
        self.urls: list[str] = []
        self.connections: set[Any] = set()
        self.peak_in_flight = 0
        self._script = script
        self._streams = streams
        self._in_flight = 0
        self._faults: list[Exception] = []

    def model(self, name: str | None = None, **options: Any) -> Model:
        return Model(name or self.default_model, **{"api_base": self.url, "api_key": KEY, **options})

    def __enter__(self) -> Self:
        listener = socket.create_server(("127.0.0.1", 0), backlog=2048)
        self.origin = f"{'https' if self.tls else 'http'}://127.0.0.1:{listener.getsockname()[1]}"
        self.url = self.origin + self.base_path
        started = threading.Event()
        self._thread = threading.Thread(target=asyncio.run, args=[self._serve(listener, started)], daemon=True)
        self._thread.start()
        assert started.wait(30), "the server did not start"
        return self

    def __exit__(self, *_: object) -> None:
        self._loop.call_soon_threadsafe(self._stop.set)
        self._thread.join()
        if self._faults:
            raise self._faults[0]

    async def _serve(self, listener: socket.socket, started: threading.Event) -> None:
        self._loop, self._stop = asyncio.get_running_loop(), asyncio.Event()
        app = web.Application(client_max_size=2**27)
        app.router.add_route("POST", "/{path:.*}", self._handle)
        runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.01, handler_cancellation=True)
        await runner.setup()
        await web.SockSite(runner, listener, backlog=2048, ssl_context=self.tls).start()
        started.set()
        await self._stop.wait()
        await runner.cleanup()

    async def _handle(self, request: web.Request) -> web.StreamResponse:
        body = await request.json()
        self.requests.append(body)
        self.headers.append(request.headers)
        self.urls.append(str(request.url))
        self.connections.add(request.transport.get_extra_info("peername"))
        self._in_flight += 1
        self.peak_in_flight = max(self.peak_in_flight, self._in_flight)
        try:
            reply = await self._next_reply(body)
            await asyncio.sleep(reply.delay)
        finally:
            self._in_flight -= 1
        return await self._respond(request, body, reply)

    async def _next_reply(self, body: Json) -> Answer:
        try:
            if callable(self._script):
                reply = self._script(body)
                return answer(await reply if inspect.isawaitable(reply) else reply)
            assert len(self.requests) <= len(self._script), f"request {len(self.requests)} has no reply"
            return answer(self._script[len(self.requests) - 1])
        except Exception as fault:
            self._faults.append(fault)
            return http_error(400, f"The script failed: {fault!r}")

    async def _respond(self, request: web.Request, body: Json, reply: Answer) -> web.StreamResponse:
        kind = "application/json"
        if reply.body is not None:
            pieces = [reply.body]
        elif body.get("stream") and self._streams:
            kind, pieces = "text/event-stream", list(self._events(body, reply))
        else:
            text = json.dumps(self._whole(body, reply))
            pieces = [text[: len(text) // 2], text[len(text) // 2 :]]

        response = web.StreamResponse(status=reply.status, headers={"Content-Type": kind, **reply.headers})
        if reply.cut != "start":
            await response.prepare(request)
            for piece in pieces[: len(pieces) // 2] if reply.cut else pieces:
                await response.write(piece.encode() if isinstance(piece, str) else piece)
        if reply.cut in ("start", "middle"):
            await asyncio.sleep(0.02)  # Lets the client read what came before the cut.
            if request.transport:
                request.transport.close()
        return response

    def _whole(self, body: Json, reply: Answer) -> Json:
        raise NotImplementedError

    def _events(self, body: Json, reply: Answer) -> Iterator[str]:
        raise NotImplementedError


class OpenAIServer(_Server):
    default_model = "openai/gpt-4o-mini"
    base_path = "/v1"

    def _whole(self, body: Json, reply: Answer) -> Json:
        message: Json = {"role": "assistant", "content": reply.text, "refusal": reply.refusal}
        if reply.calls:
            message["tool_calls"] = [self._call(index, *call) for index, call in enumerate(reply.calls)]
        logprobs = {"content": list(reply.logprobs), "refusal": None} if reply.logprobs else None
        choice = {"index": 0, "message": message, "finish_reason": reply.finish, "logprobs": logprobs}
        return self._envelope(body, "chat.completion", [choice]) | self._usage(reply)

    def _events(self, body: Json, reply: Answer) -> Iterator[str]:
        def event(delta: Json, finish: str | None = None, **more: Any) -> str:
            choice = {"index": 0, "delta": delta, "finish_reason": finish, **more}
            return f"data: {json.dumps(self._envelope(body, 'chat.completion.chunk', [choice]))}\n\n"

        yield event({"role": "assistant", "content": ""})
        for number, piece in enumerate(_pieces(reply.text)):
            entries = list(reply.logprobs[number : number + 1])
            yield event({"content": piece}, logprobs={"content": entries, "refusal": None} if entries else None)
        yield from (event({"refusal": piece}) for piece in _pieces(reply.refusal))
        for index, (name, arguments) in enumerate(reply.calls):
            yield event({"tool_calls": [{"index": index, **self._call(index, name, "")}]})
            for piece in _pieces(arguments):
                yield event({"tool_calls": [{"index": index, "function": {"arguments": piece}}]})
        yield event({}, reply.finish)
        if body.get("stream_options", {}).get("include_usage") and reply.usage:
            last = self._envelope(body, "chat.completion.chunk", []) | self._usage(reply)
            yield f"data: {json.dumps(last)}\n\n"
        yield "data: [DONE]\n\n"

    def _call(self, index: int, name: str, arguments: str) -> Json:
        function = {"name": name, "arguments": arguments}
        return {"id": f"call_{len(self.requests)}_{index}", "type": "function", "function": function}

    def _envelope(self, body: Json, kind: str, choices: list[Json]) -> Json:
        return {"id": "chatcmpl-1", "object": kind, "created": 1, "model": body["model"], "choices": choices}

    def _usage(self, reply: Answer) -> Json:
        if reply.usage is None:
            return {}
        counts = {"prompt_tokens": reply.usage[0], "completion_tokens": reply.usage[1]}
        details = {"prompt_tokens_details": {"cached_tokens": reply.cached_tokens}}
        return {"usage": {**counts, "total_tokens": sum(reply.usage), **details}}


class AnthropicServer(_Server):
    default_model = "anthropic/claude-sonnet-4-5"
    base_path = ""

    def _whole(self, body: Json, reply: Answer) -> Json:
        blocks: list[Json] = []
        if reply.thinking:
            blocks.append({"type": "thinking", "thinking": reply.thinking, "signature": "signed"})
        if text := reply.text or reply.refusal:
            blocks.append({"type": "text", "text": text})
        for index, (name, arguments) in enumerate(reply.calls):
            call_id = f"toolu_{len(self.requests)}_{index}"
            blocks.append({"type": "tool_use", "id": call_id, "name": name, "input": json.loads(arguments)})
        reasons = {"stop": "end_turn", "length": "max_tokens", "tool_calls": "tool_use"}
        read, written = reply.usage or (0, 0)
        return {
            "id": "msg_1",
            "type": "message",
            "role": "assistant",
            "model": body["model"],
            "content": blocks,
            "stop_reason": "refusal" if reply.refusal else reasons.get(reply.finish, reply.finish),
            "stop_sequence": None,
            "usage": {
                "input_tokens": read - reply.cached_tokens,
                "cache_read_input_tokens": reply.cached_tokens,
                "output_tokens": written,
            },
        }

    def _events(self, body: Json, reply: Answer) -> Iterator[str]:
        def event(kind: str, **data: Any) -> str:
            return f"event: {kind}\ndata: {json.dumps({'type': kind, **data})}\n\n"

        message = self._whole(body, reply)
        yield event("message_start", message={**message, "content": [], "stop_reason": None})
        for index, block in enumerate(message["content"]):
            if block["type"] == "text":
                empty = {"text": ""}
                deltas = [{"type": "text_delta", "text": piece} for piece in _pieces(block["text"])]
            elif block["type"] == "thinking":
                empty = {"thinking": "", "signature": ""}
                deltas = [{"type": "thinking_delta", "thinking": piece} for piece in _pieces(block["thinking"])]
                deltas.append({"type": "signature_delta", "signature": block["signature"]})
            else:
                empty, pieces = {"input": {}}, _pieces(json.dumps(block["input"]))
                deltas = [{"type": "input_json_delta", "partial_json": piece} for piece in pieces]
            yield event("content_block_start", index=index, content_block=block | empty)
            yield from (event("content_block_delta", index=index, delta=delta) for delta in deltas)
            yield event("content_block_stop", index=index)
        ending = {"stop_reason": message["stop_reason"], "stop_sequence": None}
        yield event("message_delta", delta=ending, usage=message["usage"])
        yield event("message_stop")


def _pieces(text: str | None) -> list[str]:
    return [text[start : start + 4] for start in range(0, len(text), 4)] if text else []
