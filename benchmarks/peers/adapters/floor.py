"""No framework: raw aiohttp, a while loop, and one committed SQLite row per step."""

import functools
import json
from types import SimpleNamespace

from ..task import KEY, MODEL, in_sequence, kilobyte, messages

SCHEMA = {
    "type": "object",
    "properties": {"label": {"type": "string"}, "score": {"type": "number"}, "urgent": {"type": "boolean"}},
    "required": ["label", "score", "urgent"],
    "additionalProperties": False,
}
FORMAT = {"type": "json_schema", "json_schema": {"name": "Answer", "strict": True, "schema": SCHEMA}}


def connect(url):
    import aiohttp

    @functools.cache
    def session():
        headers = {"Authorization": f"Bearer {KEY}"}
        return aiohttp.ClientSession(url + "/", headers=headers, connector=aiohttp.TCPConnector(limit=0))

    return session


def chain(session, length):
    async def call(text):
        body = {"model": MODEL, "messages": messages(text), "response_format": FORMAT}
        async with session().post("chat/completions", json=body) as response:
            reply = await response.json()
        return SimpleNamespace(**json.loads(reply["choices"][0]["message"]["content"]))

    return in_sequence([call] * length)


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
