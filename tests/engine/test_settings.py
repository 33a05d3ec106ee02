"""A setting is applied or refused, wherever it is given."""

import pytest
from support.acting import HELLO, by_round

from flock import Flock, Guard, GuardError, Model, WiringError, events
from flock.agents import MapAgent, TextAgent
from flock.evaluators import DeclarativeEvaluator
from flock.routers import DefaultRouter


def never(values):
    return "Never."


def streamed(flock):
    heard = []
    with pytest.raises(GuardError):
        heard.extend(event.text for event in flock.stream(input=HELLO) if isinstance(event, events.TextDelta))
    return heard


def test_a_subclass_keeps_its_guards():
    class Safe(Flock):
        guards = (Guard(input=never),)

    assert streamed(Safe(model=by_round("secret"), agents=[TextAgent("a")])) == []


@pytest.mark.parametrize("assigned", ["flock.guards", "guard.output"])
def test_an_output_guard_that_is_assigned_after_a_run_holds_the_text_back(assigned):
    inner = Flock("inner", agents=[TextAgent("a")], guards=[guard := Guard(input=lambda values: None)])
    flock = Flock(model=by_round("secret"), agents=[inner.as_agent()])
    assert flock.run(input=HELLO).reply == "secret"
    if assigned == "flock.guards":
        inner.guards = [Guard(output=never)]
    else:
        guard.output = never
    assert streamed(flock) == []


def test_a_routers_setting_can_be_assigned():
    router = DefaultRouter(hand_off="b")
    flock = Flock(model=by_round("ok"), agents=[TextAgent("a", router=router), TextAgent("b"), TextAgent("c")])
    router.hand_off = "c"
    assert flock.run(input=HELLO).run.path == ["a", "c"]


@pytest.mark.parametrize(
    ("part", "name", "value"),
    [
        (Model("openai/gpt-4o"), "temperature", 0.9),
        (DeclarativeEvaluator(), "temperature", 0.9),
        (MapAgent("each", agent=TextAgent("a")), "output", "errors"),
        (Flock(agents=[TextAgent("a")]).as_agent(), "instructions", "In French."),
        (TextAgent("a"), "instructions", 5),
    ],
)
def test_what_cannot_be_applied_is_refused_and_not_kept(part, name, value):
    with pytest.raises(WiringError):
        setattr(part, name, value)
    assert getattr(part, name, None) is None
