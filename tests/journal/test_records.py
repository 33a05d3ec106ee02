"""What a record means is stored with it, and never guessed from a name or a message."""

import pytest

from flock import (
    Address,
    ConflictError,
    ContextOverflowError,
    Flock,
    FlockAgent,
    FlockModule,
    Guard,
    GuardError,
    ModelError,
    StorageError,
    UnknownRunError,
    agent,
    tool,
)
from flock.agents import HumanAgent, TextAgent
from flock.journal import Journal
from flock.testing import ScriptedModel, tool_call


@pytest.mark.parametrize("name", ["move", "transfer_to_savings", "cascade", "router"])
def test_the_next_turn_is_told_of_a_tool_whatever_its_name_but_not_of_a_transfer(journal, name):
    move = tool(lambda: "Passed on to savings, receipt R-7.", name=name)
    model = ScriptedModel([tool_call("transfer_to_bank"), tool_call(name), ModelError("Down."), "Hello."])
    flock = Flock(model=model, agents=[TextAgent("desk", handoffs=[TextAgent("bank", tools=[move])])], journal=journal)
    with pytest.raises(ModelError):
        flock.run(input={"message": "Save."}, session="s")
    flock.run(input={"message": "Done?"}, session="s")
    shown = str(model.requests[-1].messages)
    assert "R-7" in shown and "transfer_to_bank" not in shown


class Policy(Guard):
    pass


class router(FlockModule):
    async def on_initialize(self, agent, inputs, context):
        await context.complete("Is it polite?", model=ScriptedModel(["Yes."]))


@pytest.mark.parametrize("judged_by", ["a guard", "a guard's subclass", "a module"])
def test_history_stays_redacted_whoever_has_judged_the_message(journal, judged_by):
    @agent(output="message", router="desk")
    def redact(message: str) -> str:
        return message.replace("4111", "[card]")

    model = ScriptedModel(lambda request: "Noted.")
    flock = Flock(model=model, agents=[redact, TextAgent("desk")], journal=journal)
    if judged_by == "a module":
        flock.modules = [router()]
    else:
        judge = ScriptedModel(lambda request: {"passed": True, "reason": ""})
        flock.guards = [(Guard if judged_by == "a guard" else Policy)(input="It is polite.", model=judge)]
    flock.run("redact", {"message": "My card is 4111."}, session="s")
    assert flock.messages("s")[0]["content"] == "My card is [card]."


def test_a_survived_error_has_its_class_and_fields_on_a_resume(journal):
    overflow = ContextOverflowError("Too long.", status=400)
    overflow.limit = 8000
    met = []

    class Careful(FlockAgent):
        async def evaluate(self, inputs):
            try:
                await self.context.complete("Hello.")
            except ContextOverflowError as error:
                met.append((error.status, error.limit))
            await self.context.ask("Go on?")

    flock = Flock(model=ScriptedModel([overflow]), agents=[Careful()], journal=journal)
    flock.resume(flock.run().run.id, "Yes.")
    assert met == [(400, 8000)] * 2


def test_a_refused_run_has_that_status_everywhere(journal):
    flock = Flock(agents=[TextAgent("desk")], guards=[Guard(input=lambda values: False)], journal=journal)
    with pytest.raises(GuardError) as refusal:
        flock.run(input={"message": "Hello."})
    (outcome,) = flock.run_batch(inputs=[{"message": "Hello."}])
    stored = Journal(journal)
    statuses = [refusal.value.run.status, outcome.status, stored.read(refusal.value.run.id).status]
    assert [*statuses, *(run.status for run in stored.runs(status="refused"))] == ["refused"] * 5


def test_a_caller_can_tell_what_is_wrong_by_the_class(journal, tmp_path):
    flock = Flock(agents=[HumanAgent("ask", output="ok: bool")], journal=journal)
    flock.run(run_id="one", owner="ada")
    for unknown in (lambda: flock.resume("two"), lambda: flock.cancel("one", owner="bob")):
        with pytest.raises(UnknownRunError):
            unknown()
    flock.resume("one", True)
    for conflict in (lambda: flock.run(run_id="one"), lambda: flock.resume("one", True), lambda: flock.cancel("one")):
        with pytest.raises(ConflictError):
            conflict()
    (tmp_path / "other.db").write_text("Not a database at all." * 100)
    flock.journal = tmp_path / "other.db"
    with pytest.raises(StorageError):
        flock.run()


@pytest.mark.parametrize(
    ("address", "parent", "role", "call"),
    [
        ("3", "", "agent", "3"),
        ("3/1/0?", "3/1", "agent", "3/1/0"),
        ("3/1/0~1!0?", "3/1", "agent", "3/1/0~1"),
        ("3/router:0/0/Audit:1", "3/router:0/0", "router", "3/router:0/0/Audit:1"),
        ("3/Audit:0/0/router:0", "3/Audit:0/0", "part", "3/Audit:0/0/router:0"),
    ],
)
def test_an_address_knows_its_place(address, parent, role, call):
    address = Address(address)
    assert (address.parent, address.role, address.call, address.top) == (parent, role, call, "3")
