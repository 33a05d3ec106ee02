import re
from datetime import UTC, datetime, timedelta

import pytest
from fastapi import Header
from fastapi.testclient import TestClient

from flock import Flock, InputError, WiringError, tool
from flock.agents import TextAgent
from flock.journal import Journal
from flock.search import Memory
from flock.serve import FlockApp
from flock.testing import ScriptedModel, tool_call


def chat(memory, *replies, tools=(), **options):
    return Flock(agents=[TextAgent("chat", tools=[memory, *tools])], model=ScriptedModel(replies), **options)


def say(flock, message, **options):
    return flock.run("chat", {"message": message}, **options).run


def seen(flock):
    return str(flock.model.requests[-1].messages)


def id_in(request):
    return re.search(r"\[(\w{8})\]", str(request.messages))[1]


def texts(facts):
    return [fact.text for fact in facts]


def test_a_fact_comes_unasked_in_a_new_session_of_its_owner_alone(embed, either_store):
    first = chat(Memory(embedder=embed), tool_call("remember", fact="Lives in Oslo."), "Noted.", journal=either_store)
    run = say(first, "I live in Oslo.", owner="ada", session="1")
    flock = chat(memory := Memory(embedder=embed), *["Hi."] * 4, journal=either_store)
    for owner in ("ada", "bob"):
        say(flock, "Hello.", owner=owner, session="2")
        assert ("Oslo" in seen(flock)) == (owner == "ada")
    assert "Oslo" not in str(flock.messages("2", owner="ada"))
    (fact,) = memory.of(either_store, "ada").list()
    assert fact.run_id == run.id and (datetime.now(UTC) - fact.date).days == 0
    memory.of(flock, "bob").add("Has a cat.")
    Journal(either_store).forget_owner("ada")
    assert [texts(memory.of(Journal(either_store), owner).list()) for owner in ("ada", "bob")] == [[], ["Has a cat."]]


def test_an_agent_corrects_finds_and_forgets(embed):
    flock = chat(
        memory := Memory(embedder=embed, shared=True),
        lambda request: tool_call("remember", fact="Lives in Bergen.", replaces=id_in(request)),
        tool_call("recall", query="lives"),
        "Noted.",
        lambda request: tool_call("forget", id=id_in(request)),
        tool_call("forget", id="nothing"),
        "Done.",
    )
    (facts := memory.of(flock)).add("Lives in Oslo.")
    say(flock, "I have moved.")
    assert flock.model.requests[-1].messages[-1]["content"].endswith("Lives in Bergen.")
    assert texts(facts.list()) == ["Lives in Bergen."]
    say(flock, "Forget it.")
    assert facts.list() == [] and "no fact with the id 'nothing'" in seen(flock)


def test_only_the_facts_that_fit_are_offered(embed):
    facts = (memory := Memory(limit=2, embedder=embed, shared=True)).of(flock := chat(memory, "Hi."))
    for text in ["Drives a red car.", *(f"Likes w{number}." for number in range(20))]:
        facts.add(text)
    say(flock, "automobile")
    assert "red car" in seen(flock) and seen(flock).count("Likes") == 1


def test_the_application_lists_edits_and_deletes(journal):
    ada, bob = (Memory(embedder=False).of(journal, owner) for owner in ("ada", "bob"))
    first, second = ada.add("Has a\ncat."), ada.add("Likes tea.")
    assert ada.add("likes TEA.").id == second.id and ada.edit(first.id, "Has two cats.").id == first.id
    assert texts(ada.list()) == ["likes TEA.", "Has two cats."] and texts(ada.search("cat")) == ["Has two cats."]
    for wrong in (lambda: bob.delete(first.id), lambda: bob.edit(first.id, "x"), lambda: ada.add("x" * 2001)):
        with pytest.raises(InputError):
            wrong()
    ada.delete(first.id)
    assert len(ada.list()) == 1 and Memory("work", embedder=False).of(journal, "ada").list() == []


def test_facts_are_embedded_again_once_for_another_embedder(embed, journal):
    Memory(embedder=type(embed)(dimensions=8)).of(journal, "ada").add("Drives a car.")
    Memory(embedder=False).of(journal, "ada").add("Likes tea.")
    for _ in range(2):
        assert texts(Memory(embedder=embed).of(journal, "ada").search("automobile", 1)) == ["Drives a car."]
    assert len(embed.texts) == 4


def test_a_change_during_a_pause_does_not_stop_the_resume(embed, journal):
    @tool(approval=True)
    def ship() -> str:
        return "Shipped."

    replies = tool_call("remember", fact="Wants it fast."), tool_call("ship"), "Done."
    flock = chat(memory := Memory(embedder=embed), *replies, tools=[ship], journal=journal)
    (facts := memory.of(flock, "ada")).add("Lives in Oslo.")
    run = say(flock, "Ship it.", owner="ada")
    for fact in facts.list():
        facts.delete(fact.id)
    facts.add("Lives in Rome.")
    assert flock.resume(run.id, True).reply == "Done." and "Oslo" in seen(flock)
    assert texts(facts.list()) == ["Lives in Rome."]


def test_nothing_without_an_owner_reaches_a_memory_that_is_not_shared(either_store):
    flock = chat(memory := Memory(embedder=False), journal=either_store)
    for ownerless in (
        lambda: say(flock, "Hello."),
        lambda: say(flock, "Hello.", session="1"),
        lambda: list(flock.run_batch("chat", [{"message": "Hello."}])),
        lambda: memory.of(flock),
    ):
        with pytest.raises(WiringError, match="shared=True"):
            ownerless()
    assert flock.model.requests == []


def test_a_fact_goes_with_the_session_that_told_it_even_after_another_has_embedded_it_again(embed, either_store):
    first = chat(Memory(embedder=False), tool_call("remember", fact="Lives in Oslo."), "Noted.", journal=either_store)
    say(first, "I live in Oslo.", owner="ada", session="told")
    flock = chat(memory := Memory(limit=1, embedder=embed), "Hi.", "Hi.", journal=either_store)
    (facts := memory.of(flock, "ada")).add("Has a cat.")
    say(flock, "Hello.", owner="ada", session="other")
    assert "Lives in Oslo." in embed.texts
    flock.forget_session("other", owner="ada")
    assert len(facts.list()) == 2
    assert flock.forget_session("told", owner="ada").values == 1
    assert texts(facts.list()) == ["Has a cat."]


def test_retention_by_age_spares_facts(either_store):
    memory = Memory(embedder=False)
    flock = chat(memory, tool_call("remember", fact="Lives in Oslo."), "Noted.", journal=either_store)
    say(flock, "I live in Oslo.", owner="ada", session="1")
    Journal(either_store).prune(older_than=timedelta(0))
    assert flock.messages("1", owner="ada") == []
    assert texts(memory.of(flock, "ada").list()) == ["Lives in Oslo."]


def test_served_callers_need_an_owner(embed, journal):
    flock = chat(Memory(embedder=embed), tool_call("remember", fact="Lives in Oslo."), "Noted.", "Hi.", journal=journal)
    with pytest.raises(WiringError, match="all callers would share"):
        FlockApp(flock)
    FlockApp(chat(Memory(shared=True), journal=journal))

    def owner(user: str = Header()):
        return user

    with TestClient(FlockApp(flock, owner=owner, anonymous=True), "http://localhost") as client:
        for user in ("ada", "bob"):
            done = client.post("/runs", json={"message": "Hi."}, headers={"user": user})
            assert done.json().get("status") == "finished", done.text
    assert "Oslo" not in seen(flock) and texts(Memory(embedder=embed).of(journal, "ada").list()) == ["Lives in Oslo."]


def test_facts_do_not_stay_in_a_session_through_a_turn_that_was_withdrawn(journal):
    @tool(approval=True)
    def pay() -> str:
        return "Paid."

    flock = chat(memory := Memory(embedder=False), tool_call("pay"), "Fine.", tools=[pay], journal=journal)
    fact = memory.of(flock, "ada").add("Has diabetes.")
    say(flock, "Pay for it.", owner="ada", session="1")
    assert "diabetes" in seen(flock)
    memory.of(flock, "ada").delete(fact.id)
    say(flock, "Never mind.", owner="ada", session="1", withdraw=True)
    assert "diabetes" not in seen(flock) and flock.messages("1", owner="ada")[0]["content"] == "Pay for it."


def test_a_recalled_fact_stays_for_its_session_as_it_is_now(either_store):
    flock = chat(memory := Memory(limit=1, embedder=False), *["Fine."] * 5, journal=either_store)
    allergy = (facts := memory.of(flock, "ada")).add("No peanuts in any food.")
    facts.add("Has a cat.")

    def recalls(word, message, session="dinner"):
        say(flock, message, owner="ada", session=session)
        return word in seen(flock)

    assert recalls("peanuts", "Thai food?") and recalls("peanuts", "Which one?")
    assert not recalls("peanuts", "Which one?", "other")
    facts.edit(allergy.id, "No cashews in any food.")
    facts.add("Has a dog.")
    assert recalls("cashews", "And then?")
    facts.delete(allergy.id)
    assert not recalls("cashews", "And then?")
