from enum import Enum

import pytest
from support.agents import Py, constant, prompt_of

from flock import Flock, FlockAgent, RoutingError, WiringError
from flock.routers import ConditionalRouter, DefaultRouter
from flock.testing import ScriptedModel


class Colour(Enum):
    RED = "red"


def branch(values, check=True, **condition):
    router = ConditionalRouter(condition_context_key="v", success_agent="yes", failure_agent="no", **condition)
    agents = [Py("a", router=router), constant("yes", holds=True), constant("no", holds=False)]
    return Flock(agents=agents, callables={"odd": lambda n: n % 2}, check=check).run("a", values).holds


@pytest.mark.parametrize(
    ("condition", "passing", "failing"),
    [
        ({"expected_string": "PASS"}, "pass", "passed"),
        ({"expected_string": "red"}, Colour.RED, None),
        ({"expected_string": "PASS", "ignore_case": False}, "PASS", "pass"),
        ({"expected_string": "b", "string_mode": "contains"}, "aBc", "ac"),
        ({"expected_string": r"^\D+\d$", "string_mode": "regex"}, "AB1", "1"),
        ({"expected_string": "a", "string_mode": "startswith"}, "ab", "ba"),
        ({"expected_string": "a", "string_mode": "endswith"}, "ba", "ab"),
        ({"expected_string": "", "string_mode": "not_equals"}, "a", ""),
        ({"expected_string": "a", "string_mode": "not_contains"}, "b", "bab"),
        ({"min_length": 2}, "ab", "a"),
        ({"max_length": 0}, "", "a"),
        ({"expected_number": 0}, 0.0, 1),
        ({"expected_number": 2, "number_mode": "<"}, 1, 2),
        ({"expected_number": 2, "number_mode": "<="}, 2, 3),
        ({"expected_number": 2, "number_mode": "!="}, 1, 2),
        ({"expected_number": 2, "number_mode": ">="}, "2", "1.5"),
        ({"expected_number": 2, "number_mode": ">"}, 2.5, 2),
        ({"min_items": 1, "max_items": 2}, [1, 2], [1, 2, 3]),
        ({"expected_type_name": "list"}, [], ()),
        ({"expected_type_name": "Colour"}, Colour.RED, "red"),
        ({"expected_bool": False}, False, True),
        ({"expected_bool": True}, "True", "no"),
        ({"condition_callable": lambda value: (value > 1, "small")}, 2, 1),
        ({"condition_callable": "odd"}, 1, 2),
    ],
)
def test_every_kind_of_condition(condition, passing, failing):
    assert (branch({"v": passing}, **condition), branch({"v": failing}, **condition)) == (True, False)


def test_only_check_exists_accepts_a_missing_key():
    assert [branch(values, check_exists=True) for values in ({"v": None}, {})] == [True, False]
    assert [branch(values, check_exists=False) for values in ({"v": None}, {})] == [False, True]
    with pytest.raises(RoutingError, match="'v'"):
        branch({}, check=False, expected_bool=True)
    with pytest.raises(WiringError, match="'v'"):
        branch({}, expected_bool=True)


@pytest.mark.parametrize("condition", [{"expected_number": 1}, {"expected_bool": True}, {"min_items": 1}])
def test_a_value_of_the_wrong_kind_is_an_error(condition):
    with pytest.raises(RoutingError, match="'maybe'"):
        branch({"v": "maybe"}, **condition)


@pytest.mark.parametrize(
    ("condition", "message"),
    [
        ({}, "exactly one"),
        ({"expected_bool": True, "min_length": 1}, "exactly one"),
        ({"expected_string": "(", "string_mode": "regex"}, "regular expression"),
        ({"min_items": 2, "max_items": 1}, "above the maximum"),
        ({"condition_callable": "od"}, "Did you mean 'odd'"),
    ],
)
def test_a_bad_condition_is_refused(condition, message):
    with pytest.raises(WiringError, match=message):
        branch({"v": 1}, **condition)


def retrying(**options):
    return ConditionalRouter(condition_context_key="n", expected_number=1, retry_on_failure=True, **options)


def test_a_retry_gets_feedback_and_spent_retries_exhaust_the_run():
    model = ScriptedModel([{"n": 0}] * 3)
    run = Flock(model=model).run(FlockAgent("a", output="n: int", router=retrying(max_retries=2))).run
    assert (run.path, run.status, run.state) == (["a"] * 3, "exhausted", {"n": 0})
    assert ["n == 1" in prompt_of(request) for request in model.requests] == [False, True, True]


def test_another_agent_can_retry_and_the_failure_agent_learns_why():
    router = retrying(
        retry_agent="writer", failure_agent="human", feedback_context_key="why", feedback_on_failure="No."
    )
    writer = Py(
        "writer", "why: str | None", "told", lambda i: {"told": i["why"]}, router=DefaultRouter(hand_off="judge")
    )
    human = Py("human", "why", "saw", lambda i: {"saw": i["why"]})
    result = Flock(agents=[writer, constant("judge", router=router, n=0), human]).run()
    assert result.run.path == ["writer", "judge", "writer", "judge", "human"]
    assert (result.saw, result.run.state["told"]) == ("No.", "No.")


def test_the_counter_resets_on_success_and_belongs_to_the_run():
    again = DefaultRouter(hand_off=lambda context, _: "a" if len(context.history) < 4 else None)
    agents = [FlockAgent("a", output="n: int", router=retrying(success_agent="b")), FlockAgent("b", router=again)]
    flock = Flock(model=ScriptedModel([{"n": 0}, {"n": 1}] * 4), agents=agents)
    assert [flock.run().run.path for _ in range(2)] == [["a", "a", "b"] * 2] * 2
