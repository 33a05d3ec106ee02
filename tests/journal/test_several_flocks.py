"""Flocks on one journal read each other's sessions and batches only if they ask to."""

import pytest
from support.agents import prompt_of

from flock import ConflictError, Flock, WiringError
from flock.agents import HumanAgent, TextAgent
from flock.definitions import load_flock, save_flock
from flock.journal import Journal
from flock.testing import ScriptedModel

HELLO = {"message": "Hello"}


def named(name, journal, **options):
    return Flock(name, model=ScriptedModel(lambda r: name), agents=[TextAgent("desk")], journal=journal, **options)


def test_another_flock_cannot_continue_read_or_forget_a_session(journal):
    staff, public = named("staff", journal), named("public", journal)
    staff.run(input={"message": "I suspect fraud."}, session="7")
    Journal(journal).prune()
    for reach in (lambda name: public.run(input=HELLO, session=name), public.messages, public.forget_session):
        with pytest.raises(ConflictError, match=r"shares_with=\['staff'\]"):
            reach("7")
    assert public.model.requests == []
    assert len(staff.messages("7")) == 2
    assert public.run(input=HELLO, session="7", owner="ada").reply == "public"


def test_another_flock_cannot_withdraw_a_sessions_question(journal):
    staff = Flock("staff", agents=[HumanAgent("ask")], journal=journal)
    staff.run(session="7")
    with pytest.raises(ConflictError, match="belongs to the flock 'staff'"):
        named("public", journal).run(input=HELLO, session="7", withdraw=True)
    assert len(staff.questions()) == 1


def test_another_flock_does_not_get_a_batchs_results(journal):
    list(named("staff", journal).run_batch("desk", [HELLO], batch_id="may"))
    with pytest.raises(ConflictError, match="batch 'may' belongs to the flock 'staff'"):
        named("public", journal).run_batch("desk", [HELLO], batch_id="may")


def test_a_flock_goes_on_with_the_sessions_and_batches_of_one_that_it_shares_with(journal):
    old, new = named("old", journal), named("new", journal, shares_with="old")
    old.run(input={"message": "I am Ada."}, session="7")
    list(old.run_batch("desk", [HELLO], batch_id="may"))
    new.run(input=HELLO, session="7")
    assert "I am Ada." in prompt_of(new.model.requests[-1])
    assert new.run_batch("desk", [HELLO], batch_id="may")[0].result.reply == "old"
    with pytest.raises(ConflictError, match="belongs to the flock 'new'"):
        old.messages("7")


def test_a_renamed_flock_has_all_that_it_had(journal):
    old, new = named("old", journal), named("new", journal)
    old.run(input=HELLO, session="7")
    old.run(HumanAgent("ask"), session="8")
    list(old.run_batch("desk", [HELLO], batch_id="may"))
    assert Journal(journal).rename_flock("old", "new") == 3
    assert len(new.messages("7")) == 2
    new.add_agent(HumanAgent("ask"))
    assert new.run_batch("desk", [HELLO], batch_id="may")[0].result.reply == "old"
    assert new.resume(*new.questions(), "Yes").run.status == "finished"


def test_sharing_is_by_name_and_is_saved_with_the_flock(tmp_path):
    with pytest.raises(WiringError, match="names of flocks"):
        Flock(shares_with=[Flock("old")])
    save_flock(Flock("new", agents=[TextAgent("desk")], shares_with=["old"]), tmp_path / "flock.yaml")
    assert load_flock(tmp_path / "flock.yaml").shares_with == ("old",)
