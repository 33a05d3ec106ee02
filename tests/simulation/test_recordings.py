"""Whatever a program does, each of its runs that has ended can be saved and played back."""

import asyncio
import time
from dataclasses import replace
from random import Random

import pytest

from flock import Flock, FlockError
from flock.agents import RaceAgent, TextAgent
from flock.testing import ScriptedModel, replay, save_run
from simulation.building import Builder
from simulation.program import ITEMS, Call, Code, Job, Race, Together, parts_of, replaced
from simulation.trials import from_seed
from simulation.world import World

YEAR = 365 * 86400


def repeatable(program):
    """Python code runs for real in a replay, so it must not make a tool's arguments from chance or from timing."""
    for part in parts_of(program):
        if isinstance(part, Race):
            both = Together(tuple(Call(Code(name=part.site + letter)) for letter in "ab"))
            return repeatable(replaced(program, part, both))
        if "tag" in getattr(part, "modules", ()):
            modules = tuple(module.replace("tag", "idle") for module in part.modules)
            return repeatable(replaced(program, part, replace(part, modules=modules)))
    return replace(program, cache=False, deps="flock")


def run_to_its_end(flock, random, run_id, **options):
    run = flock.run(run_id=run_id, **options).run
    while run.pending:
        asked = run.pending[0]
        if asked.is_for_people:
            run = flock.resume(asked, {"approved": random.random() < 0.8}).run
        else:
            if asked.signal:
                flock.signal(run_id, asked.signal, {"number": random.randrange(100)})
            (result,) = flock.wake(time.time() + YEAR)
            run = result.run
    return run


@pytest.mark.parametrize("seed", range(45))
def test_every_run_can_be_saved_and_replayed(seed, tmp_path):
    random, world, notes = Random(seed), World(), []
    world.send = notes.append
    world.begin(Job("job"), None, seed)
    flock = Builder(world, repeatable(from_seed(seed).program)).flock(tmp_path / "journal.db")
    for turn in range(3):
        long = f"the job {turn} " + "שלום, and so on. " * random.choice([1, 150])
        input = {"job": long, "item": "", "items": ITEMS, "message": long}
        try:
            run = run_to_its_end(flock, random, f"run{turn}", input=input, session="chat")
        except FlockError as error:
            run = error.run
        save_run(flock.journal, run.id, path := tmp_path / "recording.json")
        notes.clear()
        try:
            again = replay(flock, path).run
        except FlockError as error:
            if run.status == "finished" or isinstance(error, AssertionError):
                raise
            again = error.run
        assert (again.status, again.path) == (run.status, run.path)
        assert not [kind for kind, _ in notes if kind in ("act", "prompt")]


def test_a_race_is_replayed_with_its_winner(tmp_path):
    async def never(request):
        await asyncio.Event().wait()

    runners = [TextAgent("slow", model=ScriptedModel(never)), TextAgent("quick", model=ScriptedModel(["Here."]))]
    flock = Flock(agents=[RaceAgent("race", agents=runners)], journal=tmp_path / "journal.db")
    save_run(flock.journal, flock.run(input={"message": "Hello"}).run.id, path := tmp_path / "recording.json")
    assert replay(flock, path).reply == "Here."
