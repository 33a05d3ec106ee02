"""Routers inside routers, routers that call others, and a separate critic."""

import pytest
from support.agents import Py, choice, constant, prompt_of

from flock import Flock, FlockAgent, FlockRouter, HandOffRequest
from flock.agents import MapAgent
from flock.definitions import load_flock, save_flock
from flock.modules import AssertionCheckerModule
from flock.routers import (
    ConditionalRouter,
    DefaultRouter,
    FeedbackRetryRouter,
    IterativeListGeneratorRouter,
    LLMRouter,
    SwitchRouter,
)
from flock.testing import ScriptedModel

NEVER = AssertionCheckerModule([lambda result: "Too long."])


def on_n(**settings):
    return ConditionalRouter(condition_context_key="n", expected_number=1, **settings)


OUTER = {
    "case": lambda inner: SwitchRouter(on="n", cases={1: inner}, default="other"),
    "success": lambda inner: on_n(success_agent=inner),
    "failure": lambda inner: on_n(number_mode="!=", failure_agent=inner),
    "default": lambda inner: DefaultRouter(hand_off=inner),
    "unsure": lambda inner: LLMRouter(candidates=["other"], fallback_agent=inner),
    "list": lambda inner: IterativeListGeneratorRouter(
        target_list_field="all", item_output_field="n", max_iterations=1, next_agent=inner
    ),
    "chain": lambda inner: on_n() | SwitchRouter(on="n", cases={2: "other"}) | inner,
}


@pytest.mark.parametrize("outer", OUTER.values(), ids=OUTER)
def test_a_router_stands_where_an_agent_does(outer, tmp_path):
    def flock(needs):
        inner = on_n(success_agent=FlockAgent("last", input=needs))
        agents = [FlockAgent("first", output="n: int", router=outer(inner)), FlockAgent("other")]
        return Flock(model=ScriptedModel(lambda _: {"n": 1, **choice("other", 0.1)}), agents=agents)

    right = flock("n")
    loaded = load_flock(tmp_path / "f.yaml", save_flock(right, tmp_path / "f.yaml", {"model": right.model}))
    assert right.run().run.path == loaded.run().run.path == ["first", "last"]
    assert [problem.field for problem in flock("missing").check().problems] == ["missing"]


def test_a_fallback_router_that_abstains_leaves_the_run_unfinished():
    first = constant("first", n=2, router=FeedbackRetryRouter(fallback_agent=on_n(success_agent="first")))
    first.add_module(NEVER)
    assert Flock().run(first).run.status == "exhausted"


def test_a_name_follows_a_bar_and_a_router_behind_it_is_reported():
    first = constant("first", n=1, router=on_n() | "last" | FeedbackRetryRouter())
    flock = Flock(agents=[first, constant("last", done=True)])
    assert flock.run().done
    assert ["FeedbackRetryRouter is never asked" in warning for warning in flock.check().warnings] == [True]


class Plain(FlockRouter):
    def route(self, current_agent, result, context):
        return HandOffRequest("publish")


class InTurn(FlockRouter):
    targets = ("writer", "publish")

    def __init__(self, *routers):
        self.routers = routers

    def route(self, current_agent, result, context):
        decisions = (router.route(current_agent, result, context) for router in self.routers)
        return next(decision for decision in decisions if decision.next_agent)


RETRY = FeedbackRetryRouter()


class ByGlobals(FlockRouter):
    async def route(self, current_agent, result, context):
        decision = await RETRY.route(current_agent, result, context)
        return decision if decision.next_agent else await Plain().route(current_agent, result, context)


@pytest.mark.parametrize("router", [InTurn(FeedbackRetryRouter(), Plain()), ByGlobals()])
def test_a_router_of_ones_own_calls_two_others(router):
    writer = Py(
        "writer", "flock.assertion_feedback", "text", lambda i: {"text": i["flock.assertion_feedback"]}, router=router
    )
    writer.add_module(AssertionCheckerModule([lambda result: bool(result["text"])]))
    assert Flock(agents=[writer, constant("publish", page=1)]).run().run.path == ["writer", "writer", "publish"]


def writing(request):
    prompt = prompt_of(request)
    if "feedback" in request.schema.json["properties"]:
        return {"feedback": "" if "second" in prompt else "Too dull."}
    return {"text": "second" if "Too dull." in prompt and "first" in prompt else "first"}


def test_a_separate_critic_sends_the_writer_round_again_also_in_a_fan_out():
    critic = FlockAgent("critic", input="text", output="feedback", router=FeedbackRetryRouter(retry_agent="writer"))
    writer = FlockAgent("writer", input="topic", output="text", router=critic)
    flock = Flock(model=ScriptedModel(writing), agents=[MapAgent("all", agent=writer, collect="text", max_items=2)])
    assert flock.run(input={"items": ["ants", "bees"]}).results == ["second", "second"]
    assert flock.check().max_calls == 2 * 4 * 3 and not flock.check().warnings
    assert dict(flock.run("writer", {"topic": "bees"})) == {"text": "second", "feedback": ""}
    critic.router.max_retries = 0
    assert flock.run("writer", {"topic": "bees"}).run.status == "exhausted"


@pytest.mark.parametrize(
    "router",
    [
        FeedbackRetryRouter(max_retries=0, fallback_agent="senior"),
        on_n(retry_on_failure=True, max_retries=0, failure_agent="senior", feedback_on_failure="Too long."),
    ],
)
def test_a_fallback_sees_the_feedback(router):
    first = Py("first", output="n", work=lambda _: {"n": 2}, router=router, modules=[NEVER])
    flock = Flock(model=ScriptedModel([{"text": "Short."}]), agents=[first, FlockAgent("senior", output="text")])
    assert flock.run().run.status == "finished"
    assert "Too long." in prompt_of(flock.model.requests[0])


def test_a_supervisor_sees_all_findings_so_far():
    lead = FlockAgent("lead", router=LLMRouter())
    workers = [constant(name, finding=f"What {name} found.", router="lead") for name in ("law", "tax")]
    flock = Flock(model=ScriptedModel(map(choice, ["law", "tax", "finish"])), agents=[lead, *workers])
    flock.run()
    assert all(f"What {name} found." in prompt_of(flock.model.requests[-1]) for name in ("law", "tax"))
