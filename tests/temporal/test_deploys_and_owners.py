"""Hooks, guards, owners and changed definitions, on workers."""

import asyncio
from dataclasses import replace
from pathlib import Path

import pytest
from support.agents import constant, prompt_of
from temporalio.service import RPCError

from flock import (
    Flock,
    FlockContext,
    FlockModule,
    Guard,
    GuardError,
    JournalError,
    ResumeError,
    RunCancelledError,
    agent,
    tool,
)
from flock.agents import HumanAgent, MapAgent, TextAgent
from flock.journal import Journal
from flock.testing import ScriptedModel, tool_call


def desk(paid, replies, name="bot", description="Help.", **options):
    def look() -> str:
        paid.append("look")
        return "shipped"

    @tool(approval=True)
    def refund(euros: int, context: FlockContext) -> str:
        paid.append((euros, context.owner, context.deps))
        return "refunded"

    bot = TextAgent(name, description=description, tools=[look, refund])
    return Flock(model=ScriptedModel(replies), agents=[bot], **options)


PAUSING = [tool_call("look"), tool_call("refund", euros=5)]


async def test_a_paused_run_goes_on_under_an_edited_flock_and_is_refused_by_one_that_cannot(on_temporal, journal):
    paid, options = [], {"journal": journal, "deps_for": lambda owner, input: f"{owner}/{input['message']}"}
    async with on_temporal(desk(paid, PAUSING, **options)) as flock:
        run = (await flock.run_async(input={"message": "Hi"}, owner="acme")).run
    async with on_temporal(Flock(agents=[constant("bot", input="message", reply="No.")], journal=journal)) as flock:
        with pytest.raises(ResumeError, match="look") as refusal:
            await flock.resume_async(run.id, True)
        assert refusal.value.run.pending == run.pending and Journal(journal).summary(run.id).status == "paused"
    async with on_temporal(desk(paid, ["Done."], description="Be brief.", **options)) as flock:
        result = await flock.resume_async(run.id, True)
    assert result.reply == "Done." and paid == ["look", (5, "acme", "acme/Hi")]
    assert [note.kind for note in result.run.notes] == ["definition_changed"]


async def test_a_run_whose_agent_is_gone_is_restarted_or_cancelled(on_temporal, journal, temporal):
    paid = []
    async with on_temporal(desk(paid, PAUSING * 2, journal=journal)) as flock:
        first, second = [(await flock.run_async(input={"message": "Hi"})).run.id for _ in range(2)]
    async with on_temporal(desk(paid, [tool_call("look"), "Done."], name="clerk", journal=journal)) as flock:
        with pytest.raises(ResumeError, match="gone"):
            await flock.resume_async(first, True)
        assert (await flock.resume_async(first, restart_at="clerk")).reply == "Done." and paid == ["look"] * 2
        await flock.cancel_async(second)
        with pytest.raises(JournalError, match="cancelled"):
            await flock.resume_async(second, restart_at="clerk")


async def test_a_forgotten_owners_run_cannot_go_on(on_temporal, journal):
    paid = []
    async with on_temporal(desk(paid, [*PAUSING * 2, "Done."], journal=journal)) as flock:
        ada, bob = [(await flock.run_async(input={"message": "Hi"}, owner=name)).run.id for name in ("ada", "bob")]
        await asyncio.to_thread(flock.forget_owner, "ada")
        with pytest.raises(JournalError):
            await flock.resume_async(ada, True)
        assert (await flock.resume_async(bob, True)).reply == "Done."
    assert paid == ["look", "look", (5, "bob", None)]
    assert [run.id for run in Journal(journal).runs()] == [bob]


@pytest.mark.parametrize("through", ["flock", "journal"])
async def test_forgetting_takes_a_runs_files_from_the_store(on_temporal, temporal, journal, through):
    def stored():
        return "".join(file.read_text() for file in Path(temporal.store).rglob("*.json"))

    async with on_temporal(desk([], PAUSING * 2, journal=journal)) as flock:
        for name in ("ada", "bob"):  # Such long ids share a folder.
            await flock.run_async(input={"message": f"I am {name}. " * 20_000}, owner=name, run_id="r" * 200 + name)
        before = len(stored())
        forgetting = flock if through == "flock" else Journal(journal, temporal=temporal)
        assert (await asyncio.to_thread(forgetting.forget_owner, "ada")).runs == 1
        assert 0.4 < len(stored()) / before < 0.6
        assert await temporal.find("r" * 200 + "ada") is None
        await asyncio.to_thread(forgetting.forget_owner, "bob")
        assert not stored()


async def test_forgetting_takes_the_history_from_before_a_restart(on_temporal, temporal, journal):
    run_id = "Åsa's run"
    async with on_temporal(desk([], [*PAUSING, "Done."], journal=journal)) as flock:
        await flock.run_async(input={"message": "Hi"}, owner="ada", run_id=run_id)
        handle = await temporal.find(run_id)
        first = (await temporal.connect()).get_workflow_handle(run_id, run_id=(await handle.describe()).run_id)
        await flock.resume_async(run_id, restart_at=next(iter(flock.agents)))
        await asyncio.to_thread(flock.forget_owner, "ada")
    with pytest.raises(RPCError, match="not found"):
        async with asyncio.timeout(30):
            while await first.describe():
                await asyncio.sleep(0.1)


async def test_forgetting_cancels_a_run_on_a_worker(on_temporal, temporal, journal):
    began = asyncio.Event()

    @agent(output="length")
    async def wait(text: str) -> int:
        began.set()
        await asyncio.sleep(60)
        return len(text)

    async with on_temporal(Flock(agents=[wait], journal=journal)) as flock:
        running = asyncio.create_task(flock.run_async(input={"text": "secret " * 50_000}, owner="ada"))
        await began.wait()
        assert list(Path(temporal.store).iterdir())
        await asyncio.to_thread(flock.forget_owner, "ada")
        with pytest.raises(RunCancelledError):
            await running
    assert not list(Path(temporal.store).iterdir())
    assert Journal(journal).runs() == []


async def test_a_run_that_was_deleted_from_the_journal_alone_does_not_come_back(on_temporal, journal):
    async with on_temporal(desk([], PAUSING, journal=journal)) as flock:
        run = (await flock.run_async(input={"message": "Hi"}, owner="ada")).run
        await asyncio.to_thread(Journal(journal).forget_owner, "ada")
        with pytest.raises(JournalError, match="has no run"):
            await flock.resume_async(run.id, True)
    assert Journal(journal).runs() == []


class Shout(FlockModule):
    async def around_model(self, request, proceed, context):
        reply = await proceed(request)
        return replace(reply, text=reply.text.upper())


async def test_hooks_and_guards_hold_in_a_fan_out_on_workers(on_temporal):
    guard = Guard(
        input=lambda given: "rude" not in given["items"], output=lambda out: "LEAK" not in str(out) or "A leak."
    )
    each = MapAgent("each", agent=TextAgent("echo", input="item"))
    model = ScriptedModel(lambda request: request.messages[-1]["content"])
    async with on_temporal(Flock(model=model, agents=[each], modules=[Shout()], guards=[guard])) as flock:
        assert (await flock.run_async(input={"items": ["a", "b"]})).results == [{"reply": "A"}, {"reply": "B"}]
        for item, stage in (("rude", "input"), ("leak", "output")):
            with pytest.raises(GuardError) as refusal:
                await flock.run_async(input={"items": [item, "b"]})
            assert refusal.value.stage == stage
    assert len(model.requests) == 4


async def test_on_postgresql_callers_share_sessions_and_workers_share_the_cache(on_temporal, postgres, temporal):
    def replica(replies, **options):
        return Flock(model=ScriptedModel(replies), agents=[TextAgent("plain")], journal=postgres, **options)

    async def say(message, replies, session):
        async with on_temporal(replica(replies, cache=True)) as worker:
            return await replica([], temporal=temporal).run_async(
                input={"message": message}, session=session
            ), worker.model

    await say("I am Ada.", ["Hello."], "s")
    _, model = await say("Who am I?", ["Ada."], "s")
    assert "I am Ada." in prompt_of(model.requests[0])
    assert (await say("I am Ada.", [], "other"))[0].run.steps[0].reused


async def test_a_run_that_another_journal_learns_from_temporal_keeps_its_session(on_temporal, temporal, tmp_path):
    def replica(name):
        return Flock(agents=[HumanAgent("ask", output="ok")], journal=tmp_path / name, temporal=temporal)

    async with on_temporal(replica("first.db")) as first:
        run = (await first.run_async(session="chat")).run
        await replica("second.db").cancel_async(run.id)
    assert Journal(tmp_path / "second.db").summary(run.id).session == "chat"
