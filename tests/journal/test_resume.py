import asyncio
import contextlib
import errno
import random
import time
from datetime import date
from enum import Enum

import pytest
from pydantic import BaseModel
from support.agents import Py, constant, prompt_of

from flock import (
    Flock,
    FlockAgent,
    FlockContext,
    FlockError,
    FlockModule,
    FlockRouter,
    HandOffRequest,
    InputError,
    JournalError,
    LimitError,
    Limits,
    ModelError,
    OutputError,
    ToolError,
    agent,
    tool,
)
from flock.agents import HumanAgent, MapAgent
from flock.routers import ConditionalRouter, DefaultRouter, IterativeListGeneratorRouter
from flock.testing import ScriptedModel, replay, save_run, tool_call

DOWN = lambda request: ModelError("The server is down.")  # noqa: E731


def to(name):
    return DefaultRouter(hand_off=name)


def chain(journal, replies, **changes):
    agents = {
        "a": FlockAgent("a", input="topic", output="draft", router=to("b")),
        "b": FlockAgent("b", input="draft", output="n: int", router=to("c")),
        "c": Py("c", "n", "double", lambda inputs: {"double": 2 * inputs["n"]}),
    } | changes
    return Flock(model=ScriptedModel(replies), agents=filter(None, agents.values()), journal=journal)


def fail(flock, error=FlockError, **options):
    with pytest.raises(error) as raised:
        flock.run(input={"topic": "bees"}, run_id="r", **options)
    return raised.value.run


def test_a_resume_after_an_error_repeats_no_finished_step(journal):
    assert fail(chain(journal, [{"draft": "d"}, DOWN])).path == ["a"]
    result = chain(journal, [{"n": 2}]).resume("r")
    assert (result.double, result.run.path, result.run.usage.calls) == (4, ["a", "b", "c"], 2)
    again = chain(journal, []).resume("r")
    assert (again, again.run.state, again.run.usage) == (result, result.run.state, result.run.usage)
    assert [step.inputs for step in again.run.steps] == [{"topic": "bees"}, {"draft": "d"}, {"n": 2}]


def test_spending_carries_over_a_limit(journal):
    fail(chain(journal, [{"draft": "d"}]), LimitError, limits=Limits(max_calls=1))
    with pytest.raises(LimitError):
        chain(journal, []).resume("r", limits=Limits(max_calls=1))
    assert chain(journal, [{"n": 2}]).resume("r", limits=Limits(max_calls=2)).double == 4


def test_a_run_that_failed_on_invalid_replies_gets_new_attempts(journal):
    fail(chain(journal, [{"draft": "d"}, {}, {}, {}]), OutputError)
    assert chain(journal, [{}, {"n": 2}]).resume("r").run.usage.calls == 6


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"a": None}, "'a', which is gone"),
        ({"a": FlockAgent("a", output="draft, tone", router=to("b"))}, "outputs of 'a'.*tone"),
        ({"a": FlockAgent("a", output="draft"), "b": None}, "'b', which is gone"),
    ],
)
def test_a_definition_that_no_longer_fits_says_what_changed(journal, changes, message):
    fail(chain(journal, [{"draft": "d"}, {}, DOWN]))
    with pytest.raises(JournalError, match=message):
        chain(journal, [], **changes).resume("r")
    assert chain(journal, [{"n": 2}]).resume("r").double == 4


def test_a_tool_that_succeeded_is_not_run_again_and_its_writes_stay(journal):
    keys = []

    def pay(context: FlockContext) -> str:
        keys.append(context.idempotency_key)
        context.set_variable("paid_on", date(2030, 1, 1))
        return "paid"

    def build(replies):
        return Flock(model=ScriptedModel(replies), agents=[FlockAgent("a", output="n", tools=[pay])], journal=journal)

    fail(build([tool_call("pay"), DOWN]))
    run = build([tool_call("pay"), {"n": "2"}]).resume("r").run
    assert len(set(keys)) == len(keys) == 2 and run.state["paid_on"] == date(2030, 1, 1)


@pytest.mark.parametrize(("idempotent", "answer", "runs"), [(True, None, 2), (False, True, 2), (False, False, 1)])
def test_an_interrupted_tool_runs_again_only_if_idempotent_or_allowed(journal, idempotent, answer, runs):
    keys = []

    @tool(idempotent=idempotent)
    async def pay(context: FlockContext) -> str:
        keys.append(context.idempotency_key)
        return await asyncio.sleep(600 if len(keys) == 1 else 0, "paid")

    model = ScriptedModel([tool_call("pay"), {"n": "1"}])
    flock = Flock(model=model, agents=[FlockAgent("a", output="n", tools=[pay])], journal=journal)
    flock.limits = Limits(max_time=1)
    fail(flock, LimitError)
    flock.limits = Limits()
    if not idempotent:
        assert "pay() was interrupted" in flock.resume("r").run.pending[0].question
    assert flock.resume("r", answer).n == "1"
    assert keys == keys[:1] * runs


def test_concurrent_calls_keep_their_addresses_whatever_their_timing(journal):
    async def echo(request):
        await asyncio.sleep(random.random() / 100)
        return request.messages[0]["content"]

    @agent
    async def many(context: FlockContext) -> list:
        async def twice(word):
            return (await context.complete(word)).text + (await context.complete(word.upper())).text

        words = await asyncio.gather(*map(twice, "abcdef"))
        return [*words, (await context.ask("Go on?"))["answer"]]

    Flock(model=ScriptedModel(echo), journal=journal).run(many, run_id="r")
    resumed = Flock(model=ScriptedModel([]), agents=[many], journal=journal).resume("r", "yes")
    assert resumed.many == ["aA", "bB", "cC", "dD", "eE", "fF", "yes"]


class Review(BaseModel):
    approved: bool
    due: date


@pytest.mark.parametrize("on_disk", [True, False])
def test_a_person_answers_a_pause(journal, on_disk):
    human = HumanAgent("review", description="Publish {draft}?", input="draft", output=Review, router=to("done"))
    flock = Flock(
        agents=[human, Py("done", "due: date", "year", lambda i: {"year": i["due"].year})],
        journal=journal if on_disk else None,
    )
    paused = flock.run(input={"draft": "Bees"})
    (question,) = paused.run.pending
    assert (paused.run.status, question.question, question.schema["required"]) == (
        "paused",
        "Publish Bees?",
        ["approved", "due"],
    )
    for read in (lambda: paused.year, lambda: paused["year"]):
        with pytest.raises(FlockError, match="paused"):
            read()
    with pytest.raises(InputError, match="due") as raised:
        flock.resume(paused.run.id, {"approved": True, "due": "soon"})
    assert raised.value.run.status == flock.resume(paused.run.id).run.status == "paused"
    assert flock.resume(paused.run.id, answer={"approved": True, "due": "2030-01-01"}).year == 2030


def test_each_answer_is_used_once_and_a_denial_goes_back_with_its_reason(journal):
    refunds = []

    @tool(approval=True)
    def refund(amount: int) -> str:
        return refunds.append(amount) or "done"

    with ScriptedModel([*(tool_call("refund", amount=n) for n in (90, 50, 10)), {"reply": "Refunded."}]) as model:
        flock = Flock(model=model, agents=[FlockAgent("a", output="reply", tools=[refund])], journal=journal)
        runs = [flock.run(run_id="r").run]
        for answer in ({"approved": False, "reason": "Too much."}, False, {"approved": True}):
            runs.append(flock.resume(runs[-1], answer).run)
    assert [[question.inputs for question in run.pending] for run in runs] == [
        [{"amount": n}] for n in (90, 50, 10)
    ] + [[]]
    assert refunds == [10] and "Too much." in prompt_of(model.requests[1])


def test_a_fan_out_asks_its_questions_together(journal):
    flock = Flock(
        agents=[MapAgent("all", agent=HumanAgent("h", input="item", output="n: int"), concurrency=1)], journal=journal
    )
    first, second = flock.run(input={"items": ["a", "b"]}, run_id="r").run.pending
    with pytest.raises(InputError, match="asked 2 questions"):
        flock.resume("r", {"n": 1})
    assert flock.resume("r", {second.id: {"n": 2}}).run.pending == [first]
    assert flock.resume(first, {"n": 1}).results == [{"n": 1}, {"n": 2}]


def test_time_spent_paused_does_not_count(journal):
    flock = Flock(agents=[HumanAgent("h", output="ok: bool")], journal=journal, limits=Limits(max_time=1))
    flock.run(run_id="r")
    time.sleep(1.1)
    assert flock.resume("r", True).ok


def test_a_fork_starts_before_a_step_and_leaves_the_old_run_alone(journal):
    flock = chain(journal, [{"draft": "d"}, {"n": 2}, {"n": 5}, {"draft": "e"}, {"n": 7}])
    old = flock.run(input={"topic": "bees"}, run_id="r")
    forked = flock.fork("r", 1, values={"draft": "edited"})
    assert (forked.double, forked.run.path, forked.run.usage.calls) == (10, ["a", "b", "c"], 1)
    assert "edited" in prompt_of(flock.model.requests[-1])
    assert flock.fork(forked.run.id, "c", {"n": 50}).run.state == {
        "topic": "bees",
        "draft": "edited",
        "n": 50,
        "double": 100,
    }
    assert flock.fork("r", 0, {"topic": "ants"}).double == 14
    assert flock.resume("r").run.state == old.run.state
    with pytest.raises(JournalError, match="steps 0 to 2"):
        flock.fork("r", 3)


def test_an_interrupted_batch_continues_with_its_spending(journal):
    model = ScriptedModel(lambda request: {"n": prompt_of(request)[-1]})
    flock = Flock(model=model, agents=[FlockAgent("a", input="x", output="n: int")], journal=journal)

    def batch(max_calls, rows=range(6)):
        outcomes = flock.run_batch(
            "a", [{"x": x} for x in rows], concurrency=1, limits=Limits(max_calls=max_calls), batch_id="b"
        )
        return [outcome.result and outcome.result.n for outcome in outcomes]

    for max_calls in (2, 4):
        with pytest.raises(LimitError):
            batch(max_calls)
        assert len(model.requests) == max_calls
    assert batch(6) == [0, 1, 2, 3, 4, 5] and len(model.requests) == 6
    assert batch(7, [0, 9]) == [0, 9]


def test_a_recorded_run_is_an_offline_regression_test(journal, tmp_path):
    sent = []

    def send(text: str) -> str:
        return sent.append(text) or "x" * 3000

    def build(replies, **changes):
        return chain(
            journal,
            replies,
            **{"b": FlockAgent("b", input="draft", output="n: int", tools=[send], router=to("c"))} | changes,
        )

    build([{"draft": "d"}, tool_call("send", text="hi"), {"n": 2}]).run(input={"topic": "bees"}, run_id="r")
    save_run(journal, "r", path := tmp_path / "run.json")
    assert replay(build([]), path).double == 4 and sent == ["hi"]
    for changes, message in [
        ({"c": constant("c", double=5)}, "'c' gives"),
        ({"a": FlockAgent("a", description="New.", input="topic", output="draft")}, "no model request"),
        ({"a": FlockAgent("a", input="topic", output="draft")}, "ends as"),
    ]:
        with pytest.raises(AssertionError, match=message):
            replay(build([], **changes), path)


def test_with_no_journal_only_a_flock_that_can_pause_is_recorded():
    human = HumanAgent("human", output="ok: bool")

    @agent
    def by_name(context: FlockContext) -> object:
        return context.call("human").ok

    @agent
    def by_object(context: FlockContext) -> object:
        return context.call(human).ok

    for agents in ([by_name, human], [by_object], [constant("a", router=to(lambda context, result: "human")), human]):
        flock = Flock(agents=agents)
        assert list(flock.resume(flock.run().run.id, True).values()) == [True]
    unstorable = object()
    assert Flock(agents=[by_name, constant("human", ok=unstorable)]).run().by_name is unstorable


def test_a_failure_that_the_step_survived_is_met_again_and_not_repeated(journal):
    @agent
    async def careful(context: FlockContext) -> str:
        try:
            text = (await context.complete("first")).text
        except ModelError as error:
            text = f"{error.status} {(await context.complete('second')).text}"
        return text + (await context.ask("More?"))["answer"]

    with ScriptedModel([ModelError("Down.", status=503), DOWN, "ok"]) as model:
        flock = Flock(model=model, agents=[careful], journal=journal)
        fail(flock, ModelError)
        assert flock.resume("r").run.status == "paused"
        assert flock.resume("r", "!").careful == "503 ok!"


def test_an_item_whose_failure_was_collected_does_not_run_again(journal):
    ran = []

    @agent
    async def work(item: int, context: FlockContext) -> str:
        ran.append(item)
        return str(1 / item) + (await context.ask("Fine?"))["answer"]

    flock = Flock(agents=[MapAgent("all", agent=work, errors_into="errors")], journal=journal)
    flock.run(input={"items": [0, 1]}, run_id="r")
    result = flock.resume("r", "!")
    assert (ran.count(0), result.results, len(result.errors)) == (1, [{"work": "1.0!"}], 1)


def test_tasks_that_reach_their_calls_in_another_order_find_their_records(journal):
    delays = [0.05, 0]

    @agent
    async def many(context: FlockContext) -> list:
        async def one(word, delay):
            await asyncio.sleep(delay)
            return [(await asyncio.wait_for(context.complete(word * n), 30)).text for n in (1, 2)]

        words = await asyncio.gather(*map(one, "ab", delays))
        await context.ask("Go on?")
        return words

    Flock(model=ScriptedModel(prompt_of), journal=journal).run(many, run_id="r")
    delays.reverse()
    assert Flock(model=ScriptedModel([]), agents=[many], journal=journal).resume("r", "y").many == [
        ["a", "aa"],
        ["b", "bb"],
    ]


def test_a_tool_that_was_cut_off_by_a_call_of_its_own_is_in_doubt(journal):
    paid = []

    def pay(context: FlockContext) -> str:
        paid.append(1)
        return context.complete("Write a receipt.").text

    def confirm(context: FlockContext) -> str:
        paid.append(2)
        return context.ask("Sure?")["answer"]

    model = ScriptedModel([tool_call("pay"), ModelError("Bad key.", affects_all=True), tool_call("confirm")])
    flock = Flock(model=model, agents=[FlockAgent("a", output="n", tools=[pay, confirm])], journal=journal)
    fail(flock, ModelError)
    assert (flock.resume("r").run.status, paid) == ("paused", [1])
    with pytest.raises(JournalError, match="idempotent=True"):
        flock.run()


def test_a_runs_own_limits_and_a_nested_flocks_spending_outlast_a_pause(journal):
    def build():
        asking = FlockAgent("a", output="n", router=to(HumanAgent("h", output="ok: bool", router=to("a"))))
        return Flock("inner", model=ScriptedModel(lambda _: {"n": "1"}), agents=[asking], journal=journal)

    inner = build()
    inner.limits = Limits(max_calls=2)
    for run_id, flock, limits in [
        ("own", build(), inner.limits),
        ("nested", Flock(agents=[inner.as_agent()], journal=journal), None),
    ]:
        flock.run(run_id=run_id, limits=limits)
        run = flock.resume(run_id, True).run
        with pytest.raises(LimitError, match="max_calls=2"):
            flock.resume(run, True)


class Size(Enum):
    SMALL = "small"


class Choice(BaseModel):
    size: Size


def test_an_answer_may_have_classes_that_no_agent_declares(journal):
    @agent
    def choose(context: FlockContext) -> str:
        return context.ask("Size?", Choice)["size"].name + context.ask("Sure?")["answer"]

    flock = Flock(agents=[choose], journal=journal)
    flock.run(run_id="r")
    run = flock.resume("r", {"size": "small"}).run
    assert flock.resume(run, "!").choose == "SMALL!"


def test_an_output_that_a_router_replaced_still_fits(journal):
    listing = IterativeListGeneratorRouter(
        target_list_field="n", item_output_field="n", max_iterations=2, next_agent="h"
    )
    flock = Flock(
        agents=[constant("a", "n: int", router=listing, n=1), HumanAgent("h", output="ok: bool")], journal=journal
    )
    assert flock.resume(flock.run().run.id, True).run.state["n"] == [1, 1]


def test_a_batch_id_does_not_serve_another_start_agent(journal):
    flock = Flock(agents=[constant("a", n=1), constant("b", n=2)], journal=journal)
    assert [flock.run_batch(name, [{}], batch_id="x")[0].result.n for name in "ab"] == [1, 2]


def test_a_fork_warns_of_an_unknown_name_and_overrides_a_lent_value(journal):
    lending = to(HandOffRequest("b", add_values={"note": "lent"}))
    flock = Flock(agents=[constant("a", router=lending), Py("b", "note", "note", lambda i: i)], journal=journal)
    flock.run(run_id="r")
    assert flock.fork("r", "b", {"note": "mine"}).note == "mine"
    with pytest.warns(UserWarning, match="Did you mean 'note'"):
        flock.fork("r", "b", {"noet": "mine"})


@pytest.mark.parametrize("is_direct", [False, True])
@pytest.mark.parametrize("idempotent", [False, True])
def test_code_that_catches_a_limit_cannot_repeat_the_tool_that_it_cut_off(journal, idempotent, is_direct):
    paid = []

    @tool(idempotent=idempotent)
    def pay(to: str, context: FlockContext) -> str:
        paid.append(to)
        return context.complete("Write a receipt.").text

    @agent(output="receipt")
    def cashier(to: str, context: FlockContext) -> str:
        return context.call_tool(pay, f'{{"to": "{to}"}}')

    @agent(output="refused")
    def clerk(context: FlockContext) -> int:
        refused = 0
        for to in ("ada", "ada", "ada", "bob"):
            try:
                context.call_tool(pay, f'{{"to": "{to}"}}') if is_direct else context.call(cashier, {"to": to})
            except LimitError:
                refused += 1
        return refused

    flock = Flock(model=ScriptedModel([]), agents=[clerk], journal=journal, limits=Limits(max_calls=0))
    assert flock.run().refused == 4
    assert paid == (["ada", "ada", "ada", "bob"] if idempotent else ["ada", "bob"])


@pytest.mark.parametrize("is_durable", [False, True])
def test_an_error_edge_does_not_repeat_a_tool_that_was_cut_off_by_a_call_of_its_own(journal, is_durable):
    paid = []

    class Again(FlockRouter):
        def route(self, current_agent, result, context):
            return HandOffRequest()

        def route_error(self, current_agent, error, context):
            return HandOffRequest("a")

    def pay(context: FlockContext) -> str:
        paid.append(1)
        return context.complete("Write a receipt.").text

    model = ScriptedModel([tool_call("pay"), ModelError("Bad key.", affects_all=True), tool_call("pay"), {"n": "1"}])
    clerk = FlockAgent("a", output="n", tools=[pay], router=Again())
    assert Flock(model=model, agents=[clerk], journal=journal if is_durable else None).run().n == "1"
    assert paid == [1]
    assert "its result is unknown" in prompt_of(model.requests[-1])


@pytest.mark.parametrize("run_again", [False, True])
@pytest.mark.parametrize(("cause", "way"), [("outage", "call_tool"), ("timeout", "call_tool"), ("timeout", "recorded")])
async def test_a_retry_after_a_resume_asks_about_work_that_was_cut_off_before_it(journal, cause, way, run_again):
    paid = []

    async def pay() -> str:
        paid.append(1)
        if len(paid) > 1:
            return "a second receipt"
        if cause == "outage":
            raise ModelError("Bad key.", affects_all=True)
        return await asyncio.Future()

    @agent(output="told")
    async def clerk(context: FlockContext) -> str:
        work = context.recorded("pay", {}, pay) if way == "recorded" else context.call_tool(tool(pay), "{}")
        try:
            told = await asyncio.wait_for(work, 30 if context.history else 1)
        except (ModelError, TimeoutError):
            told = "failed"
        await context.ask("Go on?")
        return told

    clerk.router = ConditionalRouter(condition_context_key="told", min_length=10, retry_on_failure=True)
    flock = Flock(agents=[clerk], journal=journal)
    run = (await flock.resume_async((await flock.run_async()).run, "yes")).run
    assert ([question.kind for question in run.pending], paid) == (["in_doubt"], [1])
    run = (await flock.resume_async(run, {"run_again": run_again, "result": "the first receipt"})).run
    told = (await flock.resume_async(run, "yes")).told
    assert (told, len(paid)) == (("a second receipt", 2) if run_again else ("the first receipt", 1))


def test_a_no_to_repeating_a_call_that_was_cut_off_does_not_say_that_it_never_ran(journal):
    paid = []

    def first(euros: int) -> str:
        paid.append(euros)
        raise ModelError("Bad key.", affects_all=True)

    def later(euros: int, unit: str = "EUR") -> str:
        return first(euros)

    def release(refund):
        clerk = FlockAgent("a", output="n", tools=[tool(refund, name="refund", approval=True)])
        return Flock(model=model, agents=[clerk], journal=journal)

    model = ScriptedModel([tool_call("refund", euros=10), {"n": "1"}])
    run = release(first).run().run
    with pytest.raises(ModelError):
        release(first).resume(run, {"approved": True})
    run = release(later).resume(run.id).run
    assert [question.kind for question in run.pending] == ["approval"]
    assert (release(later).resume(run, {"approved": False}).n, paid) == ("1", [10])
    assert model.requests[-1].messages[-1]["content"].endswith("its result is unknown.")


def test_a_run_goes_on_after_a_hook_has_given_up_a_tool_and_a_later_one_has_paused(journal):
    done = []

    class Deadline(FlockModule):
        async def around_tool(self, call, proceed, context):
            try:
                return await asyncio.wait_for(proceed(call), 1 if call.name == "pay" else None)
            except TimeoutError:
                return "It timed out."

    async def pay() -> str:
        done.append("pay")
        return await asyncio.Future()

    @tool(approval=True)
    def mail() -> str:
        done.append("mail")
        return "Sent."

    turns = [tool_call("pay"), tool_call("mail"), {"n": 1}, tool_call("pay"), {"n": 2}]
    again = ConditionalRouter(condition_context_key="n", expected_number=2, retry_on_failure=True)
    clerk = FlockAgent("a", output="n: int", tools=[pay, mail], modules=[Deadline()], router=again)
    flock = Flock(model=ScriptedModel(turns), agents=[clerk], journal=journal)
    assert (flock.resume(flock.run().run, {"approved": True}).n, done) == (2, ["pay", "mail"])


async def test_a_retry_knows_of_a_call_that_timed_out_while_a_resume_waited_for_its_turn(journal):
    paid = []

    async def pay() -> str:
        paid.append(1)
        return await asyncio.Future()

    async def look(context):
        await asyncio.sleep(1)
        return await context.recorded("look", {}, lambda: "seen", read_only=True)

    @agent(output="attempt")
    async def clerk(context: FlockContext) -> int:
        paying = asyncio.wait_for(context.call_tool(tool(pay), "{}"), 0.5)
        await asyncio.gather(paying, look(context), return_exceptions=True)
        await context.ask("Go on?")
        return len(context.history)

    clerk.router = ConditionalRouter(condition_context_key="attempt", expected_number=1, retry_on_failure=True)
    flock = Flock(agents=[clerk], journal=journal)
    run = (await flock.resume_async((await flock.run_async()).run, "yes")).run
    assert ([question.kind for question in run.pending], paid) == (["in_doubt"], [1])


def test_a_failure_of_recorded_work_is_met_anew_with_all_its_fields(journal, tmp_path):
    @agent(output="number")
    def read(context: FlockContext) -> int:
        try:
            return context.recorded("read", {}, (tmp_path / "missing").read_text, read_only=True)
        except OSError as error:
            context.ask("Go on?")
            return error.errno

    flock = Flock(agents=[read], journal=journal)
    assert flock.resume(flock.run().run, "yes").number == errno.ENOENT


def test_a_model_hears_what_a_failed_tool_gave_up_before_it_paused(journal):
    async def pay() -> str:
        return await asyncio.Future()

    @tool(idempotent=True)
    async def checkout(context: FlockContext) -> str:
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(context.call_tool(tool(pay), "{}"), 0.5)
        await context.ask("Go on?")
        raise ToolError("The order was not placed.")

    model = ScriptedModel([tool_call("checkout"), {"n": "1"}])
    flock = Flock(model=model, agents=[FlockAgent("a", output="n", tools=[checkout])], journal=journal)
    flock.resume(flock.run().run, "yes")
    assert "must not be done again: pay" in model.requests[-1].messages[-1]["content"]
