import asyncio

import pytest
from support.agents import Py, choice, constant
from support.servers import OpenAIServer, delayed

from flock import (
    AgentError,
    Flock,
    FlockAgent,
    LimitError,
    Limits,
    OutputError,
    RoutingError,
    WiringError,
    agent,
    events,
)
from flock.agents import MapAgent, ParallelAgent
from flock.routers import DefaultRouter, LLMRouter
from flock.testing import ScriptedModel


@agent(output="share")
async def divide(n: int, total: int) -> float:
    await asyncio.sleep(0.01 / (1 + n))
    return total / n


def mapped(numbers, **options):
    return Flock().run(
        MapAgent("all", agent=divide, over="ns", item="n", into="shares", **options), {"ns": numbers, "total": 4}
    )


def test_outputs_come_in_input_order_and_children_write_nothing_else():
    result = mapped([1, 2, 4])
    assert result.shares == [{"share": 4}, {"share": 2}, {"share": 1}]
    assert set(result.run.state) == {"ns", "total", "shares"}
    assert [child.inputs["n"] for child in result.run.steps[0].children] == [1, 2, 4]
    assert mapped([]).shares == []


def test_a_failed_item_raises_or_is_collected():
    with pytest.raises(AgentError, match=r"item 1 .*ZeroDivisionError"):
        mapped([1, 0, 2])
    result = mapped([1, 0, "x", 2], errors_into="errors")
    assert result.shares == [{"share": 4}, {"share": 2}]
    assert [(error["index"], error["item"]) for error in result.errors] == [(1, 0), (2, "x")]
    assert "ZeroDivisionError" in result.errors[0]["error"]


def test_an_unsure_child_is_a_failure():
    child = Flock(agents=[FlockAgent("ask", input="item", router=LLMRouter()), constant("b")])
    with pytest.raises(RoutingError, match="unsure"):
        Flock(model=ScriptedModel([choice("b", 0.1)])).run(MapAgent("all", agent=child), {"items": [1]})


def test_too_many_items_are_refused():
    with pytest.raises(LimitError, match="max_items=2"):
        mapped([1, 2, 3], max_items=2)


def test_concurrency_is_bounded_and_limits_and_events_reach_inside():
    everything = MapAgent(
        "all", agent=FlockAgent("ask", input="item", output="n: int"), concurrency=3, errors_into="errors"
    )
    with OpenAIServer(lambda _: delayed(0.02, {"n": 1})) as server:
        flock = Flock(model=server.model(), agents=[everything], limits=Limits(max_steps=1))
        seen = list(flock.stream(input={"items": list(range(9))}))
        with pytest.raises(LimitError, match="max_calls") as raised:
            flock.run(input={"items": list(range(9))}, limits=Limits(max_calls=5))
    assert 1 < server.peak_in_flight <= 3 and len(server.requests) == 14 and raised.value.run.usage.calls == 5
    assert [event.agent for event in seen if isinstance(event, events.StepFinished)] == ["ask"] * 9 + ["all"]


def test_parallel_agents_run_at_once_and_their_outputs_join():
    both = asyncio.Barrier(2)

    async def meet(x: int) -> int:
        await asyncio.wait_for(both.wait(), 10)
        return x

    branches = [agent(meet, name="left"), agent(meet, name="right")]
    assert Flock().run(ParallelAgent("both", agents=branches), {"x": 1}) == {"left": 1, "right": 1}


def test_colliding_outputs_are_refused():
    with pytest.raises(WiringError, match="both 'a' and 'b' give 'n'"):
        ParallelAgent("both", agents=[constant("a", n=1), constant("b", n=2)])
    roundabout = constant("b", router=DefaultRouter(hand_off=constant("c", n=2)))
    both = ParallelAgent("both", agents=[constant("a", n=1), roundabout])
    with pytest.raises(WiringError, match="both 'a' and 'b' give 'n'"):
        Flock().run(both)
    with pytest.raises(OutputError, match="both 'a' and 'c' give 'n'"):
        Flock(check=False).run(both)


def test_a_flock_is_an_agent_with_its_own_names_and_limits_and_the_outer_model():
    steps = [
        FlockAgent("a", input="topic", output="draft", router=DefaultRouter(hand_off="b")),
        Py("b", "draft, tone", "text", lambda i: {"text": i["draft"] + i["tone"]}),
    ]
    inner = Flock("writing", agents=steps)
    outer = Flock(
        model=ScriptedModel(lambda _: {"draft": "Bees"}),
        agents=[inner.as_agent("a", router=DefaultRouter(hand_off="b")), Py("b", "text")],
    )
    run = outer.run("writing", {"topic": "bees", "tone": "!"}).run
    assert (run.path, run.state["text"], "draft" in run.state, run.usage.calls) == (["writing", "b"], "Bees!", False, 1)
    inner.limits = Limits(max_calls=0)
    with pytest.raises(LimitError, match="flock 'writing'"):
        outer.run("writing", {"topic": "bees", "tone": "!"})
