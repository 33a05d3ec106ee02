"""Limits, Flock's own and Temporal's, hold across workers."""

import asyncio
from functools import partial

import pytest
from support.agents import Py

from flock import Flock, FlockAgent, FlockContext, InputError, LimitError, Limits, WiringError, agent
from flock.agents import HumanAgent, MapAgent, ParallelAgent
from flock.temporal import Temporal, Worker, workflow
from flock.temporal.messages import StepPart
from flock.testing import ScriptedModel


async def test_items_that_make_no_call_do_not_use_up_max_calls(on_temporal):
    @agent(output="said")
    async def seldom(item: int, context: FlockContext) -> str:
        return (await context.complete("Speak.")).text if item == 3 else ""

    flock = Flock(model=ScriptedModel(["hi"]), agents=[MapAgent("each", agent=seldom)], limits=Limits(max_calls=2))
    async with on_temporal(flock):
        result = await flock.run_async(input={"items": [0, 1, 2, 3]})
    assert ([item["said"] for item in result.results], result.run.usage.calls) == (["", "", "", "hi"], 1)


async def test_a_nested_flocks_limits_hold_over_its_fan_out(on_temporal):
    each = MapAgent("each", agent=FlockAgent("a", input="item", output="b"))
    inner = Flock("inner", agents=[each], limits=Limits(max_calls=2))
    async with on_temporal(Flock(model=ScriptedModel(lambda _: {"b": ""}), agents=[inner.as_agent()])) as flock:
        with pytest.raises(LimitError, match="'inner' reached max_calls=2") as caught:
            await flock.run_async(input={"items": [0, 1, 2, 3]})
    assert caught.value.run.usage.calls == 2


async def test_an_endless_max_time_is_no_limit(on_temporal):
    flock = Flock(agents=[Py("a", output="b", work=lambda _: {"b": 1})], limits=Limits(max_time=float("inf")))
    async with on_temporal(flock):
        assert (await flock.run_async()).b == 1


async def test_batched_items_on_another_queue_keep_their_concurrency(on_temporal, temporal, monkeypatch):
    monkeypatch.setattr(workflow, "StepPart", partial(StepPart, width=2))
    gpu, running, most = f"{temporal.queue}-gpu", set(), []

    @agent(task_queue=gpu)
    async def heavy(item: int) -> None:
        running.add(item)
        most.append(len(running))
        await asyncio.sleep(0.3)
        running.remove(item)

    flock = Flock(agents=[MapAgent("each", agent=heavy, concurrency=2)])
    async with on_temporal(flock), Worker(flock, queues=[gpu]):
        await flock.run_async(input={"items": [0, 1, 2, 3]})
    assert (len(most), max(most) <= 2) == (4, True)


async def test_nested_fan_outs_do_not_each_carry_a_long_log(on_temporal, history):
    same = Py("same", "item", "same", lambda inputs: {"same": inputs["item"]})
    both = ParallelAgent("both", agents=[MapAgent(name, agent=same, into=name) for name in "xy"])
    async with on_temporal(Flock(agents=[both])) as flock:
        result = await flock.run_async(input={"items": list(range(12)), "text": "long " * 13_000})
    assert result.x == result.y == [{"same": n} for n in range(12)]
    assert sum(event.ByteSize() for event in (await history(result.run.id)).events) < 1_000_000


async def test_too_many_answers_at_once_are_refused_and_can_be_given_in_parts(on_temporal, monkeypatch):
    monkeypatch.setattr("flock.temporal.client._ANSWER_CHARACTERS", 1500)
    each = MapAgent("each", agent=HumanAgent("review", input="item", output="note"))
    async with on_temporal(Flock(agents=[each])) as flock:
        run = (await flock.run_async(input={"items": [0, 1]})).run
        answers = {question.id: "a" * 1000 for question in run.pending}
        with pytest.raises(InputError, match=r"2 answers.*still paused") as caught:
            await flock.resume_async(run.id, answers)
        assert (caught.value.run.status, caught.value.run.pending) == ("paused", run.pending)
        for question, answer in answers.items():
            result = await flock.resume_async(run.id, {question: answer})
    assert result.results == [{"note": "a" * 1000}] * 2


@pytest.mark.parametrize("given", [{"lost_after": float("inf")}, {"lost_after": "9"}, {"queue": " "}, {"store": None}])
def test_a_setting_that_cannot_work_is_named(given):
    with pytest.raises(WiringError, match=next(iter(given))):
        Temporal("127.0.0.1:1", **given)
