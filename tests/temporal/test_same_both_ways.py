"""A flock gives the same result, path and usage in one process and on Temporal."""

import asyncio
import datetime as dt
from decimal import Decimal

import pytest
from pydantic import BaseModel
from support import ledger
from support.agents import Py, choice, constant, prompt_of
from support.needs import need
from support.servers import OpenAIServer, fill_schema, http_error

from flock import (
    AgentError,
    Flock,
    FlockAgent,
    FlockContext,
    FlockRouter,
    HandOffRequest,
    LimitError,
    Limits,
    ModelError,
    agent,
)
from flock.agents import MapAgent, ParallelAgent
from flock.conversation import Agent, Flow, FlowAPIModel, create_unique_id
from flock.events import StepFinished
from flock.folders import run_flow
from flock.modules import AssertionCheckerModule
from flock.routers import (
    AgentRouter,
    ConditionalRouter,
    DefaultRouter,
    FeedbackRetryRouter,
    IterativeListGeneratorRouter,
    LearnedRouter,
    LLMRouter,
)
from flock.testing import ScriptedModel
from flock.workflows import to_flock


def outline(steps):
    return [(s.address, s.agent, dict(s.inputs), s.outputs, s.usage, s.error, outline(s.children)) for s in steps]


def summary(result):
    run = result.run
    return run.status, list(run.steps[-1].outputs.items()), run.state, run.usage, outline(run.steps)


def answering(request):
    fields = request.schema.json["properties"]
    return choice("cards") if "next_agent" in fields else dict.fromkeys(fields, f"{len(prompt_of(request))}")


def routed(router, input="text", **options):
    first = FlockAgent("first", input=input, output="note", router=router, **options)
    return [first, FlockAgent("cards", input="note", output="reply"), constant("loans", reply="no")]


class Bill(BaseModel):
    due: dt.date
    amount: Decimal


class OnError(FlockRouter):
    def route(self, current_agent, result, context):
        return HandOffRequest()

    async def route_error(self, agent, error, context):
        return HandOffRequest("sorry", add_values={"why": str(error)})


@agent(output="doubled")
def double(n: int) -> int:
    if n == 13:
        raise ValueError("unlucky")
    return 2 * n


@agent(output="seen")
async def look_back(context: FlockContext) -> list:
    return [[step.agent for step in context.history], context.outputs("first"), context.get_variable("first.note")]


@agent(output="total")
def own_fan_out(context: FlockContext) -> int:
    return sum(item["doubled"] for item in context.call(MapAgent("inner", agent=double), {"items": [1, 2, 3]}).results)


def numbers(then, items=(1, 2, 3)):
    return constant("numbers", items=list(items), router=DefaultRouter(hand_off=then))


def nested():
    square = FlockAgent("name", input="item", output="word")
    inner = Flock("inner", agents=[numbers(MapAgent("each", agent=square))])
    return [ParallelAgent("both", agents=[inner.as_agent(), FlockAgent("other", input="text", output="reply")])]


EXAMPLES = {"cards": ["my card is lost", "block my card"], "loans": ["I need a loan", "my mortgage rate"]}
FLOCKS = {
    "default": lambda: routed(DefaultRouter(hand_off=HandOffRequest("cards", "add", add_output_fields="extra"))),
    "llm": lambda: routed(LLMRouter()),
    "unsure": lambda: routed(LLMRouter(confidence_threshold=0.95)),
    "agent": lambda: routed(AgentRouter()),
    "learned": lambda: routed(LearnedRouter(input_field="text", examples=EXAMPLES, max_error=None)),
    "chain": lambda: routed(DefaultRouter() | LLMRouter()),
    "conditional": lambda: routed(
        ConditionalRouter(condition_context_key="note", min_length=9, retry_on_failure=True, failure_agent="loans")
    ),
    "feedback": lambda: routed(
        FeedbackRetryRouter(max_retries=2),
        "text, flock.assertion_feedback",
        modules=[AssertionCheckerModule([lambda result: "No."])],
    ),
    "list": lambda: routed(
        IterativeListGeneratorRouter(target_list_field="notes", item_output_field="note", max_iterations=3),
        "previous_items",
    ),
    "history": lambda: routed(DefaultRouter(hand_off=look_back)),
    "types": lambda: [
        Py(
            "bill",
            output=Bill,
            work=lambda _: Bill(due="2030-01-02", amount="1.10"),
            router=DefaultRouter(hand_off="b"),
        ),
        Py("b", Bill, "z, a", lambda bill: {"z": {"z": bill["due"], "a": (bill["amount"], b"\xff")}, "a": "\ud800"}),
    ],
    "map": lambda: [numbers(MapAgent("all", agent=double, errors_into="errors", concurrency=2), [1, 13, 3, 4])],
    "nested": nested,
    "own fan-out": lambda: [own_fan_out],
    "error edge": lambda: [
        numbers(MapAgent("all", agent=double, router=OnError(), concurrency=1), [1, 13, 3]),
        Py("sorry", "why", "said", lambda inputs: {"said": inputs["why"]}),
    ],
}


@pytest.mark.parametrize("kind", FLOCKS)
async def test_every_router_and_fan_out(kind, on_temporal, journal):
    if kind == "learned":
        need("embedder")
    flock = Flock(model=ScriptedModel(answering), agents=FLOCKS[kind](), journal=journal)
    here = await flock.run_async(input={"text": "my card was lost"})
    async with on_temporal(flock):
        assert summary(await flock.run_async(input={"text": "my card was lost"})) == summary(here)


async def test_tools_loops_and_a_fan_out_pay_for_each_action_once(on_temporal, journal):
    here, there = [], []
    expected = await ledger.build(journal, lambda *action: here.append(action)).run_async(input={"round": 0})
    async with on_temporal(ledger.build(None, lambda *action: there.append(action))) as flock:
        assert summary(await flock.run_async(input={"round": 0})) == summary(expected)
    assert sorted(there) == sorted(here)


async def test_a_stream_tells_the_same_steps(on_temporal):
    async def told():
        events = [event async for event in flock.stream(input={"text": "hi"})]
        return sorted(
            (type(e).__name__, e.address, e.agent) for e in events if type(e).__name__ not in ("TextDelta", "Partial")
        )

    flock = Flock(model=ScriptedModel(answering), agents=nested())
    here = await told()
    async with on_temporal(flock):
        assert await told() == here
    assert sum(kind == StepFinished.__name__ for kind, *_ in here) == 8


@pytest.mark.parametrize(
    ("limits", "agents"),
    [
        (Limits(max_steps=3), [constant("again", router=DefaultRouter(hand_off="again"))]),
        (Limits(max_calls=1), routed(DefaultRouter(hand_off="cards"))),
        (Limits(max_calls=2), [numbers(MapAgent("all", agent=FlockAgent("a", input="item", output="b")))]),
        (Limits(), [numbers(MapAgent("all", agent=double, concurrency=1), [1, 13, 3])]),
    ],
    ids=["steps", "calls", "calls in a fan-out", "an item's error"],
)
async def test_errors_are_the_same(limits, agents, on_temporal):
    async def failure():
        with pytest.raises((LimitError, AgentError)) as caught:
            await flock.run_async(input={"text": "hi"})
        error = caught.value
        return type(error), str(error), getattr(error, "cycle", None), error.run.path, error.run.usage

    flock = Flock(model=ScriptedModel(answering), agents=agents, limits=limits, check=False)
    here = await failure()
    async with on_temporal(flock):
        assert await failure() == here


async def test_max_time_interrupts_an_agent(on_temporal):
    @agent
    async def hang() -> None:
        await asyncio.sleep(600)

    async with on_temporal(Flock(agents=[hang], limits=Limits(max_time=0.5))) as flock:
        with pytest.raises(LimitError, match="max_time"):
            await flock.run_async()


@pytest.mark.parametrize(("status", "requests"), [(401, 1), (503, 2)])
async def test_only_the_model_retries_and_its_key_stays_out_of_the_history(status, requests, on_temporal, history):
    with OpenAIServer(lambda _: http_error(status, f"Bad: {server.headers[0]['Authorization']}")) as server:
        flock = Flock(model=server.model(max_retries=1), agents=[FlockAgent("a", output="b")])
        async with on_temporal(flock):
            with pytest.raises(ModelError) as caught:
                await flock.run_async()
    assert (len(server.requests), caught.value.status, caught.value.affects_all) == (requests, status, status == 401)
    events = b"".join(event.SerializeToString() for event in (await history(caught.value.run.id)).events)
    assert b"Bad: " in events
    assert server.headers[0]["Authorization"].split()[1].encode() not in events


async def test_a_batch_shares_its_limits_and_the_cache_serves_a_second_run(on_temporal):
    flock = Flock(model=ScriptedModel(answering), agents=[FlockAgent("a", input="text", output="b")], cache=True)
    async with on_temporal(flock):
        await flock.run_async(input={"text": "a"})
        batch = flock.run_batch(None, [{"text": text} for text in "aabc"], concurrency=1, limits=Limits(max_calls=2))
        outcomes = []
        with pytest.raises(LimitError, match="batch"):
            async for outcome in batch:
                outcomes.append(outcome)
    assert [outcome.result and outcome.result.run.usage.calls for outcome in outcomes] == [0, 1, 1, None]


async def test_a_session_remembers(on_temporal):
    model = ScriptedModel(lambda request: {"reply": f"{len(request.messages)}"})
    flock = Flock(model=model, agents=[FlockAgent("a", input="text", output="reply")])
    here = [(await flock.run_async(input={"text": "hi"}, session="here")).reply for _ in range(2)]
    async with on_temporal(flock):
        assert [(await flock.run_async(input={"text": "hi"}, session="there")).reply for _ in range(2)] == here
    assert here[0] != here[1]


async def test_a_dria_workflow(on_temporal, shared):
    with OpenAIServer() as server:
        flock = to_flock(shared / "data/dria/multiple_steps.json", server.model())
        here = await flock.run_async(input={"__input": "birds"})
        async with on_temporal(flock):
            assert summary(await flock.run_async(input={"__input": "birds"})) == summary(here)


async def test_a_conversation_flow(on_temporal):
    class Twice(Flow):
        agents = (Agent("poet", system="Be brief.", prompt="On {{ topic }}.", followup="Better than {{ reply }}."),)

        def _flow(self, sample, api_key, dry_run=False):
            conversation = create_unique_id()
            for first in (True, False):
                said = self.agents[0](self.state, self.message_history, conversation, first, api_key, dry_run)
                self._update_state(self.message_history, **said["response_message"].metadata)

    flows = FlowAPIModel(Twice(), model=ScriptedModel(lambda request: f"{len(request.messages)} so far"))
    (here,) = await flows.run_async([{"topic": "rain"}])
    async with on_temporal(flows.flock):
        (there,) = await flows.run_async([{"topic": "rain"}])
    assert (there["reply"]["value"], there.run.usage) == ("4 so far", here.run.usage)


def test_a_folder_flow(temporal, tmp_path):
    (tmp_path / "docs").mkdir()
    (tmp_path / "prompt.md").write_text("Summarise `docs/`: `a.md` becomes `a.summary.md`.")
    for name in "abc":
        (tmp_path / f"docs/{name}.md").write_text(f"All about {name}.")
    with OpenAIServer(fill_schema) as server:
        calls = [run_flow(tmp_path, model=server.model(), temporal=temporal).usage.calls for _ in range(2)]
    assert (calls, len(server.requests)) == ([4, 0], 4)
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == [f"{name}.summary.md" for name in "abc"]
