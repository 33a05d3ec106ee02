"""Hold many runs at once in `flockctl serve`, kill the server, and count the runs that finish after its restart.

python benchmarks/serve.py [RUNS]
"""

import asyncio
import io
import json
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import aiohttp
import psutil
from pydantic import BaseModel

from flock import Flock, agent
from flock.routers import DefaultRouter


@agent(output="twice: int", router=DefaultRouter(hand_off="wait"))
async def double(n: int):
    with Path("steps").open("a") as steps:
        print(n, file=steps)
    return {"twice": 2 * n}


@agent(output="answer: int")
async def wait(twice: int):
    while Path("hold").exists():
        await asyncio.sleep(1)
    return {"answer": twice}


class Item(BaseModel):
    n: int
    name: str


@agent
async def count(items: list[Item]) -> int:
    return len(items)


flock, counter = Flock("benchmark", agents=[double, wait]), Flock("counter", agents=[count])


@contextmanager
def server(folder, runs, name="flock"):
    command = [sys.executable, "-m", "flock", "serve", f"{__file__}:{name}", "--port", "0", "--max-runs", str(runs)]
    with subprocess.Popen(command, cwd=folder, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield process.stderr.readline().split()[-1], psutil.Process(process.pid)
        finally:
            process.kill()


async def call(client, method, path, **request):
    async with client.request(method, path, raise_for_status=True, **request) as response:
        return await response.json()


async def main(runs, folder):
    with server(folder, runs) as (url, process):
        async with aiohttp.ClientSession(url) as client:
            seconds = []
            for _ in range(200):
                began = time.perf_counter()
                await call(client, "POST", "/runs", json={"n": -1})
                seconds.append(time.perf_counter() - began)
            print(f"One two-step run, waited for: {statistics.median(seconds) * 1000:.1f} ms (median of 200)")

            (folder / "hold").touch()
            memory, began = process.memory_info().rss, time.perf_counter()
            held = await asyncio.gather(*(call(client, "POST", "/runs?wait=false", json={"n": n}) for n in range(runs)))
            took, grown = time.perf_counter() - began, process.memory_info().rss - memory
            running = sum(run["status"] == "running" for run in held)
            print(f"{running:,} runs in flight after {took:.1f} s, in {grown / 2**20:.0f} MiB more memory")
    (folder / "hold").unlink()
    began = time.perf_counter()
    with server(folder, runs) as (url, _):
        async with aiohttp.ClientSession(url) as client:
            ended = await asyncio.gather(*(call(client, "GET", f"/runs/{run['id']}?wait=true") for run in held))
    right = sum(run["outputs"] == {"answer": 2 * n} for n, run in enumerate(ended))
    steps = [n for n in (folder / "steps").read_text().split() if n != "-1"]
    print(f"After SIGKILL and a restart, {right:,} gave the right answer within {time.perf_counter() - began:.1f} s")
    print(f"Lost: {runs - right}. Steps taken twice: {len(steps) - len(set(steps))}")
    with server(folder, runs, "counter") as (url, process):
        async with aiohttp.ClientSession(url) as client:
            await large_request(client, process)


async def large_request(client, process):
    body = json.dumps({"items": [{"n": n, "name": "x"} for n in range(380_000)]}, separators=(",", ":")).encode()

    async def send():
        async with client.post("/runs", data=io.BytesIO(body), raise_for_status=True) as response:
            return await response.read()

    large, longest, memory, began = asyncio.create_task(send()), 0, 0, time.perf_counter()
    while not large.done():
        asked = time.perf_counter()
        await call(client, "GET", "/health")
        longest, memory = max(longest, time.perf_counter() - asked), max(memory, process.memory_info().rss)
        await asyncio.sleep(0.01)
    took = f"{time.perf_counter() - began:.1f} s and {memory / 2**20:.0f} MiB"
    assert json.loads(large.result())["outputs"] == {"count": 380_000}
    print(f"A request of {len(body) / 1e6:.1f} MB took {took}, and held another client up for at most {longest:.2f} s")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(main(int(sys.argv[1]) if sys.argv[1:] else 1000, Path(folder)))
