"""Forgetting a session, a customer and a tenant, in a journal and in one ten times as large, while others work.

python benchmarks/forgetting.py [--runs 500] [--sqlite]

Each run is a turn of a session, with a message of 3 KB, a cached reply and a stored value. Meanwhile another process
makes one short run after another, and holds ten more whose leases last 3 s. The two journals take turns, and the
deletions' times are medians. A session has two runs, a customer three and a tenant 55.
"""

import argparse
import asyncio
import multiprocessing
import os
import sys
import tempfile
import time
from itertools import product
from pathlib import Path
from statistics import median

from flock import Flock, FlockContext, agent
from flock.agents import TextAgent
from flock.testing import ScriptedModel

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.postgres import PostgresServer

SAMPLES, TENANT_RUNS = 5, 60


def desk(journal):
    @agent(output="message", router=TextAgent("bot"))
    async def note(message: str, context: FlockContext) -> str:
        await context.store.put(f"notes of {context.owner}", context.run_id, "noted")
        return message

    return Flock(model=ScriptedModel(lambda request: "Noted."), agents=[note], journal=journal, cache=True)


async def fill(flock, tenant, runs):
    async def chat(customer):
        for session in ("first", "first", "second"):
            await flock.run_async(input={"message": os.urandom(1500).hex()}, owner=(tenant, customer), session=session)

    customers = range(runs // 3)
    for start in customers[::20]:
        await asyncio.gather(*map(chat, customers[start : start + 20]))


def neighbour(journal, pipe):
    """Sends its longest run's seconds, and the number of leases that it lost."""
    os.environ["FLOCK_LEASE_SECONDS"] = "3"

    async def main():
        over = asyncio.Event()

        @agent(output="done")
        async def work(holds: bool, text: str) -> bool:
            return holds and await over.wait()

        flock = Flock(agents=[work], journal=journal)
        held = [asyncio.create_task(flock.run_async(input={"holds": True, "text": ""})) for _ in range(10)]
        await asyncio.sleep(0.5)
        pipe.send("ready")
        longest, lapsed = 0.0, set()
        while not pipe.poll():
            began = time.monotonic()
            await flock.run_async(input={"holds": False, "text": os.urandom(1500).hex()})
            longest = max(longest, time.monotonic() - began)
            lapsed |= {row.id for row in flock.run_service.store().abandoned()}
            await asyncio.sleep(0.01)
        over.set()
        await asyncio.gather(*held)
        pipe.send((longest, len(lapsed)))

    asyncio.run(main())


WAYS = [
    lambda flock, tenant: flock.forget_session("first", owner=(tenant, 0)),
    lambda flock, tenant: flock.forget_owner((tenant, 1)),
    lambda flock, tenant: flock.forget_owner(tenant),
]


class Trial:
    def __init__(self, journal, runs):
        self.flock, self.runs, self.times = desk(journal), runs, {way: [] for way in WAYS}
        asyncio.run(fill(self.flock, "staying", runs - SAMPLES * TENANT_RUNS))
        for sample in range(SAMPLES):
            asyncio.run(fill(self.flock, f"leaving {sample}", TENANT_RUNS))

    def start_neighbour(self):
        context = multiprocessing.get_context("spawn")
        self.pipe, theirs = context.Pipe()
        context.Process(target=neighbour, args=(self.flock.journal, theirs)).start()
        self.pipe.recv()

    def forget(self, way, sample):
        began = time.monotonic()
        assert way(self.flock, f"leaving {sample}").runs
        self.times[way].append(time.monotonic() - began)

    def row(self):
        self.pipe.send("stop")
        longest, lost = self.pipe.recv()
        shown = " | ".join(f"{seconds * 1000:,.0f}" for seconds in [*map(median, self.times.values()), longest])
        return f"{self.runs:,} | {shown} | {lost}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=500, help="Of the smaller journal.")
    parser.add_argument("--sqlite", action="store_true", help="In place of PostgreSQL.")
    given = parser.parse_args()
    with PostgresServer(fsync=True) as server, tempfile.TemporaryDirectory() as folder:
        trials = [
            Trial(Path(folder, f"{size}.db") if given.sqlite else server.new_database(), size)
            for size in (given.runs, 10 * given.runs)
        ]
        for trial in trials:
            trial.start_neighbour()
        for way, sample, trial in product(WAYS, range(SAMPLES), trials):
            trial.forget(way, sample)
        print("| Runs | A session, ms | A customer, ms | A tenant, ms | Another's longest run, ms | Leases lost |")
        print("|---|---|---|---|---|---|")
        for trial in trials:
            print(f"| {trial.row()} |")


if __name__ == "__main__":
    main()
