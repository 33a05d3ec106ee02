"""What grows is stored as what it adds, and still comes back whole."""

import copy
import random
from collections import deque

import numpy
import pytest
from pydantic import BaseModel
from support.agents import Py
from support.stores import rows

from flock import Flock, FlockAgent, Limits
from flock.agents import HumanAgent, TextAgent
from flock.journal import Journal
from flock.routers import SwitchRouter
from flock.testing import ScriptedModel


def stored_bytes(journal):
    columns = {"runs": "input", "records": "body", "blobs": "data", "turns": "body"}
    return sum(
        rows(journal, f"SELECT coalesce(sum(length({c})), 0) FROM {table}")[0][0] for table, c in columns.items()
    )


class Entry(BaseModel):
    text: str


def edited(value, rng):
    """Mostly it grows. Sometimes what was there changes, even to something equal or in place."""
    text, chance = rng.randbytes(150).hex(), rng.random()
    if isinstance(value, str):
        return (value[:-9] if chance < 0.3 else value) + text
    if isinstance(value, dict):
        return value | {text: 1} | ({next(iter(value)): rng.choice([1, 1.0, True])} if chance < 0.2 else {})
    if chance < 0.2 and isinstance(value[0], dict):
        value[0]["n"] = rng.choice([1, 1.0, True])
    item = {str: text, dict: {"text": text}, Entry: Entry(text=text)}[type(value[0])]
    return [*value[chance > 0.9 :], item]


@pytest.mark.parametrize("start", ["", {"a": 1}, ["a"], [{"n": 1}], [Entry(text="a")]], ids=repr)
def test_a_value_that_grows_comes_back_as_it_was_at_each_step(journal, start):
    rng, seen = random.Random(3), []

    def work(inputs):
        seen.append(repr(value := edited(inputs["value"], rng)))
        return {"value": value, "more": len(seen) < 60, "kind": None}

    class Outputs(BaseModel):
        value: object
        more: bool
        kind: Entry | None

    again = SwitchRouter(on="more", cases={True: "grow", False: None})
    flock = Flock(agents=[Py("grow", "value", Outputs, work, router=again)], journal=journal)
    flock.run(input={"value": copy.deepcopy(start)}, run_id="r")
    assert [repr(step.outputs["value"]) for step in flock.resume("r").run.steps] == seen


def test_a_list_that_a_model_extends_takes_space_in_proportion(journal):
    rng, rounds = random.Random(1), 150
    model = ScriptedModel(lambda request: {"item": rng.randbytes(250).hex()})
    join = Py(
        "join",
        "log: list, item",
        "log: list, more: bool",
        lambda i: {"log": [*i["log"], i["item"]], "more": len(i["log"]) < rounds},
    )
    join.router = SwitchRouter(on="more", cases={True: "write", False: None})
    write = FlockAgent("write", input="log: list", output="item", router=join)
    Flock(model=model, agents=[write], journal=journal, limits=Limits(max_steps=None)).run(
        input={"log": []}, run_id="r"
    )
    assert stored_bytes(journal) < 10 * 500 * rounds
    prompts = [step.effects[0].request.messages for step in Journal(journal).read("r").steps[::2]]
    assert prompts == [request.messages for request in model.requests]


def test_a_long_chat_with_changing_instructions_takes_at_most_ten_times_what_was_said(journal):
    rng, turns = random.Random(2), 200
    model = ScriptedModel(lambda request: rng.randbytes(400).hex())
    model.context_tokens = lambda: 16_000
    bot = TextAgent("bot", instructions=lambda context: f"It is minute {len(model.requests)}.")
    flock = Flock(model=model, agents=[bot], journal=journal)
    for turn in range(turns):
        last = flock.run(input={"message": rng.randbytes(100).hex()}, session="s").run
        if turn == 150:
            assert stored_bytes(journal) < 10 * 1000 * turn
            Journal(journal).prune()
    assert Journal(journal).read(last.id).steps[0].effects[0].request.messages == model.requests[-1].messages


def test_a_change_in_place_does_not_outlast_a_pause_even_in_the_same_process(journal):
    def spoil(inputs):
        inputs["box"].append("spoilt")
        return {"seen": len(inputs["box"])}

    ask = HumanAgent("ask", output="more: bool", router=SwitchRouter(on="more", cases={True: "spoil", False: None}))
    flock = Flock(agents=[ask, Py("spoil", "box", "seen: int", spoil, router="ask")], journal=journal)
    run = flock.run(input={"box": []}).run
    for _ in range(3):
        run = flock.resume(run, True).run
        assert run.state["seen"] == 1


def test_numpy_scalars_and_a_bounded_deque_survive(journal):
    values = [
        numpy.float32(0.1),
        numpy.int64(3),
        numpy.bool_(True),
        numpy.float64("inf"),
        numpy.datetime64("2030-01-02"),
    ]
    values += [numpy.uint64(2**64 - 1), numpy.str_("a"), deque([1, 2], maxlen=2)]
    flock = Flock(agents=[Py("a", "", "values", lambda _: {"values": values})], journal=journal)
    flock.run(run_id="r")
    assert repr(flock.resume("r")["values"]) == repr(values)
