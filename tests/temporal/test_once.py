"""What other workers have done counts, when their part of a step fails or is retried."""

import asyncio
import os
from contextlib import asynccontextmanager

import pytest
from support.acting import HELLO, AgainOnError, by_round

from flock import AgentError, ConflictError, Flock, FlockContext, ModelError, agent, tool
from flock.agents import MapAgent, ParallelAgent, TextAgent
from flock.temporal import Temporal, Worker
from flock.testing import ScriptedModel, tool_call


@pytest.fixture
def on_two_queues(temporal, on_temporal):
    other = Temporal(temporal.address, queue=f"{temporal.queue}-other", store=temporal.store)

    @asynccontextmanager
    async def working(build):
        async with on_temporal(build(other.queue)) as flock, Worker(flock, other):
            yield flock

    return working


def failing_once_after_a_call(paid):
    outages = [ModelError("Down.")]

    def pay(to: str) -> None:
        paid.append(to)

    def reply(request):
        if request.messages[-1]["role"] == "user":
            return tool_call("pay", to=request.messages[-1]["content"])
        return outages.pop() if outages else "Done."

    return {"tools": [pay], "model": ScriptedModel(reply)}


async def test_a_retry_repeats_nothing_of_an_agent_on_another_queue(on_two_queues, journal):
    def build(queue):
        clerk = TextAgent("clerk", task_queue=queue, **failing_once_after_a_call(paid))
        return Flock(agents=[ParallelAgent("all", agents=[clerk], router=AgainOnError())], journal=journal)

    paid = []
    async with on_two_queues(build) as flock:
        assert (await flock.run_async(input=HELLO)).run.path == ["all", "all"]
    assert paid == ["Hello"]


async def test_a_retry_repeats_nothing_of_a_fan_out_that_was_spread(on_temporal, journal):
    clerk = TextAgent("clerk", **failing_once_after_a_call(paid := []))
    async with on_temporal(
        Flock(agents=[MapAgent("all", agent=clerk, router=AgainOnError())], journal=journal)
    ) as flock:
        await flock.run_async(input={"items": ["a", "b", "c"]})
    assert len(paid) == len(set(paid)) > 0


async def test_branches_on_other_queues_keep_to_a_sessions_cap(temporal, on_two_queues, journal):
    paid, third = [], f"{temporal.queue}-third"

    async def refund(context: FlockContext) -> None:
        if not context.get_session_value("has_refunded"):
            context.set_session_value("has_refunded", True)
            paid.append(60)

    def build(queue):
        branches = [
            TextAgent(f"b{n}", output=f"b{n}", tools=[refund], task_queue=q) for n, q in enumerate([queue, third])
        ]
        return Flock(
            model=by_round(tool_call("refund"), "Done."),
            agents=[ParallelAgent("all", agents=branches)],
            journal=journal,
        )

    async with (
        on_two_queues(build) as flock,
        Worker(flock, Temporal(temporal.address, queue=third, store=temporal.store)),
    ):
        await flock.run_async(input=HELLO, session="s")
    assert paid == [60]


async def test_of_two_callers_who_answer_one_question_the_second_is_told(temporal, on_temporal, tmp_path):
    @tool(approval=True)
    async def pay() -> None:
        await asyncio.sleep(0.3)

    def caller(name):
        desk = TextAgent("desk", tools=[pay], model=by_round(tool_call("pay"), "Done."))
        return Flock(agents=[desk], journal=tmp_path / name, temporal=temporal)

    async with on_temporal(caller("one.db")) as flock:
        (asked,) = (await flock.run_async(input=HELLO)).run.pending
        answers = flock.resume_async(asked, True), caller("two.db").resume_async(asked, False)
        outcomes = await asyncio.gather(*answers, return_exceptions=True)
    assert sum(isinstance(outcome, ConflictError) for outcome in outcomes) == 1


async def test_a_resume_is_given_a_sessions_values_as_they_were_even_if_some_were_equal(on_temporal, journal):
    @agent(output="done")
    async def count(context: FlockContext) -> str:
        seen.append([])
        for number in (1, 1, 2, 1):
            context.set_session_value("number", number)
            seen[-1].append(context.get_session_value("number"))
        if len(seen) == 1:
            raise OSError("Down.")
        return "Done."

    seen = []
    async with on_temporal(Flock(agents=[count], journal=journal)) as flock:
        with pytest.raises(AgentError):
            await flock.run_async(session="chat", run_id=(run_id := os.urandom(4).hex()))
        await flock.resume_async(run_id)
    assert seen == [[1, 1, 2, 1]] * 2


async def test_a_resume_goes_by_a_failure_that_was_survived_even_if_an_equal_one_was_not(on_temporal, journal):
    @agent(output="price")
    async def quote() -> int:
        if len(attempts) < 3:
            raise OSError("Down.")
        return 1

    async def estimate() -> int:
        return 2

    @agent(output="price")
    async def buy(context: FlockContext) -> int:
        attempts.append(None)
        try:
            price = (await context.call(quote)).price
        except AgentError:
            price = await context.recorded("estimate", {"attempt": min(len(attempts), 2)}, estimate, read_only=True)
            if len(attempts) == 1:
                raise
        if len(attempts) == 2:
            raise OSError("Down too.")
        return price

    attempts = []
    async with on_temporal(Flock(agents=[buy], journal=journal)) as flock:
        with pytest.raises(AgentError, match="Down"):
            await flock.run_async(run_id=(run_id := os.urandom(4).hex()))
        with pytest.raises(AgentError, match="Down too"):
            await flock.resume_async(run_id)
        assert (await flock.resume_async(run_id)).price == 2
