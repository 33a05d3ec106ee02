import asyncio
from dataclasses import replace

import pytest
from support.agents import Py, constant
from temporalio.client import WorkflowUpdateFailedError

from flock import (
    AgentError,
    Flock,
    FlockAgent,
    FlockContext,
    FlockError,
    InputError,
    JournalError,
    LimitError,
    Limits,
    WiringError,
    agent,
    tool,
)
from flock.agents import HumanAgent, MapAgent
from flock.journal import Journal
from flock.routers import DefaultRouter
from flock.temporal import Worker
from flock.testing import ScriptedModel, tool_call


def approval(**options):
    write = FlockAgent("write", output="draft", router=DefaultRouter(hand_off="review"))
    review = HumanAgent("review", input="draft", output="stars: int, note: str = ''")
    return Flock(model=ScriptedModel([{"draft": "Dear all"}]), agents=[write, review], **options)


async def test_a_pause_waits_for_a_valid_answer_from_any_process(on_temporal, temporal, journal):
    async with on_temporal(approval()) as flock:
        run = (await flock.run_async()).run
        assert (run.status, [question.inputs for question in run.pending]) == ("paused", [{"draft": "Dear all"}])
        status = await temporal.status_async(run.id)
        assert (status["status"], status["agent"], status["questions"]) == ("paused", "review", [run.pending[0].id])

        handle = (await temporal.connect()).get_workflow_handle(run.id)
        with pytest.raises(WorkflowUpdateFailedError) as refused:
            await handle.execute_update("resume", {"answers": {"9/9": "1"}})
        assert "no open question '9/9'" in str(refused.value.cause)
        other = approval(temporal=temporal, journal=journal)
        with pytest.raises(InputError, match=r"stars.*still paused"):
            await other.resume_async(run.id, {"stars": "many"})

        result = await other.resume_async(run.id, {"stars": 4, "note": "long " * 1_000_000})
        assert (result.stars, len(result.note), result.run.usage.calls) == (4, 5_000_000, 1)
        assert (await flock.resume_async(run.id)).run.path == ["write", "review"]
        with pytest.raises(JournalError, match="already has a run"):
            await approval(temporal=temporal).run_async(run_id=run.id)
    assert Journal(journal).read(run.id).status == "finished"


async def test_a_fan_out_asks_its_questions_together(on_temporal):
    paid = []

    @tool(approval=True)
    def pay(cents: int) -> str:
        paid.append(cents)
        return "paid"

    def reply(request):
        last = request.messages[-1]
        return {"said": last["content"]} if last["role"] == "tool" else tool_call("pay", cents=len(last["content"]))

    each = MapAgent("each", agent=FlockAgent("clerk", input="item", output="said", tools=[pay]))
    async with on_temporal(Flock(model=ScriptedModel(reply), agents=[each])) as flock:
        run = (await flock.run_async(input={"items": ["a", "bb", "ccc"]})).run
        first, *others = [question.id for question in run.pending]
        assert [q.id for q in (await flock.resume_async(run.id, {first: {"approved": False}})).run.pending] == others
        result = await flock.resume_async(run.id, dict.fromkeys(others, True))
    assert [item["said"] == "paid" for item in result.results] == [False, True, True]
    assert (len(paid), result.run.usage.calls) == (2, 6)


async def test_a_failed_run_resumes_and_forks_without_paying_again(on_temporal, temporal, journal):
    faults = [RuntimeError("not yet")]

    @agent(output="said")
    async def use(draft: str, context: FlockContext) -> str:
        said = await context.complete(draft)
        if faults:
            raise faults.pop()
        return said.text

    model = ScriptedModel([{"draft": "one"}, "heard one", "heard two"])
    agents = [FlockAgent("write", output="draft", router=DefaultRouter(hand_off=use))]
    async with on_temporal(Flock(model=model, agents=agents)) as flock:
        with pytest.raises(LimitError):
            await flock.run_async(run_id=(run_id := temporal.queue), limits=Limits(max_steps=1))
        other = Flock(model=model, agents=agents, temporal=temporal, journal=journal)
        with pytest.raises(LimitError, match="max_steps=1"):
            await other.resume_async(run_id)
        with pytest.raises(AgentError, match="not yet"):
            await other.resume_async(run_id, limits=Limits(max_steps=None))
        result = await flock.resume_async(run_id)
        fork = await other.fork_async(run_id, "use", {"draft": "two"})
    assert (result.said, result.run.usage.calls, fork.said, fork.run.usage.calls) == ("heard one", 2, "heard two", 1)


@pytest.mark.parametrize("by", ["its caller", "another process"])
async def test_cancelling_reaches_the_agents_and_leaves_the_run_resumable(by, on_temporal, temporal):
    started, stopped = asyncio.Semaphore(0), []

    @agent(output="said")
    async def slow(item: str, context: FlockContext) -> str:
        said = await context.complete(item)
        if len(stopped) < 2:
            started.release()
            try:
                await asyncio.sleep(600)
            finally:
                stopped.append(item)
        return said.text

    flock = Flock(model=ScriptedModel(["ok", "ok"]), agents=[MapAgent("each", agent=slow)])
    async with on_temporal(flock):
        running = asyncio.create_task(flock.run_async(input={"items": ["a", "b"]}, run_id=temporal.queue))
        await started.acquire(), await started.acquire()
        await temporal.cancel_async(temporal.queue) if by == "another process" else running.cancel()
        with pytest.raises(FlockError if by == "another process" else asyncio.CancelledError):
            await running
        while (await temporal.status_async(temporal.queue))["status"] == "running":
            await asyncio.sleep(0.1)
        assert sorted(stopped) == ["a", "b"]
        assert (await flock.resume_async(temporal.queue)).results == [{"said": "ok"}] * 2


def with_a_queue(deps, queue):
    @agent(output="there", task_queue=queue)
    async def heavy(item: int, context: FlockContext) -> str:
        if item == 13:
            raise ValueError("unlucky")
        return (await context.ask("Which?"))["answer"] if item == 7 else context.deps

    @agent(output="places")
    async def gathers(context: FlockContext) -> list:
        called = await asyncio.gather(*(context.call(heavy, {"item": n}) for n in (1, 2)), context.call("light"))
        return [*(result.there for result in called), context.deps]

    light = Py("light", output="there", work=lambda _: {"there": light.context.deps})
    each = MapAgent("each", agent=heavy, errors_into="errors")
    return Flock(agents=[heavy, gathers, light, each], deps=deps)


async def test_an_agent_names_its_own_queue_wherever_it_is_called(on_temporal, temporal):
    gpu = f"{temporal.queue}-gpu"
    async with on_temporal(with_a_queue("cpu", gpu)) as flock, Worker(with_a_queue("gpu", gpu), temporal, queues=[gpu]):
        assert (await flock.run_async("heavy", {"item": 1})).there == "gpu"
        assert (await flock.run_async("gathers")).places == ["gpu", "gpu", "cpu", "cpu"]
        run = (await flock.run_async("each", {"items": [1, 13, 7]})).run
        result = await flock.resume_async(run.id, "mine")
    assert result.results == [{"there": "gpu"}, {"there": "mine"}]
    assert [(error["item"], "unlucky" in error["error"]) for error in result.errors] == [(13, True)]


async def test_a_queue_with_no_worker_gets_a_message(on_temporal, temporal):
    nobody = Flock(agents=[constant("a", b=1)], temporal=replace(temporal, queue=f"{temporal.queue}-nobody"))
    gpu = f"{temporal.queue}-gpu"
    async with on_temporal(with_a_queue("cpu", gpu)) as flock:
        with pytest.warns(UserWarning, match="Waiting for a worker"):
            unstarted, stuck = await asyncio.gather(
                nobody.run_async(), flock.run_async("heavy", {"item": 1}), return_exceptions=True
            )
        assert f"No worker is taking tasks from the queue '{temporal.queue}-nobody'" in str(unstarted)
        assert f"No worker is taking tasks from the queue '{gpu}'" in str(stuck)
        async with Worker(with_a_queue("gpu", gpu), temporal, queues=[gpu]), Worker(nobody):
            assert (await flock.resume_async(stuck.run.id)).there == "gpu"
            assert (await nobody.resume_async(unstarted.run.id)).b == 1


async def test_mistakes_are_named(on_temporal, temporal, tmp_path):
    flock = Flock(agents=[Py("size", "text", "size", lambda inputs: {"size": len(inputs["text"])})])
    async with on_temporal(flock):
        with pytest.raises(WiringError, match="`deps` cannot travel"):
            await flock.run_async(input={"text": ""}, deps=object())
        with pytest.raises(JournalError, match="has no run 'nothing'"):
            await flock.resume_async("nothing")
        with pytest.raises(WiringError, match="A worker of 'flock' got a run of 'other'"):
            await Flock("other", agents=[constant("a")], temporal=temporal).run_async()
        flock.temporal = replace(temporal, store=tmp_path / "elsewhere")
        assert (await flock.run_async(input={"text": "small"})).size == 5
        with pytest.raises(JournalError, match="lacks a part of this run"):
            await flock.run_async(input={"text": "large" * 100_000})
        flock.temporal = replace(temporal, namespace="missing")
        with pytest.raises(FlockError, match="missing is not found"):
            await flock.run_async(input={"text": ""})
        flock.temporal = "http://localhost"
        with pytest.raises(WiringError, match="host:port"):
            await flock.run_async(input={"text": ""})
