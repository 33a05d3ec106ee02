"""A model server on loopback, in four formats: server.py LATENCY. Prints its port, then serves.

It answers a prompt that holds `ticket7` with the label `ticket7x`, so a chain's result shows that each of its calls
was made, in order, with the reply before it. A stream brings that label 200 times, spread over the latency. Offered
the tool `look_up`, it calls it ten times, each with the result before, and then answers with the last.
"""

import asyncio
import json
import re
import socket
import sys
from collections import Counter

from aiohttp import web

DELTAS, TOOL_TURNS = 200, 10
stats = Counter()


def completion(body, answer):
    tool = None if "urgent" in str(body.get("response_format")) else body["tools"][-1]["function"]["name"]
    return chat_reply(body, answer, tool)


def tool_turn(body, key):
    if sum(message["role"] == "tool" for message in body["messages"]) < TOOL_TURNS:
        return chat_reply(body, json.dumps({"key": key}), "look_up")
    return chat_reply(body, key, None)


def chat_reply(body, answer, tool):
    if tool is None:
        choice = {"message": {"role": "assistant", "content": answer}, "finish_reason": "stop"}
    else:
        function = {"name": tool, "arguments": answer}
        calls = [{"id": f"call_{stats['requests']}", "type": "function", "function": function}]
        choice = {"message": {"role": "assistant", "content": None, "tool_calls": calls}, "finish_reason": "tool_calls"}
    head = {"id": "chatcmpl-mock", "object": "chat.completion", "created": 1, "model": body["model"]}
    usage = {"prompt_tokens": 30, "completion_tokens": 10, "total_tokens": 40}
    return head | {"choices": [{"index": 0, **choice}], "usage": usage}


def response(body, answer):
    content = [{"type": "output_text", "text": answer, "annotations": []}]
    output = [{"type": "message", "id": "msg_mock", "role": "assistant", "status": "completed", "content": content}]
    head = {"id": "resp_mock", "object": "response", "created_at": 1, "model": body["model"], "status": "completed"}
    return head | {"output": output, "usage": {"input_tokens": 30, "output_tokens": 10, "total_tokens": 40}}


def message(body, answer):
    head = {"id": "msg_mock", "type": "message", "role": "assistant", "model": body["model"], "stop_reason": "end_turn"}
    return head | {"content": [{"type": "text", "text": answer}], "usage": {"input_tokens": 30, "output_tokens": 10}}


def candidates(body, answer):
    candidate = {"content": {"role": "model", "parts": [{"text": answer}]}, "finishReason": "STOP"}
    return {"candidates": [candidate], "usageMetadata": {"promptTokenCount": 30, "candidatesTokenCount": 10}}


FORMATS = {"/v1/chat/completions": completion, "/v1/responses": response, "/v1/messages": message}
FORMATS["/v1/models/gemini-2.5-flash:generateContent"] = candidates


def typed(label):
    return json.dumps({"label": label, "score": 0.5, "urgent": False})


async def stream(request, body, label):
    def event(delta, finish=None):
        head = {"id": "chatcmpl-mock", "object": "chat.completion.chunk", "created": 1, "model": body["model"]}
        chunk = head | {"choices": [{"index": 0, "delta": delta, "logprobs": None, "finish_reason": finish}]}
        return f"data: {json.dumps(chunk)}\n\n".encode()

    await (reply := web.StreamResponse(headers={"Content-Type": "text/event-stream"})).prepare(request)
    deltas = [event({"content": f"{label} "})] * DELTAS
    if body.get("response_format"):
        deltas = [event({"content": piece}) for piece in re.findall(".{1,20}", typed(label))]
    for delta in deltas:
        await reply.write(delta)
        await asyncio.sleep(float(sys.argv[1]) / DELTAS)
    await reply.write(event({}, "stop") + b"data: [DONE]\n\n")
    return reply


async def complete(request):
    body = await request.json()
    label = re.findall(r"ticket\d+x*", str(body.get("messages") or body.get("input") or body["contents"]))[-1] + "x"
    stats.update(requests=1, in_flight=1)
    stats["peak_in_flight"] = max(stats["peak_in_flight"], stats["in_flight"])
    try:
        if body.get("stream"):
            return await stream(request, body, label)
        await asyncio.sleep(float(sys.argv[1]))
    finally:
        stats["in_flight"] -= 1
    if "look_up" in str(body.get("tools")):
        return web.json_response(tool_turn(body, label[:-1]))
    if "urgent" not in str(
        [body.get(name) for name in ("response_format", "tools", "text", "output_config", "generationConfig")]
    ):
        raise web.HTTPBadRequest(text="The request has no schema.")
    return web.json_response(FORMATS[request.path](body, typed(label)))


async def report_and_reset(request):
    report = web.json_response({name: stats[name] for name in ("requests", "peak_in_flight")})
    stats.clear()
    return report


if __name__ == "__main__":
    app = web.Application()
    app.add_routes([*(web.post(path, complete) for path in FORMATS), web.post("/stats", report_and_reset)])
    listener = socket.create_server(("127.0.0.1", 0), backlog=4096)
    print(listener.getsockname()[1], flush=True)
    web.run_app(app, sock=listener, backlog=4096, access_log=None, print=None)
