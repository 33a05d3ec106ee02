"""What sleeping runs cost a server, how soon it wakes one, and whether kills lose or double a wake-up.

python benchmarks/waking.py [--runs 100000] [--kills 50]
"""

import argparse
import os
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import psutil

from flock import Flock, FlockContext, agent
from flock.journal import Journal

FILE = Path(__file__).resolve()


@agent(output="done")
async def sleeper(seconds: float, context: FlockContext) -> bool:
    await context.wait_for("alarm", timeout=seconds)
    await context.recorded("note", {}, lambda: note(context.run_id), read_only=True)
    return True


def note(run_id):
    with Path("woken").open("a") as file:
        print(run_id, time.time(), file=file)


def flock():
    return Flock("sleepers", agents=[sleeper], journal="runs.db")


def serve():
    command = [sys.executable, "-m", "flock", "serve", f"{FILE}:flock", "--port", "0"]
    server = subprocess.Popen(command, stderr=subprocess.PIPE)
    server.stderr.readline()
    return server


def woken():
    return [line.split() for line in Path("woken").read_text().splitlines()] if Path("woken").exists() else []


def idle_and_delay(count):
    sleepers = flock()
    for _ in sleepers.run_batch(inputs=({"seconds": 10**6} for _ in range(count)), concurrency=200):
        pass
    with serve() as server:
        time.sleep(2)
        before = sum(psutil.Process(server.pid).cpu_times()[:2])
        time.sleep(20)
        print(f"{count:,} sleep; idle: {(sum(psutil.Process(server.pid).cpu_times()[:2]) - before) / 20:.2%} of a core")
        due = {}
        for number in range(20):
            run = sleepers.run(input={"seconds": 1 + number / 7}).run
            due[run.id] = run.pending[0].due.timestamp()
        time.sleep(7)
        server.kill()
    delay = max(float(at) - due[id] for id, at in woken())
    print(f"{len(woken())} of 20 woken, at most {delay:.2f} s after they were due")


def kills(count):
    sleepers, chance, ids = flock(), random.Random(0), []
    for _ in range(count):
        with serve() as server:
            ids += [sleepers.run(input={"seconds": chance.uniform(0.01, 0.5)}).run.id for _ in range(40)]
            time.sleep(chance.uniform(0, 0.6))
            server.kill()
    time.sleep(1)
    sleepers.wake()
    journal = Journal("runs.db")
    runs = [journal.read(run_id) for run_id in ids]
    ends = Counter((run.status, sum(e.kind == "answer" for step in run.steps for e in step.effects)) for run in runs)
    print(f"{count} kills, {len(ids):,} runs; by status and recorded wake-ups: {dict(ends)}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--runs", type=int, default=100_000)
    parser.add_argument("--kills", type=int, default=50)
    options = parser.parse_args()
    for measure, size in ((idle_and_delay, options.runs), (kills, options.kills)):
        with tempfile.TemporaryDirectory() as folder:
            os.chdir(folder)
            measure(size)
