"""A run that was paused, or failed, under one definition goes on under another."""

import uuid

import pytest
from pydantic import BaseModel, Field, field_validator
from support.agents import constant, prompt_of
from support.stores import everything, rows

from flock import (
    Flock,
    FlockAgent,
    FlockContext,
    FlockModule,
    InputError,
    JournalError,
    ModelError,
    ResumeError,
    agent,
    tool,
)
from flock.core.runs.deploys import stuck_runs
from flock.evaluators import DeclarativeEvaluator
from flock.journal import Journal
from flock.modules import AssertionCheckerModule
from flock.routers import ConditionalRouter
from flock.testing import ScriptedModel, tool_call


class Shop:
    def __init__(self, journal):
        self.journal, self.done = journal, []

        def look(order: int) -> str:
            self.done.append(("look", order))
            return "shipped"

        @tool(approval=True)
        def refund(amount: int, currency: str = "EUR") -> str:
            self.done.append(("refund", amount, currency))
            return "refunded"

        self.look, self.refund = look, refund

    def flock(self, replies, *others, flock_modules=None, **changes):
        settings = {"description": "Help.", "input": "message", "output": "reply", "tools": [self.look, self.refund]}
        agents = [FlockAgent("desk", **settings | changes), *others]
        return Flock(model=ScriptedModel(replies), agents=agents, journal=self.journal, modules=flock_modules)

    def pause(self, **options):
        flock = self.flock([tool_call("look", order=7), tool_call("refund", amount=5)])
        return flock.run(input={"message": "Refund me"}, run_id="r", **options).run


class Screen(FlockModule):
    async def on_pre_evaluate(self, agent, inputs, context):
        await context.complete("Is this polite?")


def ping() -> str:
    return "pong"


@pytest.mark.parametrize(
    "change",
    [
        {"description": "Help. Be brief."},
        {"instructions": lambda context: "It is Monday."},
        {"evaluator": DeclarativeEvaluator(examples=[({"message": "Hi"}, {"reply": "Hello"})])},
        {"output": "reply, mood: str = 'fine'"},
        {"handoffs": [constant("other", n=1)]},
        {"max_turns": 1},
    ],
)
@pytest.mark.filterwarnings("ignore:.*max_turns")
def test_an_edited_agent_goes_on_from_its_first_call_with_no_record(journal, change):
    (shop := Shop(journal)).pause()
    flock = shop.flock([{"reply": "Done."}], **change)
    result = flock.resume("r", True)
    assert result.reply == "Done." and shop.done == [("look", 7), ("refund", 5, "EUR")]
    assert "shipped" in prompt_of(flock.model.requests[0]) and result.run.usage.calls == 3
    assert Journal(journal).read("r").notes[0].kind == "definition_changed"


def test_an_unchanged_flock_notes_no_change(journal):
    (shop := Shop(journal)).pause()
    assert shop.flock([{"reply": "Done."}]).resume("r", True).run.notes == []


def test_a_new_modules_call_does_not_take_the_agents_reply(journal):
    (shop := Shop(journal)).pause()
    judge = AssertionCheckerModule(["Be kind."])
    flock = shop.flock(
        ["Yes.", {"reply": "Done."}, {"passed": True, "reason": ""}], flock_modules=[Screen()], modules=[judge]
    )
    assert flock.resume("r", True).reply == "Done." and len(shop.done) == 2
    flock.model.assert_done()


@pytest.mark.parametrize("tools", [[], [ping]])
@pytest.mark.parametrize("answer", [True, False])
def test_a_question_is_seen_through_although_its_tool_is_gone(journal, tools, answer):
    (shop := Shop(journal)).pause()
    flock = shop.flock([{"reply": "Sorry."}], tools=tools)
    assert flock.resume("r", answer).reply == "Sorry." and shop.done == [("look", 7)]
    assert ("no tool 'refund'" if answer else "denied") in prompt_of(flock.model.requests[0])


def test_an_approval_shows_and_runs_the_validated_arguments_with_their_defaults(journal):
    shop = Shop(journal)
    assert shop.pause().pending[0].inputs == {"amount": 5, "currency": "EUR"}

    @tool(approval=True)
    def refund(amount: int, currency: str = "USD") -> str:
        shop.done.append((amount, currency))
        return "refunded"

    shop.flock([{"reply": "Done."}], tools=[refund]).resume("r", True)
    assert shop.done[1:] == [(5, "EUR")]


def test_an_approval_is_asked_again_if_the_tool_would_now_change_the_arguments(journal):
    (shop := Shop(journal)).pause()

    @tool(approval=True)
    def refund(amount: int, currency: str = "EUR", fee: int = 2) -> str:
        shop.done.append((amount, fee))
        return "refunded"

    flock = shop.flock([{"reply": "Done."}], tools=[refund])
    (again,) = flock.resume("r", True).run.pending
    assert again.changed["inputs.fee"] == [None, 2] and len(shop.done) == 1
    assert flock.resume(again, True).reply == "Done." and shop.done[1:] == [(5, 2)]


class Ticket(BaseModel):
    tags: set[str]
    id: uuid.UUID = Field(default_factory=uuid.uuid4)

    @field_validator("tags")
    @classmethod
    def _lower(cls, tags):
        return {tag.lower() for tag in tags}


def test_a_default_factory_gives_the_same_value_after_a_pause(journal):
    seen = []

    class Confirm(FlockAgent[Ticket, None]):
        output = "answer"

        async def evaluate(self, inputs):
            seen.append(inputs.id)
            return await self.context.ask(f"Close {inputs.id}?")

    run = Flock(agents=[Confirm()], journal=journal).run(input={"tags": list("ABC")}).run
    assert Flock(agents=[Confirm()], journal=journal).resume(run.id, "yes").answer == "yes"
    assert len(seen) == 2 and len(set(seen)) == 1


def silent(name):
    return constant(name, input="message", reply="Nothing.")


def without_bookkeeping(journal):
    return everything(journal) | {"runs": rows(journal, "SELECT id, status, updated, error, calls, lease FROM runs")}


def test_a_recorded_tool_call_that_would_go_unused_is_refused_and_the_run_stays_as_it_was(journal):
    (shop := Shop(journal)).pause()
    before, model = without_bookkeeping(journal), ScriptedModel(["Yes."])
    flock = Flock(model=model, agents=[silent("desk")], modules=[Screen()], journal=journal)
    with pytest.raises(ResumeError, match=r"look\(order=7\) is on record") as refusal:
        flock.resume("r", True)
    assert without_bookkeeping(journal) == before and refusal.value.run.status == "paused"
    assert shop.flock([{"reply": "Done."}]).resume("r", True).reply == "Done."


def asking(question):
    @agent(name="clerk", output="answer")
    async def clerk(context: FlockContext) -> dict:
        await context.complete(question)
        return await context.ask("Sure?")

    return clerk


def test_python_code_that_asks_a_model_for_something_else_gets_a_new_reply(journal):
    Flock(model=ScriptedModel(["ok"]), agents=[asking("Plan A")], journal=journal).run(run_id="r")
    with ScriptedModel(["ok"]) as model:
        assert Flock(model=model, agents=[asking("Plan B")], journal=journal).resume("r", "yes").answer == "yes"
    assert "Plan B" in prompt_of(model.requests[0])


def test_a_restart_repeats_no_tool_call_and_stays_in_the_session(journal):
    (shop := Shop(journal)).pause(session="s")
    replies = [tool_call("look", order=7), tool_call("refund", amount=5), {"reply": "Done."}, {"reply": "Bye."}]
    new = FlockAgent("service", input="message", output="reply", tools=[shop.look, shop.refund])
    flock = Flock(model=ScriptedModel(replies), agents=[new], journal=journal)
    with pytest.raises(ResumeError, match=r"'desk', which is gone.*restart_at"):
        flock.resume("r", True)
    with pytest.raises(InputError, match="not both"):
        flock.resume("r", True, restart_at="service")
    (question,) = flock.resume("r", restart_at="service").run.pending
    assert "shipped" in prompt_of(flock.model.requests[0])
    assert flock.resume(question, True).reply == "Done." and shop.done == [("look", 7), ("refund", 5, "EUR")]
    flock.run(input={"message": "Thanks"}, session="s")
    assert "refunded" in prompt_of(flock.model.requests[-1]) and "Done." in prompt_of(flock.model.requests[-1])


def test_a_model_that_fails_before_the_question_leaves_the_run_paused(journal):
    (shop := Shop(journal)).pause()
    with pytest.raises(ModelError):
        shop.flock([ModelError("Down.")], modules=[Screen()]).resume("r", True)
    assert shop.flock([{"reply": "Done."}]).resume("r", True).reply == "Done."


def test_the_check_before_a_deploy_agrees_with_resume_and_changes_nothing(journal):
    (shop := Shop(journal)).pause()
    before = everything(journal)

    def stuck(flock):
        return [(run.id, run.reason) for run in stuck_runs(flock.run_service)]

    assert stuck(shop.flock([], description="Other.", tools=[])) == []
    for agents, why in (([silent("other")], "'desk', which is gone"), ([silent("desk")], "has called look")):
        ((run_id, reason),) = stuck(flock := Flock(agents=agents, journal=journal))
        assert run_id == "r" and why in reason and everything(journal) == before
    with pytest.raises(JournalError):
        flock.resume("r", True)


def test_a_pause_that_the_check_did_not_foresee_needs_no_journal():
    class Service:
        async def confirm(self, context):
            return (await context.ask("Sure?"))["answer"]

    @agent(output="answer")
    async def second(draft: str, context: FlockContext) -> str:
        return draft + await context.deps.confirm(context)

    first = FlockAgent("first", output="draft", router=second)
    flock = Flock(model=ScriptedModel([{"draft": "Once, "}]), agents=[first], deps=Service())
    result = flock.resume(flock.run().run.id, "yes")
    assert (result.answer, result.run.usage.calls) == ("Once, yes", 1)


@pytest.mark.parametrize("then", ["goes on", "pays another way", "asks", "sleeps"])
def test_code_that_catches_a_refused_resume_leaves_the_run_as_it_was(journal, then):
    paid = []
    outages = []

    @tool
    def pay(euros: int) -> str:
        paid.append(euros)
        return "Paid."

    @agent(output="done")
    def clerk(context: FlockContext):
        if outages:
            raise outages.pop()
        context.call_tool(pay, '{"euros": 5}')
        return context.ask("Anything else?")["answer"]

    @agent(output="done")
    def lead(context: FlockContext):
        try:
            return context.call(clerk).done
        except Exception:
            return {
                "goes on": lambda: "Nothing was paid.",
                "pays another way": lambda: context.call_tool(pay, '{"euros": 5}'),
                "asks": lambda: context.ask("Pay by hand?"),
                "sleeps": lambda: context.sleep(3600),
            }[then]()

    flock = Flock(agents=[lead], journal=journal)
    run = flock.run().run
    outages.append(ConnectionError("The service is down."))
    with pytest.raises(ResumeError, match="before it was back"):
        flock.resume(run.id, {"answer": "No."})
    assert (flock.resume(run.id, {"answer": "No."}).done, paid) == ("No.", [5])


def test_what_was_done_before_a_restart_is_not_done_again_after_a_later_retry(journal):
    paid = []
    sums = iter([10, 11, 10])
    verdicts = iter([False, True])

    @tool
    def pay(euros: int) -> str:
        paid.append(euros)
        return "Paid."

    again = ConditionalRouter(
        condition_context_key="is_good", expected_bool=True, retry_on_failure=True, retry_agent="clerk"
    )

    @agent(output="opened", router="clerk")
    def door():
        return True

    @agent(output="receipt", router="critic")
    def clerk(context: FlockContext):
        receipt = context.call_tool(pay, f'{{"euros": {next(sums)}}}')
        return context.ask("Go on?") if len(paid) == 1 else receipt

    @agent(output="is_good", router=again)
    def critic():
        return next(verdicts)

    flock = Flock(agents=[door, clerk, critic], journal=journal)
    assert flock.resume(flock.run().run.id, restart_at="door").is_good
    assert paid == [10, 11]
