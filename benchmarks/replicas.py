"""Chats on three replicas that share PostgreSQL, while replicas and the database are killed at random.

python benchmarks/replicas.py [--chats 1000] [--turns 3] [--kills 50]

Each turn makes one payment. Clients repeat a request, under its idempotency key, until some replica has finished it.
If a payment was cut off they look in the ledger and say whether it was made, as a person would. The exit status is 1
if a turn is lost, doubled or out of order, or a payment is repeated.
"""

import argparse
import asyncio
import os
import random
import socket
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import aiohttp

from flock import Flock
from flock.agents import TextAgent
from flock.journal import Journal
from flock.testing import ScriptedModel, tool_call

LEASE_SECONDS, CHATS_AT_ONCE = 3, 50


async def pay(turn: str) -> str:
    with Path("ledger").open("a") as ledger:
        print(turn, file=ledger)
    await asyncio.sleep(0.02)
    return "paid"


async def reply(request):
    flock.model.requests.clear()
    await asyncio.sleep(0.1)
    said = [message["content"] for message in request.messages if message["role"] == "user"]
    return ",".join(said) if request.messages[-1]["role"] == "tool" else tool_call("pay", turn=said[-1])


flock = Flock("chat", model=ScriptedModel(reply), agents=[TextAgent("bot", tools=[pay])])


class Replica:
    def __init__(self, journal):
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        self.url, self.process = f"http://127.0.0.1:{port}", None
        self._command = [sys.executable, "-m", "flock", "serve", __file__, "--port", str(port)]
        self._environment = os.environ | {"FLOCK_JOURNAL": journal, "FLOCK_LEASE_SECONDS": str(LEASE_SECONDS)}

    async def start(self):
        while True:  # It exits if the database is down just then.
            self.process = subprocess.Popen(self._command, env=self._environment, stderr=subprocess.PIPE, text=True)
            if (await asyncio.to_thread(self.process.stderr.readline)).startswith("Serving"):
                return
            self.kill()

    def kill(self):
        self.process.kill()
        self.process.communicate()


async def take_turn(client, replicas, chat, text, tally):
    while True:
        url = random.choice(replicas).url
        try:
            request = {"params": {"session": chat}, "json": {"message": text}, "headers": {"Idempotency-Key": text}}
            async with client.post(f"{url}/runs", **request) as response:
                run = await response.json()
            if run.get("status") == "finished":
                return run["outputs"]["reply"]
            if run.get("status") in ("failed", "cancelled"):
                return run["error"]
            for question in run.get("pending", ()):
                answer = {"run_again": text not in Path("ledger").read_text().split(), "result": "paid"}
                async with client.post(
                    f"{url}/runs/{run['id']}/answer", json={"question": question["id"], "answer": answer}
                ) as sent:
                    tally["payments asked about"] += sent.status == 200
        except aiohttp.ClientError:
            tally["requests sent again"] += 1
        await asyncio.sleep(0.1)


async def main(server, chats, turns, kills):
    journal, tally, slots = server.new_database(), Counter(), asyncio.Semaphore(CHATS_AT_ONCE)
    replicas, began = [Replica(journal) for _ in range(3)], time.monotonic()

    async def chat(name):
        texts = [f"{name}.{turn}" for turn in range(turns)]
        async with slots:
            for turn, text in enumerate(texts, 1):
                tally["wrong replies"] += await take_turn(client, replicas, name, text, tally) != ",".join(texts[:turn])
                tally["turns"] += 1
                while tally["turns"] > (tally["kills"] + 1) * chats * turns / (kills + 1):  # So that kills meet work.
                    await asyncio.sleep(0.05)
        return texts

    async def havoc():
        for kill in range(kills):
            while tally["turns"] < kill * chats * turns / (kills + 1):
                await asyncio.sleep(0.01)
            tally["kills"] += 1
            await asyncio.sleep(random.uniform(0.1, 0.6))
            (replica := random.choice(replicas)).kill()
            if kill == kills // 2:
                server.kill()
                await asyncio.to_thread(server.start)
            await replica.start()

    try:
        await asyncio.gather(*(replica.start() for replica in replicas))
        async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as client:
            *said, _ = await asyncio.gather(*(chat(f"chat{n}") for n in range(chats)), havoc())
    finally:
        for replica in replicas:
            replica.kill()
    stored, paid = Journal(journal), Counter(Path("ledger").read_text().split())
    for n, texts in enumerate(said):
        tally["wrong histories"] += [m["content"] for m in stored.messages(f"chat{n}") if m["role"] == "user"] != texts
        tally["wrong payments"] += sum(paid[text] != 1 for text in texts)
    print(f"In {time.monotonic() - began:.0f} s, with one kill of the database:", dict(tally))
    return any(count for what, count in tally.items() if what.startswith("wrong"))


if __name__ == "__main__":
    sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
    from support.postgres import PostgresServer

    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for option, default in {"chats": 1000, "turns": 3, "kills": 50}.items():
        parser.add_argument(f"--{option}", type=int, default=default)
    arguments = parser.parse_args()
    random.seed(0)
    with tempfile.TemporaryDirectory() as folder, PostgresServer(fsync=True) as postgres:
        os.chdir(folder)
        sys.exit(asyncio.run(main(postgres, **vars(arguments))))
