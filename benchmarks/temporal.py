"""Runs on 1, 2 and 4 Temporal workers, with agents that wait on a slow model.

python benchmarks/temporal.py        (needs `temporal` on the PATH)
"""

import asyncio
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from flock import Flock, FlockAgent
from flock.routers import DefaultRouter
from flock.temporal import Temporal
from flock.testing import ScriptedModel

MODEL_SECONDS, SLOTS, RUNS, AGENTS = 1.0, 5, 80, 3


async def slow_reply(request):
    await asyncio.sleep(MODEL_SECONDS)
    return {"text": "A short answer."}


def link(index):
    router = DefaultRouter(hand_off=f"agent{index + 1}") if index + 1 < AGENTS else None
    return FlockAgent(f"agent{index}", input="text", output="text", router=router)


flock = Flock(model=ScriptedModel(slow_reply), agents=map(link, range(AGENTS)))


def cpu(*processes):
    return sum(sum(psutil.Process(process.pid).cpu_times()[:2]) for process in processes)


def measure(server, count, store):
    flock.temporal = Temporal(server.address, queue=f"of-{count}", store=store)
    options = ["--temporal", server.address, "--queue", f"of-{count}", "--store", store, "--concurrency", str(SLOTS)]
    command = [sys.executable, "-m", "flock", "worker", __file__, "--no-journal", *options]
    workers = [subprocess.Popen(command, stderr=subprocess.PIPE) for _ in range(count)]
    try:
        for worker in workers:
            worker.stderr.readline()
        list(flock.run_batch(None, [{"text": "Warm up."}] * SLOTS * count, concurrency=RUNS))

        def clocks():
            return time.monotonic(), cpu(*workers), cpu(server.process), time.process_time()

        before = clocks()
        outcomes = list(flock.run_batch(None, [{"text": "A question."}] * RUNS, concurrency=2 * SLOTS * count))
        wall, *spent = (after - start for after, start in zip(clocks(), before, strict=True))
    finally:
        for worker in workers:
            worker.kill()
    assert all(outcome.result.run.usage.calls == AGENTS for outcome in outcomes)
    steps = RUNS * AGENTS
    each = " | ".join(f"{seconds / steps * 1000:.1f} ms" for seconds in spent)
    print(f"| {count} | {steps / wall:.1f} | {SLOTS * count / MODEL_SECONDS:.0f} | {each} |")


if __name__ == "__main__":
    sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
    from support.temporal import TemporalServer

    print("| Workers | Steps a second | At best | Workers' CPU a step | Server's | Client's |\n" + "|---" * 6 + "|")
    with tempfile.TemporaryDirectory() as folder, TemporalServer(Path(folder)) as server:
        for count in (1, 2, 4):
            measure(server, count, folder)
