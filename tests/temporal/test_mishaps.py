"""What goes wrong on a worker, or with one, reaches the caller and repeats nothing."""

import asyncio
from types import SimpleNamespace

import pytest
from support.agents import constant
from temporalio import activity
from temporalio.api.enums.v1 import PendingActivityState
from temporalio.api.workflowservice.v1 import DescribeWorkflowExecutionResponse

from flock import AgentError, Flock, FlockAgent, FlockContext, ModelError, agent
from flock.agents import HumanAgent, MapAgent
from flock.routers import DefaultRouter
from flock.temporal import waiting
from flock.temporal.waiting import StallWatch
from flock.testing import ScriptedModel, tool_call


async def test_a_worker_that_was_given_up_for_lost_starts_no_tool(on_temporal, temporal, monkeypatch):
    """Its heartbeats do not arrive, so its step is taken again while it is still at work."""
    monkeypatch.setattr(activity, "heartbeat", lambda *_: None)
    paid, attempts, replaced, over = [], [], asyncio.Event(), asyncio.Event()

    def pay() -> str:
        paid.append(1)
        return "paid"

    def reply(request):
        last = request.messages[-1]
        return {"said": last["content"]} if last["role"] == "tool" else tool_call("pay")

    @agent(output="said")
    async def office(context: FlockContext) -> str:
        attempts.append(1)
        if len(attempts) == 1:
            await replaced.wait()
        else:
            replaced.set()
            await over.wait()
        try:
            return (await context.call(FlockAgent("clerk", output="said", tools=[pay]))).said
        finally:
            over.set()

    temporal.lost_after = 3
    async with on_temporal(Flock(model=ScriptedModel(reply), agents=[office])) as flock:
        assert (await flock.run_async()).said == "paid"
    assert paid == [1]


async def test_an_answer_counts_when_temporal_has_never_seen_the_run(on_temporal, journal):
    flock = Flock(agents=[HumanAgent("review", output="note")], journal=journal)
    run = (await flock.run_async()).run
    async with on_temporal(flock):
        assert (await flock.resume_async(run.id, "long " * 1000)).note == "long " * 1000


async def test_an_error_keeps_any_text_and_says_where_it_was_raised(on_temporal):
    @agent
    def read_file(item: int) -> None:
        raise OSError("no \udcff")

    async with on_temporal(Flock(agents=[MapAgent("each", agent=read_file, concurrency=1)])) as flock:
        with pytest.raises(AgentError, match="raised OSError: no \udcff") as caught:
            await flock.run_async(input={"items": [0, 1]})
    kind, *_, place = str(caught.value.__cause__).splitlines()
    assert (kind, __file__ in place, place.endswith("in read_file")) == ("OSError", True, True)


async def test_a_resume_tries_again_the_call_behind_an_agents_own_error(on_temporal):
    replies = [ModelError("down"), "noted", "up"]

    def reply(request):
        if isinstance(said := replies.pop(0), Exception):
            raise said
        return said

    @agent(output="said")
    async def careful(context: FlockContext) -> str:
        try:
            return (await context.complete("Speak.")).text
        except ModelError as error:
            await context.complete("Note the failure.")
            raise RuntimeError("gave up") from error

    async with on_temporal(Flock(model=ScriptedModel(reply), agents=[careful])) as flock:
        with pytest.raises(AgentError, match="gave up") as caught:
            await flock.run_async()
        assert (await flock.resume_async(caught.value.run.id)).said == "up"


async def test_a_stray_cancellation_fails_the_run_once(on_temporal):
    routed = []

    async def route(context, result):
        routed.append(1)
        raise asyncio.CancelledError

    async with on_temporal(Flock(agents=[constant("a", router=DefaultRouter(hand_off=route))])) as flock:
        with pytest.raises(AgentError, match="awaited something that was cancelled"):
            await flock.run_async()
    assert routed == [1]


def described(response):
    return SimpleNamespace(raw_description=response, history_length=9, task_queue="q")


async def test_a_busy_worker_that_then_dies_is_missed(monkeypatch):
    now, response, watch = SimpleNamespace(seconds=0, polled=0), DescribeWorkflowExecutionResponse(), StallWatch(None)
    queued = response.pending_activities.add(state=PendingActivityState.PENDING_ACTIVITY_STATE_SCHEDULED)
    queued.activity_options.task_queue.name = "q"
    monkeypatch.setattr(waiting, "time", SimpleNamespace(monotonic=lambda: now.seconds))
    monkeypatch.setattr(watch, "_last_poll", lambda queue: asyncio.sleep(0, now.polled))
    found = []
    with pytest.warns(UserWarning, match="Waiting for a worker"):
        for now.seconds, now.polled in [(0, 1), (60, 2), (120, 3), (180, 3), (240, 3)]:
            found.append(await watch.deserted_queue(described(response)))
    assert found == [None, None, None, None, "q"]


async def test_a_workflow_task_that_keeps_failing_is_told():
    response = DescribeWorkflowExecutionResponse(pending_workflow_task={"attempt": 3})
    with pytest.warns(UserWarning, match="'q' keeps failing"):
        assert await StallWatch(None).deserted_queue(described(response)) is None
