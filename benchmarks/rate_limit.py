"""A batch with default settings against loopback servers that answer 429 above a fixed rate.

python benchmarks/rate_limit.py [--seconds 30] [--rate 10]

Each batch has enough rows to need about that many seconds. The cases mostly wait, so they run side by side.
The exit status is 1 if a row is lost or a batch takes over 1.25 times the shortest possible time.
"""

import argparse
import asyncio
import itertools
import math
import socket
import sys
import time

from aiohttp import web

from flock import Flock, FlockAgent, Model

LATENCY = 0.05
TARGET = 1.25


class TokenBucket:
    """Holds one second's requests, and refills evenly."""

    def __init__(self, rate):
        self.rate, self.level, self.last = rate, rate, 0.0

    def wait(self, now):
        self.level, self.last = min(self.rate, self.level + (now - self.last) * self.rate), now
        if self.level < 1:
            return (1 - self.level) / self.rate
        self.level -= 1
        return 0


class FixedWindow:
    """Starts counting afresh every second."""

    def __init__(self, rate):
        self.rate, self.window, self.used = rate, 0, 0

    def wait(self, now):
        if int(now) != self.window:
            self.window, self.used = int(now), 0
        self.used += 1
        return 0 if self.used <= self.rate else self.window + 1 - now


async def measure(limiter, advises, concurrency, rows):
    """The batch's seconds, the rows that it lost and the 429s that it met."""
    first, refused = None, 0

    async def complete(request):
        nonlocal first, refused
        asked = (await request.json())["messages"][-1]["content"]
        first = first or time.monotonic()
        if wait := limiter.wait(time.monotonic() - first):
            refused += 1
            headers = {"Retry-After": str(math.ceil(wait))} if advises else {}
            return web.json_response({"error": {"message": "Too many requests."}}, status=429, headers=headers)
        await asyncio.sleep(LATENCY)
        number = int("".join(filter(str.isdigit, asked)))
        return web.json_response({"choices": [{"message": {"content": f'{{"echo": {number}}}'}}]})

    app = web.Application()
    app.router.add_post("/v1/chat/completions", complete)
    runner, listener = web.AppRunner(app), socket.create_server(("127.0.0.1", 0))
    await runner.setup()
    await web.SockSite(runner, listener, backlog=4096).start()
    model = Model("openai/limited", f"http://127.0.0.1:{listener.getsockname()[1]}/v1", "mock")
    flock = Flock(model=model, agents=[FlockAgent("echo", input="n: int", output="echo: int")])
    outcomes = await flock.run_batch("echo", [{"n": n} for n in range(rows)], concurrency=concurrency)
    seconds = time.monotonic() - first
    await runner.cleanup()
    right = sum(not outcome.error and outcome.result.echo == n for n, outcome in enumerate(outcomes))
    return seconds, rows - right, refused


async def main(seconds, rate, concurrencies):
    # Either limiter serves one second's requests at once, and the last of the rest after `seconds`.
    rows, shortest = rate * (seconds + 1), seconds + LATENCY
    cases = list(itertools.product((TokenBucket, FixedWindow), (True, False), concurrencies))
    results = await asyncio.gather(*(measure(kind(rate), *rest, rows) for kind, *rest in cases))
    print(f"{rows:,} rows at {rate} requests a second: {shortest:.1f} s at best.\n")
    print("| Limiter | Retry-After | Concurrency | Time ÷ shortest | Rows lost | 429s |\n" + "|---" * 6 + "|")
    for (kind, advises, concurrency), (took, lost, refused) in zip(cases, results, strict=True):
        cells = kind.__name__, "yes" if advises else "no", concurrency, f"{took / shortest:.2f}", lost, refused
        print("|", " | ".join(map(str, cells)), "|")
    return all(took <= TARGET * shortest and not lost for took, lost, _ in results)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seconds", type=int, default=30)
    parser.add_argument("--rate", type=int, default=10, help="requests a second")
    parser.add_argument("--concurrency", type=int, nargs="+", default=[2, 8, 200])
    args = parser.parse_args()
    sys.exit(not asyncio.run(main(args.seconds, args.rate, args.concurrency)))
