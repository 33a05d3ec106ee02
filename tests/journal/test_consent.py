"""An answer counts for what a person was shown, and for nothing else."""

import asyncio

import pytest
from pydantic import BaseModel, Field, SecretStr
from support.acting import HELLO, by_round, retried_if_bad

from flock import ConflictError, Flock, FlockContext, InputError, ResumeError, agent, tool
from flock.agents import TextAgent
from flock.journal import Journal
from flock.testing import ScriptedModel, tool_call


@pytest.fixture
def journal(either_store):
    return either_store


class Shop:
    def __init__(self, journal, *amounts, **options):
        self.paid = []

        @tool(approval=True)
        async def refund(euros: int = Field(le=1000), key: SecretStr | None = None) -> None:
            self.paid.append((euros, key.get_secret_value()) if key else euros)

        self.refund = refund
        self.model = by_round(*(tool_call("refund", euros=euros, **options) for euros in amounts), "Done.")
        self.flock = Flock(model=self.model, agents=[TextAgent("desk", tools=[refund])], journal=journal)


class Order(BaseModel):
    lines: list[int] = Field(default_factory=list)


def test_a_question_that_has_changed_is_asked_again_and_says_how(journal):
    prices = [10]

    @agent(output="paid: int")
    def buy(context: FlockContext) -> int:
        (order := Order()).lines.append(prices[-1])
        context.ask("Pay this?", "approved: bool", inputs={"order": order})
        return sum(order.lines)

    flock = Flock(agents=[buy], journal=journal)
    (first,) = flock.run().run.pending
    prices.append(9000)
    (second,) = flock.resume(first, True).run.pending
    assert second.replaces == first.id and second.changed == {"inputs.order": [{"lines": [10]}, {"lines": [9000]}]}
    prices.append(1)
    with pytest.raises(ResumeError, match=r"two resumes running.*context\.recorded"):
        flock.resume(second, True)
    prices.pop()
    assert flock.resume(second, True).paid == 9000


def test_a_yes_to_no_arguments_is_no_yes_to_a_new_one(journal):
    def flock(purge):
        model = by_round(tool_call("purge"), "Done.")
        return Flock(
            model=model, agents=[TextAgent("a", tools=[tool(purge, name="purge", approval=True)])], journal=journal
        )

    def everything(folder: str = "/") -> None:
        raise AssertionError

    (again,) = flock(everything).resume(flock(lambda: None).run(input=HELLO).run, True).run.pending
    assert again.inputs == {"folder": "/"}


def test_a_second_click_answers_nothing(journal):
    shop = Shop(journal, 10, 900)
    run = shop.flock.run(input=HELLO).run
    shop.flock.resume(run, True, by="kim")
    for what in (run, run.pending[0]):
        with pytest.raises(ConflictError, match="already by kim"):
            shop.flock.resume(what, True)
    with pytest.raises(InputError, match="say which"):
        shop.flock.resume(run.id, True)
    assert shop.paid == [10]


def test_an_approver_changes_arguments_only_by_name_and_within_their_rules(journal):
    shop = Shop(journal, 500, key="hunter2")
    run = shop.flock.run(input=HELLO).run
    for wrong in ({"euros": 120}, {"arguments": {"euro": 120}}, {"arguments": {"euros": 9000}}):
        with pytest.raises(InputError, match="euro"):
            shop.flock.resume(run, {"approved": True, **wrong})
    shop.flock.resume(run, {"approved": True, "arguments": {"euros": 120}}, by="kim")
    assert shop.paid == [(120, "hunter2")] and "changed these arguments" in str(shop.model.requests[-1].messages)
    effects = {effect.kind: effect for effect in Journal(journal).read(run.id).steps[0].effects}
    assert (effects["answer"].by, effects["tool"].request["euros"], effects["tool"].ran["euros"]) == ("kim", 500, 120)


def test_a_retry_that_asks_for_the_amended_sum_does_not_pay_it_again(journal):
    shop = Shop(journal)
    model = ScriptedModel([tool_call("refund", euros=500), "bad", tool_call("refund", euros=120), "good"])
    flock = Flock(model=model, agents=[TextAgent("desk", tools=[shop.refund], **retried_if_bad())], journal=journal)
    assert flock.resume(flock.run(input=HELLO).run, {"approved": True, "arguments": {"euros": 120}}).reply == "good"
    assert shop.paid == [120]


def test_the_inbox_has_open_questions_oldest_first_and_a_run_shows_its_work(journal):
    flock = Shop(journal, 10, 20).flock
    ada, bob = (flock.run(input=HELLO, owner=owner).run for owner in ("ada", "bob"))
    ada = flock.resume(ada, True).run
    assert [(asked.run_id, asked.kind, asked.tool) for asked in flock.questions()] == [
        (bob.id, "approval", "refund"),
        (ada.id, "approval", "refund"),
    ]
    assert flock.questions(owner="ada") == list(ada.pending) and not flock.questions(to="customer")
    assert [effect.request for effect in ada.unfinished.effects if effect.kind == "tool"] == [{"euros": 10}]


def test_no_approval_is_spent_on_finding_that_deps_are_missing(journal):
    shop = Shop(journal, 10)
    run = shop.flock.run(input=HELLO, deps="account").run
    with pytest.raises(ResumeError, match="deps"):
        shop.flock.resume(run, True)
    assert shop.flock.resume(run, True, deps="account").reply == "Done." and shop.paid == [10]


async def gathering(calls):
    await asyncio.gather(*calls)


async def catching(calls):
    await asyncio.gather(*calls, return_exceptions=True)


async def grouping(calls):
    async with asyncio.TaskGroup() as group:
        for call in calls:
            group.create_task(call)


@pytest.mark.parametrize("together", [gathering, catching, grouping])
def test_a_pause_in_one_task_is_kept_and_cuts_off_no_other(journal, together):
    shop, done = Shop(journal), []

    @tool
    async def mail(text: str) -> None:
        await asyncio.sleep(0.02)
        done.append(text)

    @agent(output="ok: bool")
    async def desk(context: FlockContext) -> bool:
        try:
            refunds = [context.call_tool(shop.refund, f'{{"euros": {euros}}}') for euros in (1, 2)]
            await together([*refunds, context.call_tool(mail, '{"text": "soon"}')])
        finally:
            await context.call_tool(mail, '{"text": "over"}')
        return True

    flock = Flock(agents=[desk], journal=journal)
    run = flock.run().run
    assert [asked.kind for asked in run.pending] == ["approval"] * 2 and done == ["soon"]
    assert flock.resume(run.id, {asked.id: True for asked in run.pending}).ok
    assert sorted(shop.paid) == [1, 2] and done == ["soon", "over"]
