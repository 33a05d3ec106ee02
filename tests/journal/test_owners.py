import pytest
from support.agents import prompt_of
from support.stores import holds

from flock import Flock, FlockContext, InputError, JournalError, agent
from flock.agents import HumanAgent, TextAgent
from flock.journal import Journal
from flock.testing import ScriptedModel


def test_sessions_and_cached_steps_never_cross_owners_and_one_call_deletes_all_of_an_owners(journal):
    @agent(output="message", router=TextAgent("bot"))
    async def remember(message: str, context: FlockContext) -> str:
        await context.store.put("notes", context.owner or "", message, owner=context.owner)
        return message

    model = ScriptedModel(lambda request: f"reply {len(model.requests)} " + "." * 3000)
    flock = Flock(model=model, agents=[remember], journal=journal, cache=True)
    for owner in ("acme", "zenith", None):
        flock.run(input={"message": "Same words"}, session="7", owner=owner)
        flock.run(input={"message": f"secret of {owner}"}, session="7", owner=owner)
        assert prompt_of(model.requests[-1]).count("secret") == 1
    assert len(model.requests) == 6 and [len(Journal(journal).runs(owner=o)) for o in ("acme", None)] == [2, 6]
    assert flock.run(input={"message": "Same words"}, session="8", owner="acme").run.steps[1].reused
    flock.forget_owner("acme")
    assert not any(holds(journal, text) for text in ("acme", "reply 1 ", "reply 2 "))
    assert holds(journal, "reply 3 ") and len(flock.messages("7", owner="zenith")) == 4


def test_a_run_keeps_its_owner_and_gets_its_deps_through_a_resume_and_a_fork(journal):
    @agent(output="seen")
    def look(context: FlockContext) -> str:
        return f"{context.owner} {context.deps}"

    agents = [HumanAgent("ask", output="answer", router=look)]
    flock = Flock(agents=agents, journal=journal, deps_for=lambda owner, input: owner.upper() + input["n"])
    flock.run(input={"n": "1"}, run_id="r", owner="acme")
    for act in (flock.resume, flock.cancel, lambda run_id, owner: flock.fork(run_id, 0, owner=owner)):
        with pytest.raises(JournalError, match="has no run"):
            act("r", owner="zenith")
    assert flock.resume("r", "yes").seen == flock.fork("r", 1, owner="acme").seen == "acme ACME1"
    assert flock.fork("r", 1, deps="given").seen == "acme given"


@pytest.mark.parametrize(
    "name", ["", 7.5, "a\0b", "\ud800", "x" * 1001], ids=["empty", "number", "nul", "half", "long"]
)
@pytest.mark.parametrize("option", ["owner", "session"])
def test_a_name_that_cannot_be_stored_is_refused(journal, option, name):
    with pytest.raises(InputError, match=option):
        Flock(agents=[HumanAgent("ask")], journal=journal).run(**{option: name})


def test_forgetting_a_session_removes_its_text_from_the_cache(journal):
    flock = Flock(
        model=ScriptedModel(lambda r: f"You said {r.messages[-1]['content']}"),
        agents=[TextAgent("bot")],
        journal=journal,
        cache=True,
    )
    for session in ("gone", "kept"):
        flock.run(input={"message": f"{session}-words"}, session=session)
    flock.forget_session("gone")
    assert not holds(journal, "gone-words") and flock.messages("gone") == []
    assert flock.run(input={"message": "kept-words"}, session="new").run.steps[0].reused


async def test_stored_values_come_in_the_order_of_their_writing(journal):
    Flock(agents=[HumanAgent("ask")], journal=journal).messages("s")
    store = Journal(journal).store
    for key, value in (("a", 1), ("b", [2]), ("a", {"n": 3}), ("c", 4)):
        await store.put("space", key, value)
    await store.delete("space", "c")
    (first, *_), _ = entries = await store.read("space")
    assert [entry[1:] for entry in entries] == [("b", [2]), ("a", {"n": 3})]
    assert await store.read("space", first) == entries[1:] and await store.read("space", limit=1) == entries[:1]
    assert (await store.get("space", "b"), await store.get("other", "b")) == ([2], None)
    with pytest.raises(JournalError, match="not JSON"):
        await store.put("space", "d", {1})
