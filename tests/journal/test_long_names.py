"""A name may have 1,000 characters in any script, in either store."""

import random

from support.stores import everything

from flock import Flock, FlockContext, agent
from flock.agents import TextAgent
from flock.journal import Journal
from flock.testing import ScriptedModel

# Four bytes each, in an order that does not compress.
START = "".join(map(chr, random.Random(0).sample(range(0x20000, 0x2A000), 999)))
ONE, OTHER = START + "a", START + "b"


def desk(journal):
    @agent(output="message", router=TextAgent("bot"))
    async def note(message: str, context: FlockContext) -> str:
        await context.store.put(ONE, message, message[-1])
        await context.store.put(OTHER, message, "other")
        assert await context.store.get(ONE, message) == message[-1]
        return message

    return Flock(ONE, model=ScriptedModel(lambda request: "Noted."), agents=[note], journal=journal, cache=True)


def test_long_names_that_differ_only_at_their_end_are_kept_apart(journal):
    flock = desk(journal)
    for owner, session in [(ONE, ONE), (ONE, ONE), (ONE, OTHER), (OTHER, ONE)]:
        flock.run(input={"message": session}, session=session, owner=owner)
    assert [len(flock.messages(ONE, owner=owner)) for owner in (ONE, OTHER)] == [4, 2]
    for _ in range(2):
        assert len(list(flock.run_batch("note", [{"message": "a"}, {"message": "b"}], batch_id=ONE, owner=OTHER))) == 2
    assert flock.forget_session(OTHER, owner=ONE).runs == 1
    assert [flock.forget_owner(owner).runs for owner in (ONE, OTHER)] == [2, 3]
    assert START not in repr(everything(journal))


def test_a_tenant_of_any_length_takes_its_customers_and_no_neighbours(journal):
    flock = Flock(model=ScriptedModel(lambda request: "Noted."), agents=[TextAgent("bot")], journal=journal)
    tenants = [START[:length] for length in (1, 198, 199, 200, 201, 900)]
    for tenant in tenants:
        for owner in (tenant, (tenant, "ada"), (tenant, START[:90]), f"{tenant} ", f"{tenant}\t"):
            flock.run(input={"message": "Hello."}, owner=owner)
    assert [flock.forget_owner(tenant).runs for tenant in tenants] == [3] * 6
    assert len(Journal(journal).runs()) == 12
