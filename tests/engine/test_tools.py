import asyncio
import json
from datetime import date

import pytest
from support.agents import constant
from support.servers import OpenAIServer, tool_call, tool_calls

from flock import (
    Flock,
    FlockAgent,
    FlockContext,
    HandOffRequest,
    LimitError,
    Limits,
    RoutingError,
    WiringError,
    agent,
    tool,
)
from flock.routers import DefaultRouter


def add(a: int, b: int = 1) -> int:
    """Add two numbers."""
    return a + b


def now() -> str:
    return "noon"


def broken() -> None:
    raise KeyError("no such order")


def run(script, tools, *others, limits=None, **options):
    with OpenAIServer(script) as server:
        asker = FlockAgent("asker", output="n: int", tools=tools, **options)
        return Flock(model=server.model(), agents=[asker, *others], deps="db", limits=limits).run(), server.requests


def results(request):
    return [message["content"] for message in request["messages"] if message["role"] == "tool"]


def test_tool_turns_carry_no_schema_and_a_prose_answer_gets_a_typed_turn():
    result, requests = run([tool_call("add", a=1, b=2), "It is three.", {"n": 3}], [add])
    assert result.n == 3 and results(requests[1]) == ["3"]
    assert ["response_format" in request for request in requests] == [False, False, True]
    offered = requests[0]["tools"][0]["function"]
    assert (offered["name"], offered["description"], offered["parameters"]["required"]) == (
        "add",
        "Add two numbers.",
        ["a"],
    )


@pytest.mark.parametrize(
    ("call", "told"),
    [
        (("web_search", {}), "The tools are: add, now, broken"),
        (("add", {"a": 1, "c": 2}), "c: Extra inputs"),
        (("add", {"a": "x"}), "valid integer"),
        (("add", '{"a": '), "Invalid JSON"),
        (("add", "[1]"), "invalid arguments"),
        (("broken", {}), "KeyError: 'no such order'"),
        (("now", ""), "noon"),
    ],
)
def test_the_models_mistakes_go_back_to_it(call, told):
    result, requests = run([tool_calls(call), {"n": 0}], [add, now, broken])
    assert result.n == 0 and told in results(requests[1])[0]
    replayed = requests[1]["messages"][-2]["tool_calls"][0]["function"]["arguments"]
    assert isinstance(json.loads(replayed), dict)


def test_calls_that_only_read_run_side_by_side_and_answer_in_order():
    second_started = asyncio.Event()

    @tool(read_only=True)
    async def first() -> str:
        await asyncio.wait_for(second_started.wait(), 10)
        return "one"

    @tool(read_only=True)
    async def second(day: date, context: FlockContext) -> dict:
        second_started.set()
        return {"deps": context.deps, "year": day.year}

    _, requests = run([tool_calls(("first", {}), ("second", {"day": "2030-01-02"})), {"n": 0}], [first, second])
    assert results(requests[1]) == ["one", '{"deps":"db","year":2030}']
    assert "context" not in json.dumps(requests[0]["tools"])


def test_at_the_turn_cap_the_model_must_answer():
    result, requests = run([tool_call("now"), tool_call("now"), {"n": 12}], [now], max_turns=2)
    assert result.n == 12 and requests[2]["tool_choice"] == "none"


def test_a_limit_inside_a_tool_stops_the_run():
    async def consult(context: FlockContext) -> str:
        return (await context.complete("Well?")).text

    with pytest.raises(LimitError):
        run([tool_call("consult")], [consult], limits=Limits(max_calls=1))


def test_methods_and_flocks_are_tools():
    class Shop:
        stock = 4

        @tool(idempotent=True)
        def count(self, extra: int) -> int:
            return self.stock + extra

    @agent(output="doubled")
    def double(x: int) -> int:
        return 2 * x

    script = [tool_calls(("count", {"extra": 1}), ("maths", {"x": 4})), {"n": 0}]
    _, requests = run(script, [Shop().count, Flock("maths", agents=[double])])
    assert results(requests[1]) == ["5", '{"doubled":8}']


@pytest.mark.parametrize("tools", [[add, add], [lambda: 1], ["add"]])
def test_unusable_tools_are_refused(tools):
    with pytest.raises(WiringError, match="'a'"):
        FlockAgent("a", tools=tools)


def test_a_transfer_lets_the_other_calls_finish_and_the_first_one_wins_over_the_router():
    script = [tool_calls(("transfer_to_b", {}), ("add", {"a": 1}), ("transfer_to_c", {}))]
    others = constant("b", by="b"), constant("c", by="c")
    result, _ = run(script, [add], *others, handoffs=["b", "c"], router=DefaultRouter(hand_off="c"))
    assert (result.by, result.run.path) == ("b", ["asker", "b"])
    assert "2" in [effect.result for effect in result.run.steps[0].effects]


def test_a_returned_hand_off_must_be_declared():
    @agent(output="n", router=DefaultRouter(hand_off="b"))
    def a() -> int:
        return HandOffRequest("c")

    flock = Flock(agents=[a, constant("b"), constant("c")])
    with pytest.raises(RoutingError, match="handoffs"):
        flock.run()
    a.handoffs = ["c"]
    assert flock.run().run.path == ["a", "c"]
