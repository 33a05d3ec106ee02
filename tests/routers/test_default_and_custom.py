import pytest
from support.agents import Py, constant, prompt_of

from flock import (
    Flock,
    FlockAgent,
    FlockContext,
    FlockRouter,
    HandOffRequest,
    LimitError,
    Limits,
    RoutingError,
    WiringError,
    agent,
)
from flock.routers import DefaultRouter, DefaultRouterConfig
from flock.testing import ScriptedModel

B = constant("b", done=True)


class Says(FlockRouter):
    def __init__(self, *args, **fields):
        self.request = HandOffRequest(*args, **fields)

    def route(self, current_agent, result, context):
        return self.request


@pytest.mark.parametrize(
    "hand_off",
    ["b", B, HandOffRequest("b"), lambda context, result: "b" * result["n"], lambda context, result: HandOffRequest(B)],
)
def test_every_form_of_hand_off(hand_off):
    for router in (DefaultRouter(hand_off=hand_off), DefaultRouter(config=DefaultRouterConfig(hand_off=hand_off))):
        assert Flock(agents=[constant("a", router=router, n=1), B]).run().run.path == ["a", "b"]


def test_a_mistyped_setting_is_named():
    with pytest.raises(WiringError, match="Did you mean 'hand_off'"):
        DefaultRouter(handoff="b")


@pytest.mark.parametrize(
    ("router", "message"),
    [
        (Says("bb"), "Did you mean 'b'"),
        (DefaultRouter(hand_off=lambda context, result: 3), "returned 3"),
        (DefaultRouter(hand_off=lambda context, result: result["x"]), "KeyError"),
    ],
)
def test_a_faulty_router_raises(router, message):
    with pytest.raises(RoutingError, match=message):
        Flock(agents=[constant("a", router=router), B]).run()


def test_additions_last_for_one_step_and_one_run():
    request = HandOffRequest("b", "add", ["a_result"], "extra: int", "Be brief.", {"kept": 1}, result_updates={"m": 2})
    model = ScriptedModel([{"text": "x", "extra": 3}, {"text": "y"}, {"text": "z"}])
    again = DefaultRouter(hand_off=lambda context, result: "b" if len(context.outputs("b")) < 2 else None)
    flock = Flock(model=model, agents=[constant("a", router=Says(), n=1), FlockAgent("b", output="text", router=again)])
    flock.agents["a"].handoff_router = DefaultRouter(hand_off=request)
    run = flock.run().run
    assert run.state == {"n": 1, "m": 2, "a_result": {"n": 1, "m": 2}, "kept": 1, "text": "y", "extra": 3}
    first, second = map(prompt_of, model.requests)
    assert all(part in first and part not in second for part in ("Be brief.", "a_result", "extra"))


@pytest.mark.parametrize(
    ("first", "second", "path", "status"),
    [
        (Says("b"), Says("c"), ["a", "b"], "finished"),
        (Says(None), Says("c"), ["a", "c"], "finished"),
        (Says(outcome="unsure"), Says("c"), ["a", "c"], "finished"),
        (Says(outcome="unsure"), Says(), ["a"], "unsure"),
        (Says(outcome="finish"), Says("c"), ["a"], "finished"),
        (Says(outcome="exhausted"), Says("c"), ["a"], "exhausted"),
        (Says(), Says() | Says("c"), ["a", "c"], "finished"),
    ],
)
def test_the_second_router_is_asked_when_the_first_abstains_or_is_unsure(first, second, path, status):
    run = Flock(agents=[constant("a", router=first | second), B, constant("c")]).run().run
    assert (run.path, run.status) == (path, status)


class Rescue(FlockRouter):
    targets = ("b",)

    async def route(self, current_agent, result, context):
        return HandOffRequest()

    def route_error(self, agent, error, context):
        return HandOffRequest("b", override_context={"why": repr(error)})


def test_an_error_edge_goes_on_without_the_failed_works_writes():
    @agent(router=Says() | Rescue())
    def a(context: FlockContext) -> None:
        context.set_variable("half", "done")
        raise KeyError("x")

    run = Flock(agents=[a, B]).run().run
    assert (run.path, run.state, run.steps[0].error) == (
        ["a", "b"],
        {"why": "KeyError('x')", "done": True},
        "KeyError: 'x'",
    )
    assert Flock(agents=[Py("a", "n: int", router=Rescue()), B]).run("a", {"n": "x"}).done


def test_an_error_edge_never_sees_a_limit():
    flock = Flock(model=ScriptedModel([]), agents=[FlockAgent("a", output="n", router=Rescue()), B])
    with pytest.raises(LimitError):
        flock.run(limits=Limits(max_calls=0))
