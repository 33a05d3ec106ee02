import enum
from typing import Literal

import pytest
from pydantic import BaseModel, create_model
from support.agents import Py, constant

from flock import Flock, FlockAgent, RoutingError, routers
from flock.agents import HumanAgent
from flock.routers import DefaultRouter, SwitchRouter, keywords
from flock.testing import ScriptedModel


class Team(enum.Enum):
    BILLING, TECH = "billing", "tech"


def flock_of(kind, router):
    first = Py("first", "given", create_model("Out", team=(kind, ...)), lambda i: {"team": i["given"]}, router=router)
    return Flock(agents=[first, constant("a", n=1), constant("b", n=2)])


@pytest.mark.parametrize(
    ("kind", "one", "other"),
    [
        (Literal["billing", "tech"], "billing", "tech"),
        (Team, Team.BILLING, "tech"),
        (bool, True, False),
        (Literal[1] | None, 1, None),
    ],
)
def test_the_check_proves_that_the_cases_cover_the_type(kind, one, other):
    flock = flock_of(kind, SwitchRouter(on="team", cases={one: "a", other: "b"}))
    assert flock.check().ok and [flock.run(input={"given": value}).n for value in (one, other)] == [1, 2]
    (problem,) = flock_of(kind, SwitchRouter(on="team", cases={one: "a"})).check().problems
    assert "no route for 'team'" in problem and repr(other) in problem
    for router in (
        SwitchRouter(on="team", cases={one: "a"}, default="b"),
        SwitchRouter(on="team", cases={one: "a"}) | DefaultRouter(hand_off="b"),
    ):
        assert flock_of(kind, router).run(input={"given": other}).n == 2


def test_a_misspelt_case_is_found_even_behind_a_default():
    (problem,) = flock_of(Team, SwitchRouter(on="team", cases={"biling": "a"}, default="b")).check().problems
    assert "never 'biling'. Did you mean 'billing'" in problem


def test_an_open_type_warns_and_a_value_with_no_case_is_an_error():
    flock = flock_of(str, SwitchRouter(on="team", cases={"x": "a", "y": "b"}))
    assert flock.check().ok and "any other str" in flock.check().warnings[0]
    with pytest.raises(RoutingError, match="no case for team = 'z'"):
        flock.run(input={"given": "z"})


class Refund(BaseModel):
    amount: int


class Apology(BaseModel):
    text: str


def test_an_output_may_be_one_of_several_classes_and_is_read_with_its_type():
    model = ScriptedModel([{"text": "Sorry."}, {"amount": 5}])
    flock = Flock(model=model, agents=[FlockAgent("decide", output=Refund | Apology)])
    assert flock.run(output=Refund | Apology) == Apology(text="Sorry.")
    assert flock.run().run.read(Refund).amount == 5


def test_reading_a_run_with_no_sure_answer_raises_and_keeps_the_run():
    doubt = DefaultRouter(hand_off=routers.default.HandOffRequest(outcome="unsure", reasoning="Hm."))
    with pytest.raises(RoutingError, match="unsure") as failure:
        Flock(agents=[constant("a", amount=1, router=doubt)]).run().run.read(Refund)
    assert failure.value.run.path == ["a"]
    with pytest.raises(Exception, match="paused"):
        Flock(agents=[HumanAgent("a", output=Refund)]).run().run.read(Refund)


@pytest.mark.parametrize("name", [name for name in routers.__all__ if name.endswith("Router")])
def test_type_checkers_know_exactly_the_settings_of_each_router(name):
    known = getattr(keywords, name.removesuffix("Router") + "Keywords")
    assert known.__annotations__.keys() == getattr(routers, f"{name}Config").model_fields.keys()
