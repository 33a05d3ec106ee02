"""A durable step on one PostgreSQL server: Flock beside LangGraph's checkpointer and DBOS.

pip install langgraph langgraph-checkpoint-postgres psycopg-pool dbos
python benchmarks/postgres.py [--repeat 3]

Each step of a run adds one to a counter and gives 1 KB of random text, and is committed before the next begins.
One run of 500 steps gives the client's CPU a step; 200 runs of 20 steps at once give the steps a second. Each sample
is a fresh process and database, after a run to warm up. The server syncs its commits, and shares the cores.
"""

import argparse
import asyncio
import json
import os
import subprocess
import sys
import time
import uuid
from contextlib import asynccontextmanager
from pathlib import Path
from statistics import median
from typing import TypedDict

POOL = 20


def text():
    return os.urandom(500).hex()


@asynccontextmanager
async def flock(url):
    from flock import Flock, Limits, agent
    from flock.routers import SwitchRouter

    @agent(output="n: int, text: str, more: bool", router=SwitchRouter(on="more", cases={True: "step", False: None}))
    async def step(n: int, steps: int) -> dict:
        return {"n": n + 1, "text": text(), "more": n + 1 < steps}

    built = Flock(agents=[step], journal=url, limits=Limits(max_steps=None))

    async def run(steps):
        return (await built.run_async(input={"n": 0, "steps": steps})).n

    yield run


class State(TypedDict):
    n: int
    steps: int
    text: str


@asynccontextmanager
async def langgraph(url):
    from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
    from langgraph.graph import END, START, StateGraph
    from psycopg_pool import AsyncConnectionPool

    async def step(state):
        return {"n": state["n"] + 1, "text": text()}

    async def after(state):
        return "step" if state["n"] < state["steps"] else END

    graph = StateGraph(State).add_node(step).add_edge(START, "step").add_conditional_edges("step", after)
    async with AsyncConnectionPool(url, max_size=POOL, kwargs={"autocommit": True}, open=False) as pool:
        await (saver := AsyncPostgresSaver(pool)).setup()
        compiled = graph.compile(checkpointer=saver)

        async def run(steps):
            config = {"configurable": {"thread_id": uuid.uuid4().hex}, "recursion_limit": steps + 5}
            return (await compiled.ainvoke({"n": 0, "steps": steps}, config, durability="sync"))["n"]

        yield run


@asynccontextmanager
async def dbos(url):
    from dbos import DBOS

    DBOS(config={"name": "benchmark", "system_database_url": url, "sys_db_pool_size": POOL, "log_level": "ERROR"})

    @DBOS.step()
    async def step(n):
        return n + 1, text()

    @DBOS.workflow()
    async def run(steps):
        n = 0
        while n < steps:
            n, _ = await step(n)
        return n

    DBOS.launch()
    yield run


PEERS = {peer.__name__: peer for peer in (flock, langgraph, dbos)}


async def sample(peer, url):
    async with PEERS[peer](url) as run:
        await run(20)
        cpu = time.process_time()
        assert await run(500) == 500
        cpu, began = time.process_time() - cpu, time.perf_counter()
        assert await asyncio.gather(*(run(20) for _ in range(200))) == [20] * 200
        print(json.dumps([cpu / 500 * 1e6, 200 * 20 / (time.perf_counter() - began)]), flush=True)
        os._exit(0)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--repeat", type=int, default=3)
    parser.add_argument("--sample", nargs=2, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.sample:
        asyncio.run(sample(*arguments.sample))
    sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
    from support.postgres import PostgresServer

    samples = {peer: [] for peer in PEERS}
    with PostgresServer(fsync=True) as server:
        for peer in [*PEERS] * arguments.repeat:
            printed = subprocess.check_output([sys.executable, __file__, "--sample", peer, server.new_database()])
            samples[peer].append(json.loads(printed.splitlines()[-1]))
    print("| | CPU a step, µs | Steps a second, 200 runs at once |\n|---|---|---|")
    for peer, taken in samples.items():
        print(f"| {peer} |", " | ".join(f"{median(figures):,.0f}" for figures in zip(*taken, strict=True)), "|")
