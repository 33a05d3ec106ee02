"""Runs one workload once, checks that the work was done, and writes result.json.

python -m peers.worker ADAPTER OPTIONS WORKLOAD SIZE URL
"""

import importlib
import json
import os
import resource
import socket
import sys
import time

from .task import KILOBYTES, TICKET, TOOL_TURNS


def loopback_only():
    """Refuse other host names, so that nothing leaves the machine and no remote fetch is part of a timing."""
    resolve = socket.getaddrinfo

    def guarded(host, *args, **kwargs):
        if host not in ("127.0.0.1", b"127.0.0.1"):
            with open("refused.txt", "w") as file:
                file.write(str(host))
            raise socket.gaierror(socket.EAI_NONAME, "the benchmark is loopback only")
        return resolve(host, *args, **kwargs)

    socket.getaddrinfo = guarded


def peak_mib():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


def stopwatch():
    wall, cpu = time.perf_counter(), time.process_time()
    return lambda: {"cpu": time.process_time() - cpu, "wall": time.perf_counter() - wall, "mib": peak_mib()}


def expect(what, found, wanted):
    if found != wanted:
        sys.exit(f"{what}: {found}, not {wanted}")


def server_stats(url):
    from http.client import HTTPConnection

    connection = HTTPConnection(url.split("/")[2])
    connection.request("POST", "/stats")
    return json.load(connection.getresponse())


def w1(adapter, options, size, url):
    import asyncio

    client = adapter.connect(url, **options)
    agents = [adapter.chain(client, 1) for _ in range(2)]

    async def first_call():
        expect("label", await agents[0](f"ticket0 {TICKET}"), "ticket0x")
        return {"cpu": time.process_time(), "mib": peak_mib()}  # Since the process began.

    result = asyncio.run(first_call())
    expect("requests", server_stats(url)["requests"], 1)
    if adapter.__name__.endswith(".flock"):
        expect("LiteLLM was imported", "litellm" in sys.modules, "prefix" in options)
    return result


def w2(adapter, options, size, url):
    adapter.handoff(20, **options)()
    run = adapter.handoff(size, **options)
    stop = stopwatch()
    expect("steps", run(), size)
    return stop()


def w3(adapter, options, size, url):
    import mmap
    import sqlite3

    adapter.durable(4, "warm.db", **options)()
    run = adapter.durable(size, "state.db", **options)
    KILOBYTES.clear()
    stop = stopwatch()
    expect("steps", run(), size)
    result = stop()
    expect("kilobytes", len(KILOBYTES), size)
    sqlite3.connect("state.db").execute("PRAGMA wal_checkpoint(TRUNCATE)")
    with open("state.db", "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as stored:
        for text in (*KILOBYTES[:: max(size // 3, 1)], KILOBYTES[-1]):
            ends = text[:32].encode(), text[-32:].encode()  # A page's edge may cut through one.
            expect("a step is on disk", any(stored.find(end) >= 0 for end in ends), True)
    return result | {"bytes": os.path.getsize("state.db")}


def model_calls(adapter, options, size, url, length, warmups, together, tools=False):
    import asyncio

    client = adapter.connect(url, **options)
    run = adapter.tool_loop(client) if tools else adapter.chain(client, length)
    tickets = [f"ticket{number} {TICKET}" for number in range(size)]

    async def measure():
        for number in range(size, size + warmups):
            await run(f"ticket{number} {TICKET}")
        server_stats(url)
        stop = stopwatch()
        labels = await asyncio.gather(*map(run, tickets)) if together else [await run(text) for text in tickets]
        result = stop() | server_stats(url)
        expect("right labels", sum(label == f"ticket{n}{'x' * length}" for n, label in enumerate(labels)), size)
        expect("requests", result["requests"], size * (length + tools))
        return result

    result = asyncio.run(measure())
    if "journal" in options:
        expect("runs in the journal", adapter.finished_runs(options["journal"]), size + warmups)
    return result


def w4(adapter, options, size, url):
    return model_calls(adapter, options, size, url, length=1, warmups=10, together=False)


def w5(adapter, options, size, url):
    return model_calls(adapter, options, size, url, length=3, warmups=1, together=True)


def w6(adapter, options, size, url):
    import asyncio

    run = adapter.stream(adapter.connect(url, **options))

    async def measure():
        await run(f"ticket{size} {TICKET}")
        server_stats(url)
        stop = stopwatch()
        heard = await asyncio.gather(*(run(f"ticket{number} {TICKET}") for number in range(size)))
        result = stop() | server_stats(url)
        expect("whole streams", sum(pieces == [f"ticket{n}x "] * 200 for n, pieces in enumerate(heard)), size)
        return result

    return asyncio.run(measure())


def w7(adapter, options, size, url):
    return model_calls(adapter, options, size, url, length=TOOL_TURNS, warmups=2, together=False, tools=True)


if __name__ == "__main__":
    name, options, workload, size, url = sys.argv[1:]
    loopback_only()
    adapter = importlib.import_module(f"peers.adapters.{name}")
    result = globals()[workload](adapter, json.loads(options), int(size), url)
    with open("result.json", "w") as file:
        json.dump(result, file)
