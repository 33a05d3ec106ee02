"""A chat-completions server on loopback: server.py LATENCY. Prints its port, then serves.

It answers a prompt that holds `ticket7` with the label `ticket7x`, so a chain's result shows that each of its calls
was made, in order, with the reply before it.
"""

import asyncio
import json
import re
import socket
import sys
from collections import Counter

from aiohttp import web

stats = Counter()


def choice(body):
    ticket = re.findall(r"ticket\d+x*", str(body["messages"]))[-1]
    answer = json.dumps({"label": f"{ticket}x", "score": 0.5, "urgent": False})
    if "urgent" in str(body.get("response_format")):
        return {"message": {"role": "assistant", "content": answer}, "finish_reason": "stop"}
    if "urgent" in str(body.get("tools")):
        function = {"name": body["tools"][-1]["function"]["name"], "arguments": answer}
        calls = [{"id": f"call_{stats['requests']}", "type": "function", "function": function}]
        return {"message": {"role": "assistant", "content": None, "tool_calls": calls}, "finish_reason": "tool_calls"}
    raise web.HTTPBadRequest(text="The request has no schema.")


async def complete(request):
    body = await request.json()
    stats.update(requests=1, in_flight=1)
    stats["peak_in_flight"] = max(stats["peak_in_flight"], stats["in_flight"])
    await asyncio.sleep(float(sys.argv[1]))
    stats["in_flight"] -= 1
    head = {"id": "chatcmpl-mock", "object": "chat.completion", "created": 1, "model": body["model"]}
    usage = {"prompt_tokens": 30, "completion_tokens": 10, "total_tokens": 40}
    return web.json_response(head | {"choices": [{"index": 0, **choice(body)}], "usage": usage})


async def report_and_reset(request):
    response = web.json_response({name: stats[name] for name in ("requests", "peak_in_flight")})
    stats.clear()
    return response


if __name__ == "__main__":
    app = web.Application()
    app.add_routes([web.post("/v1/chat/completions", complete), web.post("/stats", report_and_reset)])
    listener = socket.create_server(("127.0.0.1", 0), backlog=4096)
    print(listener.getsockname()[1], flush=True)
    web.run_app(app, sock=listener, backlog=4096, access_log=None, print=None)
