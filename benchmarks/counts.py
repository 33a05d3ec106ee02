"""What a run costs, in counts that repeat exactly. Timings are too noisy to show a slow drift; these are not.

python -m benchmarks.counts            fail if a count has grown past the one in counts.json
python -m benchmarks.counts --record   write the present counts there
"""

import asyncio
import gc
import json
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

import flock
from flock import Flock, FlockAgent, Limits
from flock.routers import ConditionalRouter
from flock.testing import ScriptedModel

RECORDED = Path(__file__).with_suffix(".json")
SOURCE = str(Path(flock.__file__).parent)
FEW, MANY = 50, 150
FIRST_REPLY = """
import sys
from flock import Flock, FlockAgent
from flock.testing import ScriptedModel

label = FlockAgent("label", input="text", output="label")
Flock(model=ScriptedModel({"label": "x"})).run(label, {"text": "y"})
print(sum(name.partition(".")[0] == "flock" for name in sys.modules))
"""


def modules_for_a_first_reply():
    return int(subprocess.run([sys.executable, "-c", FIRST_REPLY], capture_output=True, check=True).stdout)


def is_resumed(frame):
    """How often a coroutine waits depends on the clock. Its `RESUME` instruction says if it has only just begun."""
    return frame.f_code.co_code[frame.f_lasti + 1] & 3 != 0


def calls_in(work):
    """How often each of Flock's functions is entered on this thread."""
    calls = Counter()

    def count(frame, event, _):
        if event == "call" and frame.f_code.co_filename.startswith(SOURCE) and not is_resumed(frame):
            calls[frame.f_code] += 1

    sys.setprofile(count)
    try:
        work()
    finally:
        sys.setprofile(None)
    return calls


def calls_for_one_more(work):
    """`work(n)` does a thing n times. What it does only once cancels out."""
    work(FEW)
    few = calls_in(lambda: work(FEW))
    many = calls_in(lambda: work(MANY))
    return Counter({code: (many[code] - few[code]) / (MANY - FEW) for code in many})


class Count(FlockAgent):
    async def evaluate(self, inputs):
        return {"left": inputs["left"] - 1}


def steps(**options):
    again = ConditionalRouter(condition_context_key="left", expected_number=0, number_mode=">", success_agent="ping")
    ping = Count("ping", input="left: int", output="left: int", router="pong")
    pong = Count("pong", input="left: int", output="left: int", router=again)
    team = Flock(agents=[ping, pong], limits=Limits(max_steps=2 * MANY), **options)
    return lambda count: asyncio.run(team.run_async(input={"left": count}))


def labeller(reply):
    return Flock(model=ScriptedModel(reply), agents=[FlockAgent("label", input="text", output="label, score: float")])


def typed_calls():
    async def reply(request):
        return {"label": "x", "score": 0.5}

    team = labeller(reply)

    async def run(count):
        for _ in range(count):
            await team.run_async(input={"text": "y"})

    return lambda count: asyncio.run(run(count))


def is_context_node(thing):
    """Python keeps context variables in a tree by their memory address, so its nodes differ from process to process."""
    return type(thing).__name__.startswith("hamt_")


async def objects_in_flight(count):
    """The new objects that the garbage collector tracks while so many runs wait for their model."""
    waiting, go_on = asyncio.Semaphore(0), asyncio.Event()

    async def reply(request):
        waiting.release()
        await go_on.wait()
        return {"label": "x", "score": 0.5}

    team = labeller(reply)
    gc.freeze()  # Older objects may die at any moment, as those of a closed journal's thread do.
    runs = [asyncio.create_task(team.run_async(input={"text": "y"})) for _ in range(count)]
    for _ in runs:
        await waiting.acquire()
    gc.collect()
    alive = sum(not is_context_node(thing) for thing in gc.get_objects())
    gc.unfreeze()
    go_on.set()
    await asyncio.gather(*runs)
    return alive


def measure():
    with tempfile.TemporaryDirectory() as folder:
        durable = calls_for_one_more(steps(journal=Path(folder, "runs.db")))
    _, few, many = (asyncio.run(objects_in_flight(count)) for count in (FEW, FEW, MANY))
    return {
        "modules for a first scripted reply": modules_for_a_first_reply(),
        "calls for a hand-off": round(calls_for_one_more(steps()).total()),
        "calls for a durable step": round(durable.total()),
        "calls for a run of one typed call": round(calls_for_one_more(typed_calls()).total()),
        "objects for a run in flight": round((many - few) / (MANY - FEW)),
    }


def main():
    counts = measure()
    if "--record" in sys.argv:
        RECORDED.write_text(json.dumps(counts, indent=2) + "\n", encoding="utf-8")
    recorded = json.loads(RECORDED.read_text(encoding="utf-8"))
    for name, count in counts.items():
        print(f"{count:5} {name} (recorded: {recorded[name]})")
    if not all(counts.values()):
        sys.exit("Something was not measured.")
    if grown := [name for name, count in counts.items() if count > recorded[name]]:
        sys.exit(f"Grown: {', '.join(grown)}. Win it back, or say why in the commit that records it.")


if __name__ == "__main__":
    main()
