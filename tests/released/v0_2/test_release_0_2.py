"""What release 0.2 (commit f3fe47a) stored keeps working. Never edit `stored/`; `store.py` says how it came about."""

import shutil
from datetime import timedelta
from pathlib import Path

import pytest
from released import checks
from released.dumps import restore_postgres, restore_sqlite, restore_workflow
from released.programs import FLOWS, embed
from released.v0_2.programs import CARD, GUARDS, ROWS, VALUES, Library, Shop, Triage, page_of, ticket
from support.stores import rows

from flock import Flock, GuardError, InputError, JournalError, LimitError, Limits
from flock.journal import Journal
from flock.routers import LearnedRouter
from flock.temporal import Temporal, Worker
from flock.testing import replay

STORED = Path(__file__).parent / "stored"
YES = {"approved": True}
KIM = {"name": "Kim"}
REFUNDED = "now model text (then reserve 1; now refund 1)"
CLOSING = ["model route", "model summary"]


def restore(name, place):
    """The dump that release 0.2 wrote in that kind of store."""
    if isinstance(place, Path):
        return restore_sqlite((STORED / f"{name}.sqlite.sql").read_text(), place)
    return restore_postgres((STORED / f"{name}.postgres.sql").read_text(), place)


@pytest.fixture
def stored(either_store):
    return restore("journal", either_store)


@pytest.fixture
def shop(stored):
    return Shop(journal=stored)


@pytest.fixture
def triage(either_store):
    return Triage(restore("cascade", either_store))


def answer(flock, run_id, given, **options):
    """Answer the one question that the stored run has open."""
    (question,) = Journal(flock.journal).read(run_id).pending
    return flock.resume(run_id, {question.id: given}, **options)


def heard(shop):
    """The text of the model's latest request, but for its instructions."""
    messages = shop.model.requests[-1].messages
    return [message["content"] for message in messages if message["role"] != "system" and message["content"]]


def prompts_of(step):
    return [effect.request.messages for effect in step.effects if effect.kind == "model"]


# Runs that have ended or failed


def test_every_run_can_be_read(stored):
    journal = Journal(stored)
    summaries = journal.runs(limit=None)
    statuses = {summary.id: summary.status for summary in summaries}
    assert [statuses[name] for name in ("finished", "failed", "cancelled")] == ["finished", "failed", "cancelled"]
    assert list(statuses.values()).count("paused") == 19
    assert all(journal.read(summary.id).usage == summary.usage for summary in summaries)
    assert (journal.summary("finished").usage.calls, journal.summary("finished").steps) == (5, 3)
    assert "It is down: model route" in journal.summary("failed").error


def test_a_finished_run_gives_its_values_with_their_types(shop):
    result = shop.flock.resume("finished")
    assert (result.summary, result.run.path) == ("then model summary", ["find", "desk", "close"])
    assert {name: result.run.state[name] for name in VALUES} == VALUES
    assert shop.done == []


def test_a_finished_run_forks(shop):
    result = shop.flock.fork("finished", "close")
    assert result.summary == "now model summary"
    assert result.run.state["reply"] == "then model text (then reserve 1; then refund 1)"
    assert shop.done == ["model summary"]


def test_a_failed_run_repeats_only_the_call_that_failed(shop):
    assert shop.flock.resume("failed").run.state["reply"] == "then model text (then reserve 6)"
    assert shop.done == CLOSING


def test_a_cancelled_run_stays_cancelled(shop):
    with pytest.raises(JournalError, match="cancelled"):
        shop.flock.resume("cancelled", YES)
    assert shop.done == []


@pytest.mark.parametrize("stage", ["input", "output"])
def test_a_refused_run_stays_refused(stored, stage):
    shop = Shop(journal=stored, guards=GUARDS)
    with pytest.raises(GuardError) as refusal:
        shop.flock.resume(f"refused {stage}", owner="ada")
    assert refusal.value.stage == stage
    assert shop.done == []


def test_a_limit_that_was_reached_holds_until_it_is_lifted(shop):
    with pytest.raises(LimitError):
        shop.flock.resume("at its limit")
    assert shop.done == []
    assert shop.flock.resume("at its limit", limits=Limits(max_calls=4)).run.usage.calls == 4
    assert shop.done == CLOSING


# Paused runs


def test_a_paused_run_keeps_its_own_limits_and_its_spending(shop):
    with pytest.raises(LimitError):
        answer(shop.flock, "own limits", YES)
    assert shop.done == ["refund 1", "model text"]


def test_an_open_question_shows_what_it_asks(stored):
    (question,) = Journal(stored).read("approval").pending
    assert "refund" in question.question
    assert question.inputs == {"order": 1, "reason": "goodwill"}


def test_an_approved_tool_runs_and_the_one_before_it_does_not(shop):
    run = shop.flock.resume("approval", YES).run
    assert (run.path, run.state["reply"]) == (["find", "desk", "close"], REFUNDED)
    assert shop.done == ["refund 1", "model text", *CLOSING]


def test_a_denied_tool_does_not_run(shop):
    run = answer(shop.flock, "approval", {"approved": False, "reason": "Too late."}).run
    assert "Too late." in run.state["reply"]
    assert shop.done == ["model text", *CLOSING]


def test_of_several_tools_in_a_turn_only_the_one_that_waited_runs(shop):
    result = answer(shop.flock, "several tools", YES)
    assert result.reply == "now model text (then reserve 2; now refund 2; then email 2)"
    assert shop.done == ["refund 2", "model text"]


def test_of_two_approvals_in_a_turn_the_first_stands(shop):
    assert answer(shop.flock, "two approvals", YES).reply == "now model text (then refund 3; now refund 4)"
    assert shop.done == ["refund 4", "model text"]


@pytest.mark.parametrize(
    ("close", "path", "done"), [(True, ["routed", "close"], ["model summary"]), (False, ["routed"], [])]
)
def test_a_router_takes_its_answer(shop, close, path, done):
    run = answer(shop.flock, "router", {"close": close}).run
    assert (run.status, run.path, run.state["reply"]) == ("finished", path, "then model reply")
    assert shop.done == done


def test_a_module_takes_its_answer(shop):
    result = answer(shop.flock, "module", KIM)
    assert (result.reply, result.run.state["signer"]) == ("then model reply", "Kim")
    assert shop.done == []


@pytest.mark.parametrize(
    ("run_id", "parts", "done"),
    [
        ("def", ["then pay 1", "then model text", "Kim", "now pay 1"], ["pay 1"]),
        ("async def", ["then pay 1", "then model text", "then draw", "Kim", "now draw"], ["draw"]),
        ("gather", ["then pay 1", "then pay 2", "then pay 2", "then model text", "then draw", "Kim"], []),
        ("survived", ["no model", "Kim"], []),
    ],
)
def test_a_python_agent_gets_what_its_calls_gave_before_it_asked(shop, run_id, parts, done):
    assert answer(shop.flock, run_id, KIM).parts == parts
    assert shop.done == done


def test_a_half_answered_map_keeps_its_answer_and_its_failed_item(shop):
    result = answer(shop.flock, "map", KIM)
    assert result.papers == [{"signer": "then pay 1 by Ada"}, {"signer": "then pay 2 by Kim"}]
    assert [error["item"] for error in result.errors] == [3]
    assert shop.done == []


def test_half_answered_parallel_agents_keep_their_results(shop):
    result = answer(shop.flock, "parallel", {"cheap": False})
    assert (result.legal, result.cheap, result.slogan) == (True, False, "then model slogan")
    assert shop.done == []


def test_an_agent_that_is_a_tool_goes_on(shop):
    reply = answer(shop.flock, "sub-agent", YES).reply
    assert reply.startswith("now model text (then email 7; ")
    assert REFUNDED in reply
    assert shop.done == ["refund 1", "model text", "model text"]


def test_a_nested_flock_goes_on(shop):
    run = answer(shop.flock, "nested flock", YES).run
    assert (run.path, run.state["reply"]) == (["branch", "close"], REFUNDED)
    assert shop.done == ["refund 1", "model text", "model summary"]


@pytest.mark.parametrize(
    ("given", "result", "done"),
    [
        ({"run_again": True}, "now ship 5", ["ship 5", "model text"]),
        ({"run_again": False, "result": "It has left."}, "It has left.", ["model text"]),
    ],
)
def test_a_person_decides_about_a_tool_in_doubt(shop, given, result, done):
    assert shop.flock.resume("in doubt").run.status == "paused"
    assert shop.done == []
    assert answer(shop.flock, "in doubt", given).reply == f"now model text (then reserve 5; {result})"
    assert shop.done == done


def test_a_restarted_run_goes_on_at_its_new_agent(shop):
    run = answer(shop.flock, "restarted", YES).run
    assert (run.path, run.state["reply"]) == (["clerk", "desk", "close"], REFUNDED)
    assert shop.done == ["refund 1", "model text", *CLOSING]


def test_a_fork_goes_on_and_counts_only_its_own_calls(shop, stored):
    (fork,) = [summary for summary in Journal(stored).runs(limit=None) if summary.forked_from == "finished"]
    run = answer(shop.flock, fork.id, YES).run
    assert (run.path, run.state["order"], run.usage.calls) == (["find", "desk", "close"], VALUES["order"], 4)
    assert shop.done == ["refund 2", "model text", *CLOSING]


def test_a_prompt_that_grew_is_whole(shop):
    assert answer(shop.flock, "long prompt", YES).run.status == "finished"
    assert heard(shop) == ["Read the terms.", *map(page_of, range(6)), "now refund 8"]
    *_, stored_prompt, new_prompt = prompts_of(Journal(shop.flock.journal).read("long prompt").steps[0])
    assert stored_prompt == new_prompt[:-2]
    assert shop.done == ["refund 8", "model text"]


def test_values_that_grew_are_whole(shop):
    result = answer(shop.flock, "long values", YES)
    pages = [page_of(number) for number in (1, 2, 3, 4, 5)]
    assert (result.book, result.run.state["pages"]) == ("".join(pages), pages)
    assert result.run.state["numbers"] == [1, 2, 3, 4, 5]
    (stored_prompt,) = prompts_of(Journal(shop.flock.journal).read("long values").steps[2])
    assert stored_prompt[-1]["content"] == "".join(pages[:3])
    assert shop.done == ["write 4", "write 5", "model text"]  # The step that asked starts from its top.


# Sessions


def test_a_session_goes_on_with_the_agent_that_it_was_transferred_to(shop):
    run = shop.flock.run("front", {"message": "Who am I?"}, session="chat", owner="ada").run
    assert run.path == ["billing"]
    assert heard(shop)[:3] == ["My name is Ada.", "then model text", "About my invoice."]
    assert heard(shop)[-2:] == ["then model text (Passed on to billing.)", "Who am I?"]


@pytest.mark.parametrize(("owner", "earlier"), [("bo", ["My name is Bo.", "then model text"]), ("cy", []), (None, [])])
def test_a_session_of_the_same_name_is_each_owners_own(shop, owner, earlier):
    run = shop.flock.run("front", {"message": "Who am I?"}, session="chat", owner=owner).run
    assert run.path == ["front"]
    assert heard(shop) == [*earlier, "Who am I?"]


@pytest.mark.parametrize(("owner", "basket"), [("ada", "tea, milk, jam"), ("bo", "jam")])
def test_a_session_keeps_its_values(shop, owner, basket):
    assert shop.flock.run("basket", {"message": "jam"}, session="basket", owner=owner).reply == basket


def test_a_paused_turn_holds_its_session_and_then_joins_it(shop):
    with pytest.raises(InputError):
        shop.flock.run("clerk", {"message": "Well?"}, session="waiting", owner="ada")
    with pytest.raises(JournalError):
        answer(shop.flock, "paused turn", YES, owner="bo")
    assert answer(shop.flock, "paused turn", YES, owner="ada").reply == REFUNDED
    assert shop.done == ["refund 1", "model text"]
    shop.flock.run("clerk", {"message": "Thanks."}, session="waiting", owner="ada")
    first_turn = ["Good morning.", "then model text"]
    assert heard(shop) == [*first_turn, "Refund it.", "then reserve 1", "now refund 1", REFUNDED, "Thanks."]


def test_the_turn_after_a_failed_one_is_told_what_its_tool_did(shop):
    shop.flock.run("clerk", {"message": "Well?"}, session="broken", owner="ada")
    assert "then reserve 6" in " ".join(heard(shop))
    assert shop.done == ["model text"]


def test_what_a_guard_refused_is_not_history(shop):
    shop.flock.run("front", {"message": "Well?"}, session="guarded", owner="ada")
    assert heard(shop) == ["Good morning.", "then model text", "Well?"]
    assert CARD not in str(shop.flock.messages("guarded", owner="ada"))


def test_forgetting_an_owner_deletes_theirs_alone(shop, stored):
    shop.flock.forget_owner("ada")
    shop.flock.cache = True
    assert Journal(stored).runs(owner="ada") == []
    assert shop.flock.messages("chat", owner="ada") == []
    assert shop.memory.of(stored, owner="ada").list() == []
    assert shop.flock.run("title", {"message": "Ada's secret."}, owner="ada").title == "now model title"
    assert len(shop.flock.messages("chat", owner="bo")) == 2
    assert len(shop.memory.of(stored, owner="bo").list()) == 1


def test_forgetting_reaches_the_copy_that_the_upgrade_left(journal):
    shop = Shop(journal=restore("journal", journal))
    Journal(journal).upgrade()
    copy = Path(f"{journal}.format-2")
    assert b"Ada's secret" in copy.read_bytes()
    shop.flock.forget_owner("ada")
    assert not [
        file for file in journal.parent.glob("*.db*") if file.is_file() and b"Ada's secret" in file.read_bytes()
    ]
    older = Journal(copy)
    assert [older.read(run.id).id for run in older.runs(limit=None)] == [
        r.id for r in Journal(journal).runs(limit=None)
    ]
    assert len(older.messages("chat", owner="bo")) == 2
    assert shop.memory.of(copy, owner="ada").list() == []
    assert rows(copy, "PRAGMA user_version") == [(2,)]


def test_a_new_journal_leaves_an_earlier_journals_copy_alone(journal):
    copy = restore("journal", Path(f"{journal}.format-2"))
    Shop(journal=journal).flock.forget_owner("ada")
    assert Journal(copy).runs(owner="ada")


def test_its_conversations_belong_to_their_flock_and_age(stored):
    with pytest.raises(JournalError, match="belongs to the flock"):
        Flock("another", journal=stored).messages("chat", owner="bo")
    journal = Journal(stored)
    journal.prune(older_than=timedelta(days=9999))
    assert journal.messages("chat", owner="bo")
    journal.prune(older_than=timedelta(0))
    assert not journal.messages("chat", owner="bo")


# Batches and the step cache


def test_a_half_done_batch_pays_only_for_its_other_rows(shop):
    outcomes = shop.flock.run_batch("pay", ROWS, batch_id="march")
    receipts = [None if outcome.error else outcome.result.receipt for outcome in outcomes]
    assert receipts == ["then pay 1", None, "then pay 2", "then pay 2", "now pay 3", "now pay 4"]
    assert sorted(shop.done) == ["pay 3", "pay 4"]


def test_the_same_command_goes_on_with_a_half_done_batch(tmp_path):
    checks.the_same_command_pays_only_for_the_other_rows(STORED, tmp_path)


def test_the_cache_gives_a_models_reply_and_a_pure_agents_outputs(stored):
    shop = Shop(journal=stored, cache=True)
    assert shop.flock.run("title", {"message": "Bees dance."}).title == "then model title"
    assert shop.flock.run("price", {"order": 1}).quote == "then price 1"
    assert shop.done == []


@pytest.mark.parametrize(("owner", "time"), [("ada", "then"), ("bo", "now"), (None, "now")])
def test_a_cached_reply_serves_only_its_owner(stored, owner, time):
    flock = Shop(journal=stored, cache=True).flock
    assert flock.run("title", {"message": "Ada's secret."}, owner=owner).title == f"{time} model title"


# What was learnt


def test_a_cascade_keeps_what_it_has_learnt(triage):
    journal = Journal(triage.flock.journal)
    before = journal.savings()["triage"].requests
    teams = [triage.flock.run("triage", {"text": ticket(number)}).team for number in range(200, 220)]
    assert teams == ["loans", "cards"] * 10
    assert len(triage.reference.requests) <= 5  # Some are audited. Starting afresh, it would ask all 20.
    savings = journal.savings()["triage"]
    assert (before, savings.requests, savings.versions) == (123, 143, 1)


def test_a_cascade_keeps_its_correction(triage):
    assert triage.flock.run("triage", {"text": "a card for my loan"}).team == "loans"
    assert triage.reference.requests == []


def test_a_cascades_correction_is_not_another_owners(triage):
    (note,) = triage.flock.run("triage", {"text": "a card for my loan"}, owner="ada").run.steps[0].notes
    assert "corrected" not in note.text


def test_a_cascades_log_does_not_count_for_instructions_that_a_function_gives(triage):
    triage.flock.agents["triage"].instructions = lambda context: context.owner
    for number in range(200, 210):
        triage.flock.run("triage", {"text": ticket(number)}, owner="zenith")
    assert len(triage.reference.requests) == 10


@pytest.mark.parametrize("stage", ["learned", "reference"])
def test_a_run_that_paused_after_a_cascade_answered_asks_it_no_more(triage, stage):
    result = answer(triage.flock, stage, KIM)
    assert (result.team, result.run.state["signer"]) == ("cards", "Kim")
    assert triage.reference.requests == []
    assert Journal(triage.flock.journal).savings()["triage"].requests == 123


def test_a_corrected_route_is_read(stored):
    (decision,) = Journal(stored).decisions("desk")
    assert (decision.run_id, decision.hand_off.next_agent, decision.correction) == ("finished", "close", "escalate")


def test_memories_reach_their_owner_alone(shop, stored):
    (fact,) = shop.memory.of(stored, owner="ada").search("Bergen")
    assert (fact.text, fact.run_id) == ("Lives in Bergen.", "remembering")
    shop.flock.run("friend", {"message": "What do I like?"}, owner="bo")
    prompt = str(shop.model.requests[-1].messages)
    assert "Likes tea." in prompt
    assert "Bergen" not in prompt


def test_a_learned_router_loads():
    router = LearnedRouter.load(STORED / "router.npz", embedder=embed)
    assert [guess.agent for guess in router.predict(["my card is gone", "a loan for a bike"])] == ["cards", "loans"]


# Search indexes and files


def assert_that_only_the_query_is_embedded(library):
    best = library.knowledge.search("refund")[0]
    assert (best.path, best.text) == ("returns.md", "A refund takes five days.")
    assert library.embedded == ["refund"]


def test_an_index_in_sqlite_is_rebuilt_with_its_vectors(tmp_path):
    library = Library(tmp_path / "handbook", tmp_path / "search")
    restore("index", tmp_path / f"search/{library.index_name}.db")
    assert_that_only_the_query_is_embedded(library)


def test_an_index_in_postgres_is_rebuilt_with_its_vectors(tmp_path, pgvector):
    library = Library(tmp_path / "handbook", pgvector)
    restore_postgres((STORED / "index.postgres.sql").read_text().replace("{index}", library.index_name), pgvector)
    assert_that_only_the_query_is_embedded(library)


def test_a_recording_replays():
    shop = Shop()
    result = replay(shop.flock, STORED / "recording.json")
    assert (result.summary, result.run.path) == ("then model summary", ["find", "desk", "close"])
    assert shop.done == ["find"]  # Python agents run for real.


def test_an_evaluation_opens_with_its_figures(journal):
    checks.the_viewer_shows_the_evaluation(STORED, restore("journal", journal))


@pytest.mark.parametrize("name", FLOWS)
def test_a_folder_flow_keeps_its_paid_results(tmp_path, name):
    checks.the_flow_pays_only_for_an_edit(STORED / name, tmp_path)


# Temporal


@pytest.fixture
def temporal(temporal_server, tmp_path):
    return Temporal(temporal_server.address, store=shutil.copytree(STORED / "temporal/store", tmp_path / "store"))


async def go_on(shop, temporal, run_id, given):
    """Give that answer to each question of a run that paused on Temporal."""
    async with Worker(shop.flock):
        await restore_workflow(STORED / f"temporal/{run_id}.progress.json", temporal, run_id)
        paused = await shop.flock.resume_async(run_id)
        return await shop.flock.resume_async(run_id, {question.id: given for question in paused.run.pending})


@pytest.mark.parametrize("run_id", ["approval", "map"])
async def test_a_temporal_history_replays(run_id):
    await checks.the_history_replays(STORED / f"temporal/{run_id}.history.json", run_id)


async def test_a_run_that_paused_on_temporal_goes_on(temporal):
    shop = Shop(temporal=temporal)
    run = (await go_on(shop, temporal, "approval", YES)).run
    assert (run.path, run.state["reply"]) == (["find", "desk", "close"], REFUNDED)
    assert shop.done == ["refund 1", "model text", *CLOSING]


async def test_a_fan_out_that_paused_on_temporal_goes_on(temporal):
    shop = Shop(temporal=temporal)
    result = await go_on(shop, temporal, "map", KIM)
    assert result.papers == [{"signer": "then pay 1 by Kim"}, {"signer": "then pay 2 by Kim"}]
    assert shop.done == []


async def test_a_long_run_on_temporal_finds_its_records_in_the_store(temporal):
    shop = Shop(temporal=temporal)
    result = await go_on(shop, temporal, "long", YES)
    assert (result.reply, result.run.path) == (REFUNDED, ["count"] * 45 + ["clerk"])
    assert shop.done == ["refund 1", "model text"]
