"""Whether Flock's cost per unit stays level at ten times the size, and whether many runs leak.

python benchmarks/growth.py cost [--repeat 3] [--workloads w2 w5]
python benchmarks/growth.py long [--repeat 3]
python benchmarks/growth.py leaks [--runs 100000] [--kinds plain model]

`cost` has the workloads of benchmarks/peers, and `long` has journaled chats, loops and pauses.
 The exit status is 1 if a target is missed.
"""

import argparse
import asyncio
import gc
import multiprocessing
import os
import sqlite3
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from dataclasses import replace
from statistics import median

import psutil
from peers.plan import CASES, ROWS
from peers.sample import SampleError, allow_many_sockets, sample, server

from flock import Flock, FlockAgent, Limits, Model, agent
from flock.agents import HumanAgent, MapAgent, TextAgent
from flock.routers import SwitchRouter
from flock.testing import ScriptedModel, tool_call

PLAIN, JOURNALED = ROWS["flock"], ROWS["flock_journal"]
GROWING = [
    ("Hand-offs", "w2", PLAIN),
    ("Durable steps", "w3", PLAIN),
    ("Durable steps", "w3_long", PLAIN),
    ("Typed calls", "w4", PLAIN),
    ("Typed calls, journal on", "w4", JOURNALED),
    ("Concurrent chains", "w5", PLAIN),
    ("Concurrent chains, journal on", "w5", JOURNALED),
    ("Concurrent chains with no framework, for comparison", "w5", ROWS["floor"]),
]
MOST_GROWTH = 1.25

KINDS = ["plain", "failing", "model", "stream", "journal", "pause", "journal-pause"]
AT_ONCE = 10
# Caches, allocators and cancelled timers level off within these. One object or 50 bytes a run, 90,000 times, does not.
MOST_OBJECTS, MOST_MIB = 5000, 4


def cost(repeat, workloads, scale):
    allow_many_sockets()
    print("| Workload | Sizes | CPU µs a unit | At ten times | Growth | Target |\n" + "|---" * 6 + "|")
    held = True
    for label, key, row in GROWING:
        case = replace(CASES[key], size=2 * max(round(CASES[key].size * scale / 2), 1))
        if case.workload not in workloads:
            continue
        sizes = case.size, 10 * case.size
        try:
            turns = [[sample(row, case.workload, n, 600)["cpu"] / n * 1e6 for n in sizes] for _ in range(repeat)]
        except SampleError as error:
            sys.exit(f"{label}: {error}\n{error.details}")
        small, large = map(median, zip(*turns, strict=True))
        verdict = "" if row.adapter == "floor" else "met" if large <= MOST_GROWTH * small else "missed"
        held &= verdict != "missed"
        _print_row(
            label, f"{sizes[0]:,}, {sizes[1]:,}", f"{small:,.1f}", f"{large:,.1f}", f"{large / small:.2f}×", verdict
        )
    return held


def _text(size):
    return os.urandom(size // 2).hex()


def _scripted(reply, tokens=128_000):
    model = ScriptedModel(lambda request: model.requests.clear() or reply(request))
    model.context_tokens = lambda: tokens
    return model


async def chat(journal, turns, **options):
    flock = Flock(model=_scripted(lambda _: _text(800)), agents=[TextAgent("bot", **options)], journal=journal)
    for _ in range(turns):
        await flock.run_async(input={"message": _text(200)}, session="s")


async def changing_chat(journal, turns):
    async def instructions(context):
        return f"You help customers. It is now {time.time()}."

    await chat(journal, turns, instructions=instructions)


async def growing_list(journal, rounds):
    @agent(output="log: list, more: bool", router=SwitchRouter(on="more", cases={True: "grow", False: None}))
    async def grow(log: list) -> dict:
        return {"log": [*log, _text(500)], "more": len(log) + 1 < rounds}

    await Flock(agents=[grow], journal=journal, limits=Limits(max_steps=None)).run_async(input={"log": []})


async def pauses(journal, count):
    flock = Flock(
        agents=[HumanAgent("ask", output="said", router="ask")], journal=journal, limits=Limits(max_steps=None)
    )
    run = (await flock.run_async()).run
    for _ in range(count):
        run = (await flock.resume_async(run, _text(1000))).run


async def open_questions(journal, count):
    flock = Flock(agents=[MapAgent("all", agent=HumanAgent("ask", input="item", output="ok: bool"))], journal=journal)
    for question in (await flock.run_async(input={"items": list(range(count))})).run.pending:
        await flock.resume_async(question, True)


async def tool_loop(journal, turns):
    async def page() -> str:
        return _text(20_000)

    left = iter(range(turns, -1, -1))
    model = _scripted(lambda _: tool_call("page") if next(left) else "Done.", 32_000)
    reader = TextAgent("reader", tools=[page], max_turns=turns + 1)
    await Flock(model=model, agents=[reader], journal=journal).run_async(input={"message": "Read on."})


LONG = [
    ("A chat's turn of 1 KB", chat, 50),
    ("The same, with instructions that change", changing_chat, 50),
    ("A round that adds 500 bytes to a list", growing_list, 100),
    ("A pause, with an answer of 1 KB", pauses, 30),
    ("An answer to one of a fan-out's open questions", open_questions, 30),
    ("A tool's result of 20 KB, for a model of 32,000 tokens", tool_loop, 50),
    ("The same, once its context is full of notes", tool_loop, 500),
]
MOST_LONG_GROWTH = 1.5


def _per_unit(work, size):
    """CPU µs and journal bytes, without those of a journal's first use."""
    with tempfile.TemporaryDirectory() as folder:
        journal, taken = f"{folder}/runs.db", []
        for units in (2, size):
            began = time.process_time()
            asyncio.run(work(journal, units))
            seconds = time.process_time() - began
            with closing(sqlite3.connect(journal)) as database:
                ((stored,),) = database.execute(
                    "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
                )
            taken.append(stored)
        return seconds / size * 1e6, (taken[1] - taken[0]) / size


def long(repeat):
    print("| Unit | Sizes | CPU µs | At ten times | Bytes | At ten times | Target |\n" + "|---" * 7 + "|")
    held = True
    for label, work, size in LONG:
        turns = [[*_per_unit(work, size), *_per_unit(work, 10 * size)] for _ in range(repeat)]
        cpu, stored, later_cpu, later_stored = map(median, zip(*turns, strict=True))
        held &= (level := max(later_cpu / cpu, later_stored / stored) <= MOST_LONG_GROWTH)
        figures = f"{cpu:,.0f}", f"{later_cpu / cpu:.2f}×", f"{stored:,.0f}", f"{later_stored / stored:.2f}×"
        _print_row(label, f"{size:,}, {10 * size:,}", *figures, "met" if level else "missed")
    return held


@agent
async def double(n: int) -> int:
    return 2 * n


@agent
async def refuse(n: int) -> int:
    raise ValueError(n)


def one_run(kind, url, folder):
    """A function that makes one run of this kind, and says whether its result was right."""
    labeller = FlockAgent("labeller", input="text: str", output="label: str, score: float, urgent: bool")
    review = HumanAgent("review", description="Is {n} right?", input="n: int", output="checked: int")
    flock = Flock(
        model=Model("openai/gpt-4o-mini", url, "mock"),
        agents=[double, refuse, labeller, review],
        journal=f"{folder}/runs.db" if "journal" in kind else None,
    )

    async def plain(n):
        return (await flock.run_async("double", {"n": n})).double == 2 * n

    async def failing(n):
        [error] = await asyncio.gather(flock.run_async("refuse", {"n": n}), return_exceptions=True)
        return error.__cause__.args == (n,)

    async def model(n):
        return (await flock.run_async("labeller", {"text": f"ticket{n}"})).label == f"ticket{n}x"

    async def stream(n):
        events = [event async for event in flock.stream("labeller", {"text": f"ticket{n}"})]
        return events[-1].result.label == f"ticket{n}x"

    async def pause(n):
        paused = await flock.run_async("review", {"n": n})
        return (await flock.resume_async(paused.run.id, {"checked": n})).checked == n

    return dict(zip(KINDS, [plain, failing, model, stream, model, pause, pause], strict=True))[kind]


def census():
    gc.collect()
    process = psutil.Process()
    objects = Counter(type(thing).__name__ for thing in gc.get_objects())
    return objects, process.memory_info().rss / 2**20, process.num_fds() + process.num_threads()


def before_and_after(kind, runs):
    """A census after the first tenth of the runs, and another after all of them."""

    async def main(run):
        counts = []
        for numbers in (range(runs // 10), range(runs // 10, runs)):
            for start in range(0, len(numbers), AT_ONCE):
                if not all(await asyncio.gather(*map(run, numbers[start : start + AT_ONCE]))):
                    raise AssertionError(f"A {kind} run gave a wrong result.")
            counts.append(census())
        return counts

    with server(0) as url, tempfile.TemporaryDirectory() as folder:
        return asyncio.run(main(one_run(kind, url, folder)))


def leaks(runs, kinds):
    print(f"From run {runs // 10:,} to run {runs:,} in one process:\n")
    print("| Runs | MiB | Objects | Files and threads | Target |\n" + "|---" * 5 + "|")
    held = True
    for kind in kinds:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
            before, after = fresh.submit(before_and_after, kind, runs).result()
        objects, mib, handles = after[0].total() - before[0].total(), after[1] - before[1], after[2] - before[2]
        level = objects <= MOST_OBJECTS and mib <= MOST_MIB and handles <= AT_ONCE
        held &= level
        verdict = "met" if level else f"missed: {dict((after[0] - before[0]).most_common(4))}"
        _print_row(kind, f"{before[1]:.1f} to {after[1]:.1f}", f"{objects:+,}", f"{handles:+}", verdict)
    return held


def _print_row(*cells):
    print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", choices=["cost", "long", "leaks"])
    parser.add_argument("--repeat", type=int, default=3)
    parser.add_argument("--workloads", nargs="+", choices=["w2", "w3", "w4", "w5"], default=["w2", "w3", "w4", "w5"])
    parser.add_argument("--scale", type=float, default=1, help="multiplies every size")
    parser.add_argument("--runs", type=int, default=100_000)
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=KINDS)
    args = parser.parse_args()
    parts = {
        "cost": lambda: cost(args.repeat, args.workloads, args.scale),
        "long": lambda: long(args.repeat),
        "leaks": lambda: leaks(args.runs, args.kinds),
    }
    sys.exit(not parts[args.part]())
