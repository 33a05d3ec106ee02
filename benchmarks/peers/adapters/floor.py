"""No framework: raw aiohttp, a while loop, and one committed SQLite row per step."""

import functools
import json
from types import SimpleNamespace

from ..task import CLAUDE, GEMINI, INSTRUCTIONS, KEY, MODEL, in_sequence, kilobyte, look_up, messages

SCHEMA = {
    "type": "object",
    "properties": {"label": {"type": "string"}, "score": {"type": "number"}, "urgent": {"type": "boolean"}},
    "required": ["label", "score", "urgent"],
    "additionalProperties": False,
}
STRICT = {"name": "Answer", "strict": True, "schema": SCHEMA}
FORMAT = {"type": "json_schema", "json_schema": STRICT}


async def ask_chat(session, text):
    body = {"model": MODEL, "messages": messages(text), "response_format": FORMAT}
    async with session.post("chat/completions", json=body) as response:
        return (await response.json())["choices"][0]["message"]["content"]


async def ask_responses(session, text):
    body = {"model": MODEL, "input": messages(text), "text": {"format": {"type": "json_schema", **STRICT}}}
    async with session.post("responses", json=body) as response:
        return (await response.json())["output"][0]["content"][0]["text"]


async def ask_messages(session, text):
    body = {"model": CLAUDE, "max_tokens": 1024, "system": INSTRUCTIONS, "messages": messages(text)[1:]}
    body["output_config"] = {"format": {"type": "json_schema", "schema": SCHEMA}}
    async with session.post("messages", json=body) as response:
        return (await response.json())["content"][0]["text"]


async def ask_gemini(session, text):
    body = {"systemInstruction": {"parts": [{"text": INSTRUCTIONS}]}}
    body["contents"] = [{"role": "user", "parts": [{"text": text}]}]
    body["generationConfig"] = {"responseMimeType": "application/json", "responseJsonSchema": SCHEMA}
    async with session.post(f"models/{GEMINI}:generateContent", json=body) as response:
        return (await response.json())["candidates"][0]["content"]["parts"][0]["text"]


def connect(url, wire="chat"):
    import aiohttp

    @functools.cache
    def session():
        headers = {"Authorization": f"Bearer {KEY}"}
        return aiohttp.ClientSession(url + "/", headers=headers, connector=aiohttp.TCPConnector(limit=0))

    return session, {"chat": ask_chat, "responses": ask_responses, "messages": ask_messages, "gemini": ask_gemini}[wire]


def chain(client, length):
    session, ask = client

    async def call(text):
        return SimpleNamespace(**json.loads(await ask(session(), text)))

    return in_sequence([call] * length)


def tool_loop(client):
    parameters = {"type": "object", "properties": {"key": {"type": "string"}}, "required": ["key"]}
    function = {"name": "look_up", "description": look_up.__doc__, "parameters": parameters}

    async def run(text):
        body = {"model": MODEL, "messages": messages(text), "tools": [{"type": "function", "function": function}]}
        while True:
            async with client[0]().post("chat/completions", json=body) as response:
                message = (await response.json())["choices"][0]["message"]
            if not message.get("tool_calls"):
                return message["content"]
            body["messages"].append(message)
            for call in message["tool_calls"]:
                result = await look_up(**json.loads(call["function"]["arguments"]))
                body["messages"].append({"role": "tool", "tool_call_id": call["id"], "content": result})

    return run


def stream(client):
    async def run(text):
        pieces, rest, body = [], b"", {"model": MODEL, "messages": messages(text), "stream": True}
        async with client[0]().post("chat/completions", json=body) as response:
            async for chunk in response.content.iter_any():  # Far cheaper than reading line by line.
                *events, rest = (rest + chunk).split(b"\n\n")
                deltas = (json.loads(event[6:])["choices"][0]["delta"] for event in events if event != b"data: [DONE]")
                pieces += [delta["content"] for delta in deltas if delta]
        return pieces

    return run


def handoff(steps):
    def ping(state):
        state["count"] += 1
        return pong

    def pong(state):
        state["count"] += 1
        return ping if state["count"] < steps else None

    def run():
        state, node = {"count": 0}, ping
        while node:
            node = node(state)
        return state["count"]

    return run


def durable(steps, path):
    import sqlite3

    db = sqlite3.connect(path, isolation_level=None)
    db.executescript("PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL; CREATE TABLE log(node, item)")

    def run():
        log = []
        for step in range(steps):
            log.append(kilobyte())
            db.execute("INSERT INTO log VALUES (?, ?)", ("pong" if step % 2 else "ping", log[-1]))
        return len(log)

    return run
