"""Seeded programs give the same results, paths, errors and acts in a deferred batch as in an ordinary one."""

import asyncio
import json
import os
import random
import re
import zlib
from collections import Counter
from itertools import pairwise

import pytest
from support.batches import EXPIRES, ChatBatches, MessageBatches, ResponsesBatches
from support.servers import answer, http_error, tool_call

from flock import (
    Deferred,
    Flock,
    FlockAgent,
    FlockContext,
    FlockRouter,
    HandOffRequest,
    Limits,
    ModelError,
    StillWaitingError,
    agent,
    tool,
)
from flock.agents import MapAgent, VoteAgent

FIELDS = {"input": "text", "output": "text"}
ROWS = [{"text": f"<<{number}>>"} for number in range(5)]


def model_of(seed):
    """What it says depends only on what it is asked."""

    def reply(body):
        sent = json.dumps(body)
        turns = body.get("messages") or body["input"]
        mark = zlib.crc32(f"{seed} {re.findall(r'<<[0-9]+>>', sent)} {len(turns)}".encode())
        if mark % 19 == 0:
            return http_error(400, "This was flagged.")
        if mark % 23 == 0:
            return http_error(500, "Down.", {"retry-after": "0"})
        if mark % 29 == 0:
            return answer("{", finish="length")
        if "[settled" not in sent and '"pay"' in sent:
            return tool_call("pay", what=f"<<{mark}>>")
        if "[helped" not in sent and '"name": "helper' in sent and len(turns) < 3:
            return tool_call(re.search(r'"name": "(helper\w*)"', sent)[1], text=f"<<{mark}>>")
        return "no JSON" if mark % 7 == 0 else {"text": f"<<{mark}>>"}

    return reply


def new_agent(chance, name, acts, depth=1):
    @tool
    def pay(what: str) -> str:
        acts[name, what] += 1
        return "[settled]"

    @agent(name=name, output="text")
    async def gathers(text: str, context: FlockContext) -> str:
        asked = (context.complete([{"role": "user", "content": f"{text} <<{n}>>"}]) for n in range(2))
        found = await asyncio.gather(*asked, return_exceptions=True)
        return "".join("<<0>>" if isinstance(reply, BaseException) else reply.text for reply in found)

    @agent(name=name, output="text")
    async def survives(text: str, context: FlockContext) -> str:
        try:
            text = (await context.complete([{"role": "user", "content": text}])).text
        except ModelError:
            text += "<<1>>"
        return (await context.complete([{"role": "user", "content": f"{text} <<2>>"}])).text

    kind = chance.choice(["plain", "pays", "gathers", "survives", *["delegates", "maps", "votes"] * depth])
    if kind == "maps":
        each = MapAgent(f"{name}_each", agent=new_agent(chance, f"{name}_item", acts, 0), over="text_items")
        each.errors_into = "errors"

        @agent(name=name, output="text")
        async def maps(text: str, context: FlockContext) -> str:
            items = [{"text": f"{text} <<{n}>>"} for n in range(3)]
            return str((await context.call(each, {"text_items": items}))["results"])

        return maps
    if kind == "votes":
        return VoteAgent(name, agent=FlockAgent(f"{name}_voter", **FIELDS), n=3)
    if kind == "delegates":
        return FlockAgent(name, tools=[new_agent(chance, f"helper_{name}", acts, 0)], **FIELDS)
    plain = FlockAgent(name, tools=[pay] * (kind == "pays"), **FIELDS)
    return {"gathers": gathers, "survives": survives}.get(kind, plain)


class ByText(FlockRouter):
    def __init__(self, *ways):
        super().__init__()
        self.ways = ways

    async def route(self, current_agent, result, context):
        return HandOffRequest(self.ways[zlib.crc32(result["text"].encode()) % 4 == 0])


def flock_of(seed, server, journal, acts):
    chance = random.Random(seed)
    agents = [new_agent(chance, f"step{number}", acts) for number in range(chance.randint(1, 4))]
    for first, second in pairwise(agents):
        first.handoff_router = ByText(second.name, agents[-1].name)
    return Flock(model=server.model(), agents=agents, journal=journal)


def summary(outcome):
    run = outcome.error.run if outcome.error else outcome.result.run
    return outcome.status, run.path, outcome.error and (type(outcome.error), str(outcome.error)), run.state.get("text")


@pytest.mark.parametrize("seed", range(int(os.environ.get("DEFERRED_SEEDS", 24))))
def test_a_deferred_batch_ends_like_an_ordinary_one(seed, journal):
    chance = random.Random(seed)
    acts, deferred_acts = Counter(), Counter()
    with [ChatBatches, ResponsesBatches, MessageBatches][seed % 3](model_of(seed)) as server:
        server.is_typed = False
        ordinary = list(flock_of(seed, server, journal, acts).run_batch(inputs=ROWS))
        answered = sum((o.error or o.result).run.usage.calls for o in ordinary)
        server.live.clear()
        server.fate = lambda body: EXPIRES if chance.random() < 0.1 else None
        limits = Limits(
            max_calls=answered + 3 if chance.random() < 0.3 and not any(o.error for o in ordinary) else None
        )
        for _ in range(200):
            options = Deferred(wait=chance.random() < 0.2)
            server.holds = not options.wait and chance.random() < 0.2
            try:
                flock = flock_of(seed, server, journal, deferred_acts)
                deferred = list(flock.run_batch(inputs=ROWS, deferred=options, limits=limits))
                break
            except StillWaitingError:
                continue
    assert list(map(summary, deferred)) == list(map(summary, ordinary))
    assert deferred_acts == acts
    assert sum((o.error or o.result).run.usage.calls for o in deferred) == len(server.batched)
    assert (server.live, server.leftovers) == ([], [])
