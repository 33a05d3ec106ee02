"""The flock that worker processes load. Its agents note what they do in the working folder."""

import asyncio
import os
from pathlib import Path

from flock import Flock, FlockAgent, FlockContext, Limits, agent
from flock.agents import HumanAgent, MapAgent
from flock.routers import ConditionalRouter, DefaultRouter
from flock.testing import ScriptedModel, tool_call


def note(what):
    with Path("notes.txt").open("a") as notes:
        notes.write(f"{what} {os.getpid()}\n")


async def held():
    note("held")
    while not Path("go").exists():
        await asyncio.sleep(0.05)


def reply(request):
    note("model")
    last = request.messages[-1]
    return "ok" if not request.tools else {"said": last["content"]} if last["role"] == "tool" else tool_call("pay")


async def pay() -> str:
    note("pay")
    await held()
    return "paid"


@agent(output="said")
async def think(context: FlockContext) -> str:
    said = await context.complete("Think.")
    await held()
    return said.text


@agent(output="pid")
async def where(item: int) -> int:
    await asyncio.sleep(0.3)
    return os.getpid()


@agent(
    output="n: int", router=ConditionalRouter(condition_context_key="n", expected_number=5000, failure_agent="count")
)
async def count(n: int) -> int:
    return n + 1


@agent(output="size")
async def measure(text: str) -> int:
    return len(text)


@agent(output="text", router=DefaultRouter(hand_off=measure))
async def grow(text: str) -> str:
    return text + "!"


@agent(output="square")
async def square(item: int) -> int:
    return item * item


flock = Flock(
    model=ScriptedModel(reply),
    limits=Limits(max_steps=6000),
    agents=[
        count,
        think,
        grow,
        FlockAgent("clerk", output="said", tools=[pay]),
        MapAgent("everywhere", agent=where),
        MapAgent("squares", agent=square),
        HumanAgent("review", output="stars: int"),
    ],
)
