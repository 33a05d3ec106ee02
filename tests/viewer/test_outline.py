"""A step that is read on its own has the values that it had in the run."""

import random

import pytest

from flock import Flock, FlockAgent, HandOffRequest
from flock.agents import MapAgent
from flock.journal.reports.listings import Browser
from flock.routers import DefaultRouter

NAMES = ("a", "b", "items")


class Meddler(FlockAgent):
    async def evaluate(self, inputs):
        context, chance = self.context, self.context.deps
        for _ in range(chance.randrange(4)):
            name, move = chance.choice(NAMES), chance.randrange(4)
            if move == 0:
                context.set_variable(name, [chance.random()] * chance.choice([1, 200]))
            elif move == 1:
                context.append_variable(name, chance.random())
            elif move == 2 and name != "a" and context.get_variable(name):
                context.pop_variable(name)
            elif name in context.state and name != "items":
                del context.state[name]
        return {"b": [chance.random()]}


def shape(steps):
    return [
        (s.address, s.agent, {n: v for n, v in s.inputs.items() if v is not None}, dict(s.outputs), shape(s.children))
        for s in steps
    ]


@pytest.mark.parametrize("seed", range(10))
def test_inputs_are_those_of_the_run(seed, journal):
    chance = random.Random(seed)

    def onward(context, result):
        lent = {"a": ["lent"]} if chance.random() < 0.3 else None
        return (
            HandOffRequest(chance.choice(["one", "two", "each"]), add_values=lent)
            if len(context.history) < 25
            else None
        )

    reads = "a: list | None, b: list | None, items: list, one.b: list | None"
    agents = [Meddler(name, input=reads, output="b", router=DefaultRouter(hand_off=onward)) for name in ("one", "two")]
    child = Meddler("child", input=f"item, {reads}", output="b")
    agents.append(MapAgent("each", agent=child, over="few", router=DefaultRouter(hand_off=onward)))
    run = Flock(agents=agents, journal=journal, deps=chance).run(input={"items": [0], "a": [1], "few": [1, 2]}).run
    assert shape(Browser(journal).outline(run.id).run.steps) == shape(run.steps)
