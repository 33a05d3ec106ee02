"""Timers, signals, questions that expire, and messages for a run that is under way."""

import asyncio
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest
from support.acting import HELLO, by_round, retried_if_bad
from support.agents import constant, prompt_of
from support.stores import holds

from flock import (
    AgentError,
    ConflictError,
    Flock,
    FlockContext,
    Guard,
    GuardError,
    InputError,
    LimitError,
    Limits,
    ModelError,
    agent,
    tool,
)
from flock.agents import HumanAgent, MapAgent, TextAgent
from flock.testing import ScriptedModel, replay, save_run, tool_call
from flock.tools import Sleep, WaitFor

DAY = timedelta(days=1)


def later(days):
    return datetime.now(UTC) + days * DAY


@agent(output="nights")
def sleeper(context: FlockContext) -> int:
    context.sleep(DAY)
    context.sleep(datetime.now() + 2 * DAY)
    return 2


@agent(output="reviews")
def reviewer(context: FlockContext) -> list:
    return [context.wait_for("review", "stars: int", timeout=DAY) for _ in range(2)]


def test_a_timer_keeps_its_time_and_costs_no_step(journal, tmp_path):
    def flock():
        return Flock(agents=[sleeper], journal=journal, limits=Limits(max_steps=1, max_time=30))

    (timer,) = flock().run(run_id="r").run.pending
    assert (timer.kind, flock().questions(), flock().wake()) == ("timer", [], [])
    assert abs(timer.due - later(1)) < timedelta(minutes=1)
    assert flock().resume("r").run.pending[0].due == timer.due
    with pytest.raises(InputError, match="no question for a person"):
        flock().resume(timer, {})
    (second,) = flock().wake(timer.due)
    assert second.run.status == "paused" and flock().wake(later(1.5)) == []
    assert [result.nights for result in flock().wake(later(3))] == [2] and flock().wake(later(9)) == []
    save_run(journal, "r", tmp_path / "run.json")
    assert replay(flock(), tmp_path / "run.json").nights == 2


def test_a_short_sleep_stays_in_the_process_and_is_no_part_of_max_time():
    @agent(output="slept")
    async def nap(item: int, context: FlockContext) -> bool:
        await context.sleep(0.6)
        return True

    began = time.monotonic()
    result = Flock(limits=Limits(max_time=0.5)).run(MapAgent("all", agent=nap, collect="slept"), {"items": [1, 2]})
    assert result.results == [True, True] and time.monotonic() - began >= 0.59


def test_signals_are_kept_in_order_counted_once_and_validated(journal):
    flock = Flock(agents=[HumanAgent("first", output="ok", router=reviewer)], journal=journal)
    flock.run(run_id="r")
    for value, key in (({"stars": "many"}, None), ({"stars": 4, "sender": "ci"}, "a"), ({"stars": 1}, "a")):
        flock.signal("r", "review", value, key=key)
    assert flock.wake() == []
    assert [wait.signal for wait in flock.resume("r", "yes").run.pending] == ["review"]
    with pytest.raises(InputError, match="stars"):
        flock.signal("r", "review", {"stars": "many"})
    flock.signal("r", "other", {})
    assert flock.wake() == []
    flock.signal("r", "review", 5)
    assert [result.reviews for result in flock.wake()] == [[{"stars": 4}, {"stars": 5}]]
    flock.signal("r", "review", 4, key="a")
    with pytest.raises(ConflictError, match="has ended"):
        flock.signal("r", "review", 3)


def test_a_wait_gives_none_after_its_timeout_and_needs_no_journal():
    flock = Flock(agents=[reviewer])
    run = flock.run().run
    flock.wake(later(2))
    flock.signal(run.id, "review", 2)
    assert flock.wake()[0].reviews == [None, {"stars": 2}]


def test_a_signal_that_comes_just_before_the_pause_is_not_missed(journal):
    @agent(output="got")
    async def racing(context: FlockContext) -> list:
        async def send():
            await asyncio.sleep(0.1)
            await flock.signal_async("r", "go", key="once")

        return await asyncio.gather(context.wait_for("go"), context.recorded("send", {}, send))

    flock = Flock(agents=[racing], journal=journal)
    assert flock.run(run_id="r").run.status == "paused"
    assert [result.run.status for result in flock.wake()] == ["finished"]


def test_one_of_several_wakers_continues_each_run_with_its_deps(journal):
    woken = []

    @agent(output="done")
    def work(context: FlockContext) -> bool:
        context.sleep(DAY)
        context.recorded("work", {}, lambda: woken.append(context.deps))
        return True

    replicas = [Flock(agents=[work], journal=journal, deps_for=lambda owner, input: owner) for _ in range(3)]
    for owner in "abcdef":
        replicas[0].run(owner=owner)
    replicas[0].cancel(replicas[0].run(owner="cancelled").run.id)
    with ThreadPoolExecutor(3) as pool:
        counts = pool.map(lambda flock: len(flock.wake(later(2))), replicas)
    assert (sum(counts), sorted(woken)) == (6, list("abcdef"))


def test_a_run_that_cannot_be_woken_is_a_warning_and_stays_due(journal):
    Flock(agents=[sleeper], journal=journal).run(deps="its own")
    with pytest.warns(UserWarning, match="deps of its own"):
        assert Flock(agents=[sleeper], journal=journal).wake(later(2)) == []
    assert len(Flock(agents=[sleeper], journal=journal, deps_for=lambda *_: "made").wake(later(2))) == 1


def test_an_approval_that_expires_is_denied_and_any_other_question_raises(journal):
    paid = []
    pay = tool(lambda: paid.append(1), name="pay", approval=True, expires=0.05)
    flock = Flock(model=by_round(tool_call("pay"), "Sorry."), agents=[TextAgent("desk", tools=[pay])], journal=journal)
    (question,) = flock.run(input=HELLO).run.pending
    time.sleep(0.06)
    assert flock.questions() == []
    for _ in range(2):
        with pytest.raises(ConflictError, match="expired"):
            flock.resume(question, True)
        flock.wake()
    assert paid == [] and "in time" in prompt_of(flock.model.requests[-1])

    flock.run(HumanAgent("check", output="ok", expires=DAY), run_id="r")
    with pytest.warns(UserWarning, match="TimeoutError"):
        assert [result.run.status for result in flock.wake(later(2))] == ["failed"]
    with pytest.raises(AgentError, match="TimeoutError"):
        flock.resume("r")


def test_a_model_can_sleep_and_wait_and_a_timer_is_not_its_one_question(journal):
    pay = tool(lambda: "Paid.", name="pay", approval=True)
    model = by_round([tool_call("sleep", seconds=86400), tool_call("wait_for_review"), tool_call("pay")], "Done.")
    flock = Flock(
        model=model, agents=[TextAgent("desk", tools=[Sleep(), WaitFor("review", "stars: int"), pay])], journal=journal
    )
    assert not flock.check().warnings and flock.check().max_calls
    flock.run(input=HELLO, run_id="r", session="s")
    flock.wake(later(2))
    flock.signal("r", "review", {"stars": 5})
    flock.wake()
    assert flock.resume("r", True).run.usage.calls == 2 and '{"stars":5}' in prompt_of(model.requests[-1])


@pytest.mark.parametrize("deletes", ["forget", "prune"])
def test_signals_are_deleted_with_their_run(journal, deletes):
    flock = Flock(agents=[reviewer], journal=journal)
    flock.run(run_id="r", owner="ada")
    flock.signal("r", "other", "a private remark")
    assert holds(journal, "a private remark")
    flock.forget_owner("ada") if deletes == "forget" else flock.run_service.journal().prune(unfinished=True)
    assert not holds(journal, "a private remark")


def said_by_user(request):
    return [message["content"] for message in request.messages if message["role"] == "user"]


def test_a_message_reaches_the_next_call_once_and_joins_the_history(journal):
    def build():
        """Another process sends it while this tool is at work."""
        Flock(agents=[desk], journal=journal).send("r", "Use tabs.", key="k")
        return "Built."

    desk = TextAgent("desk", tools=[build], **retried_if_bad())
    model = ScriptedModel([tool_call("build"), ModelError("Down."), "bad", "Done.", "Again."])
    flock = Flock(model=model, agents=[desk], journal=journal)
    with pytest.raises(ModelError):
        flock.run(input=HELLO, run_id="r", session="s")
    flock.resume("r")
    assert [said_by_user(request).count("Use tabs.") for request in model.requests] == [0, 1, 1, 1]
    assert [message["role"] for message in flock.messages("s")] == ["user", "assistant", "tool", "user", "assistant"]
    with pytest.raises(ConflictError, match="has ended"):
        flock.send("r", "Too late.")


def test_a_message_that_comes_during_the_last_call_is_answered_too(journal):
    async def first(request):
        await flock.send_async("r", "In French.")
        return "Hello."

    flock = Flock(model=ScriptedModel([first, "Bonjour."]), agents=[TextAgent("desk")], journal=journal)
    events = list(flock.stream(input=HELLO, run_id="r"))
    assert events[-1].result.reply == "Bonjour." and "Discarded" in [type(event).__name__ for event in events]
    assert [message["content"] for message in flock.model.requests[1].messages] == ["Hello", "Hello.", "In French."]


def test_a_message_passes_the_guard_and_waits_with_a_paused_run(journal):
    guard = Guard(input=lambda values: "rude" not in values["message"])
    first = HumanAgent("first", output="ok", router=TextAgent("desk", router=HumanAgent("last", output="fine")))
    flock = Flock(model=by_round("Done."), agents=[first], journal=journal, guards=[guard])
    run = flock.run(input=HELLO).run
    with pytest.raises(GuardError):
        flock.send(run.id, "Something rude.")
    flock.send(run.id, "Be brief.", key="first")
    with pytest.raises(GuardError):
        flock.send(run.id, "Something rude.", key="first")
    flock.resume(run, "yes")
    assert said_by_user(flock.model.requests[0]) == ["Hello", "Be brief."] and not holds(journal, "rude.")
    with pytest.raises(ConflictError, match="no model of it"):
        flock.send(run.id, "Nobody is left to read this.")


def test_the_sender_is_told_if_the_run_ends_first(journal):
    at_work, go_on = threading.Event(), threading.Event()

    @agent(output="n", handoffs=[TextAgent("desk")], router=constant("last", done=True))
    def slow() -> int:
        at_work.set()
        go_on.wait(30)
        return 1

    flock = Flock(agents=[slow], journal=journal)
    with ThreadPoolExecutor(1) as pool:
        pool.submit(flock.run, input=HELLO, run_id="r")
        at_work.wait(30)
        threading.Timer(0.3, go_on.set).start()
        with pytest.raises(ConflictError):
            flock.send("r", "Hurry.")


def test_a_restart_returns_the_signals_that_the_step_had_taken(journal):
    flock = Flock(agents=[reviewer], journal=journal)
    run = flock.run().run
    flock.signal(run.id, "review", 4)
    assert flock.wake()[0].run.status == "paused"
    assert flock.resume(run.id, restart_at="reviewer").run.status == "paused"
    flock.signal(run.id, "review", 5)
    assert flock.wake()[0].reviews == [{"stars": 4}, {"stars": 5}]


def test_what_a_guard_spends_on_a_message_is_the_runs(journal):
    judge = ScriptedModel(lambda request: "Fine.")

    def is_fine(values, inputs, context):
        return context.complete(values["message"], model=judge).text == "Fine."

    first = HumanAgent("first", output="ok", router=TextAgent("desk"))
    flock = Flock(model=by_round("Done."), agents=[first], journal=journal, guards=[Guard(input=is_fine)])
    run = flock.run(input=HELLO).run
    flock.send(run.id, "Be brief.")
    assert flock.resume(run, "yes").run.usage.calls == len(judge.requests) + 1 == 4
    assert flock.run_service.journal().read(run.id).usage.calls == 4

    spent = flock.run(input=HELLO, limits=Limits(max_calls=1)).run
    with pytest.raises(LimitError):
        flock.send(spent.id, "Be brief.")


def test_a_restart_returns_no_signal_that_a_finished_tool_has_acted_on(journal):
    shipped = []

    def ship_when_paid(context: FlockContext) -> str:
        shipped.append(context.wait_for("paid", "order: int")["order"])
        return "Shipped."

    ship = tool_call("ship_when_paid")
    model = ScriptedModel([ship, ModelError("Down."), ship, ship, "Done."])
    flock = Flock(model=model, agents=[TextAgent("desk", tools=[ship_when_paid])], journal=journal)
    run = flock.run(input=HELLO).run
    for order in (1, 2):
        flock.signal(run.id, "paid", order)
    with pytest.raises(ModelError):
        flock.resume(run.id)
    assert flock.resume(run.id, restart_at="desk").reply == "Done."
    assert shipped == [1, 2]


def test_refused_and_repeated_messages_cannot_make_a_guard_pass_the_runs_limit(journal):
    judge = ScriptedModel(lambda request: "No." if "Rude" in str(request.messages) else "Fine.")

    def is_fine(values, inputs, context):
        return context.complete(values["message"], model=judge).text == "Fine."

    first = HumanAgent("first", output="ok", router=TextAgent("desk"))
    flock = Flock(model=by_round("Done."), agents=[first], journal=journal, guards=[Guard(input=is_fine)])
    run = flock.run(input=HELLO, limits=Limits(max_calls=4)).run
    for _ in range(3):
        flock.send(run.id, "Be brief.", key="once")
    for refusal in (GuardError, GuardError, LimitError):
        with pytest.raises(refusal):
            flock.send(run.id, "Rude.")
    assert len(judge.requests) == 4
    assert flock.resume(run, "yes", limits=Limits(max_calls=9)).run.usage.calls == len(judge.requests) + 1
    assert said_by_user(flock.model.requests[0]) == ["Hello", "Be brief."]


def test_messages_that_are_sent_at_once_cannot_make_a_guard_pass_the_runs_limit(journal):
    async def slowly(request):
        await asyncio.sleep(0.05)
        return "Fine."

    def is_fine(values, inputs, context):
        return context.complete(values["message"], model=judge).text == "Fine."

    judge = ScriptedModel(slowly)
    first = HumanAgent("first", output="ok", router=TextAgent("desk"))
    flock = Flock(model=by_round("Done."), agents=[first], journal=journal, guards=[Guard(input=is_fine)])
    run = flock.run(input=HELLO, limits=Limits(max_calls=4)).run
    with ThreadPoolExecutor(10) as pool:
        sent = [pool.submit(flock.send, run.id, f"Point {number}.") for number in range(10)]
    assert sum(isinstance(one.exception(), LimitError) for one in sent) == 7
    assert len(judge.requests) == 4


async def test_a_blocking_send_does_not_wait_for_a_send_of_the_loop_that_it_blocks(journal):
    is_judged, may_pass = asyncio.Event(), asyncio.Event()

    async def judge(values):
        if values["message"] == "Slow.":
            is_judged.set()
            await may_pass.wait()

    first = HumanAgent("first", output="ok", router=TextAgent("desk"))
    flock = Flock(model=by_round("Done."), agents=[first], journal=journal, guards=[Guard(input=judge)])
    run = flock.run(input=HELLO).run
    slow = asyncio.create_task(flock.send_async(run.id, "Slow."))
    await is_judged.wait()
    flock.send(run.id, "Quick.")
    may_pass.set()
    await slow
    flock.resume(run, "yes")
    assert sorted(said_by_user(flock.model.requests[0])) == ["Hello", "Quick.", "Slow."]


def test_no_guard_is_asked_about_a_message_to_a_run_that_has_ended(journal):
    checked = []
    guard = Guard(input=lambda values: checked.append(values["message"]))
    flock = Flock(model=ScriptedModel(["Done."]), agents=[TextAgent("a")], guards=[guard], journal=journal)
    run = flock.run(input={"message": "Go."}).run
    with pytest.raises(ConflictError, match="has ended"):
        flock.send(run.id, "Stop.")
    assert checked == ["Go."]
