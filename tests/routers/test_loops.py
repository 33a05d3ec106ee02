import pytest
from pydantic import BaseModel
from support.agents import Py, choice, constant, prompt_of

from flock import Flock, FlockAgent, WiringError
from flock.agents import MapAgent
from flock.modules import AssertionCheckerModule
from flock.routers import ConditionalRouter, DefaultRouter, FeedbackRetryRouter, IterativeListGeneratorRouter, LLMRouter
from flock.testing import ScriptedModel

FEEDBACK = "flock.assertion_feedback"


class Task(BaseModel):
    task: str


class Number(BaseModel):
    n: int


class Guess(FlockAgent[Task, Number]):
    modules = (AssertionCheckerModule([lambda result: (result["n"] > 10, "Go above ten.")]),)


def guess(router, replies, *others):
    with ScriptedModel(replies) as model:
        return Flock(model=model, agents=[Guess(router=router), *others]).run(
            "guess", {"task": "t"}
        ).run, model.requests


def test_a_retry_sees_the_feedback_and_its_last_answer():
    run, requests = guess(FeedbackRetryRouter(), [{"n": 7}, {"n": 11}])
    assert (run.status, run.path, run.state["n"], FEEDBACK in run.state) == ("finished", ["guess"] * 2, 11, False)
    assert "Go above ten." in prompt_of(requests[1]) and '{"n":7}' in prompt_of(requests[1])


def test_attempts_are_one_more_than_the_retries():
    run, _ = guess(FeedbackRetryRouter(max_retries=2), [{"n": 1}] * 3)
    assert (run.status, run.steps[-1].hand_off.reasoning) == ("exhausted", "Go above ten.")


def test_the_fallback_sees_the_feedback_and_then_it_is_gone():
    router = FeedbackRetryRouter() | DefaultRouter(hand_off="after")
    fallback = Py("fallback", FEEDBACK, "saw", lambda i: {"saw": i[FEEDBACK]}, router=router)
    after = Py("after", f"{FEEDBACK}: str | None", "later", lambda i: {"later": i[FEEDBACK]})
    run, _ = guess(FeedbackRetryRouter(fallback_agent="fallback"), [{"n": 1}] * 2, fallback, after)
    assert run.path == ["guess", "guess", "fallback", "after"]
    assert (run.state["saw"], run.state["later"]) == ("Go above ten.", None)


def test_success_goes_on_to_the_next_router():
    run, _ = guess(FeedbackRetryRouter() | LLMRouter(), [{"n": 1}, {"n": 11}, choice("b")], constant("b"))
    assert run.path == ["guess", "guess", "b"]


def test_declared_feedback_starts_as_none():
    seen = Py("a", f"{FEEDBACK}: str", "seen", lambda i: {"seen": i}, router=FeedbackRetryRouter())
    assert Flock().run(seen).seen == {FEEDBACK: None}


def counting(name="count", **options):
    router = IterativeListGeneratorRouter(target_list_field="numbers", item_output_field="n", **options)

    def work(inputs):
        return {"n": len(inputs["previous_items"]), "done": len(inputs["previous_items"]) == 1}

    return Py(name, "previous_items: list[int]", "n: int, done: bool", work, router=router)


@pytest.mark.parametrize(
    ("options", "numbers"),
    [
        ({"max_iterations": 1}, [0]),
        ({}, list(range(10))),
        ({"until": lambda items: sum(items) >= 3}, [0, 1, 2]),
        ({"until": "done"}, [0, 1]),
    ],
)
def test_the_list_keeps_every_item_and_is_returned(options, numbers):
    flock = Flock(agents=[counting(**options)])
    for result in (flock.run(), flock.run()):
        assert result.numbers == result.run.state["numbers"] == numbers
        assert [step.inputs["previous_items"] for step in result.run.steps] == [numbers[:n] for n in numbers]


def test_each_visit_and_each_scope_starts_a_new_list():
    inner = MapAgent("inner", agent=counting(max_iterations=2))
    flock = Flock(agents=[counting("outer", max_iterations=3, next_agent="again"), inner])
    flock.add_agent(counting("again", max_iterations=2, next_agent="inner"))
    result = flock.run("outer", {"items": [1, 2]})
    assert result.run.state["numbers"] == [0, 1] and [child["numbers"] for child in result.results] == [[0, 1]] * 2


def test_an_item_field_that_is_no_output_is_refused():
    router = IterativeListGeneratorRouter(target_list_field="all", item_output_field="chaptr")
    with pytest.raises(WiringError, match="Did you mean 'chapter'"):
        Flock().run(FlockAgent("a", output="chapter", router=router))


def test_a_retry_within_a_list_still_sees_the_list():
    listing = IterativeListGeneratorRouter(target_list_field="all", item_output_field="n", max_iterations=2)
    run, requests = guess(FeedbackRetryRouter() | listing, [{"n": 11}, {"n": 1}, {"n": 12}])
    assert run.state["all"] == [11, 12] and "[11]" in prompt_of(requests[2])


def test_a_reviewers_feedback_is_no_verdict_on_the_new_answer():
    again = ConditionalRouter(condition_context_key="n", expected_number=2, retry_on_failure=True, retry_agent="writer")
    writer = FlockAgent("writer", output="n: int", router=FeedbackRetryRouter() | DefaultRouter(hand_off="reviewer"))
    flock = Flock(model=ScriptedModel([{"n": 1}, {"n": 2}]), agents=[writer, FlockAgent("reviewer", router=again)])
    assert flock.run().run.path == ["writer", "reviewer"] * 2
