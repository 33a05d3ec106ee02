"""What release 0.1 (commit e0d2449) stored keeps working. Never edit `stored/`."""

import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest
from released import checks
from released.commands import FLOCKCTL
from released.dumps import restore_sqlite, restore_workflow
from released.programs import FLOWS, embed
from released.v0_1.programs import ROWS, Order, Shop, asking_flock

from flock.definitions import load_flock
from flock.evaluation import Prompts
from flock.journal import Journal
from flock.routers import LearnedRouter
from flock.temporal import Temporal, Worker
from flock.testing import ScriptedModel, replay

STORED = Path(__file__).parent / "stored"
AFTER_THE_REFUND = ["model tools", "model passed", "model next_agent", "model summary"]


def restore(name, path):
    return restore_sqlite((STORED / name).read_text(), path)


@pytest.fixture
def shop(journal, either_store):
    """On the released journal as it is, and on its copy in PostgreSQL."""
    restore("journal.sql", journal)
    if either_store != journal:
        Journal(journal).copy_to(either_store)
    return Shop(journal=either_store)


def test_the_journal_is_copied_to_postgres_once(journal, postgres):
    restore("journal.sql", journal)
    command = [*FLOCKCTL, "copy", journal, postgres]
    assert subprocess.run(command, capture_output=True).returncode == 0
    assert subprocess.run(command, capture_output=True).returncode == 2
    assert Journal(postgres).runs() == Journal(journal).runs()


def test_a_migration_that_is_cut_off_leaves_the_file_whole(journal):
    restore("journal.sql", journal)
    dies_before_it_commits = """
import os, sqlite3, sys
from flock.journal import Journal

connect, statements = sqlite3.connect, []

def watch(statement):
    if statement.startswith("COMMIT") and any(earlier.startswith("ALTER") for earlier in statements):
        os._exit(9)
    statements.append(statement)

def watched(*arguments, **options):
    connection = connect(*arguments, **options)
    connection.set_trace_callback(watch)
    return connection

sqlite3.connect = watched
Journal(sys.argv[1]).upgrade()
"""
    with closing(sqlite3.connect(journal)) as connection:
        before = list(connection.iterdump())
        assert subprocess.run([sys.executable, "-c", dies_before_it_commits, journal]).returncode == 9
        assert list(connection.iterdump()) == before
    assert Journal(journal).summary("paused").status == "paused"


def test_every_run_can_be_read(shop):
    journal = Journal(shop.flock.journal)
    assert {summary.id: summary.status for summary in journal.runs() if not summary.batch}.items() >= {
        ("finished", "finished"),
        ("paused", "paused"),
        ("failed", "failed"),
        ("cached", "finished"),
    }
    assert all(journal.read(summary.id).usage == summary.usage for summary in journal.runs())
    assert (journal.summary("finished").usage.calls, journal.summary("finished").steps) == (6, 3)
    assert "The model is down" in journal.summary("failed").error


def test_a_finished_run_gives_its_values_and_forks(shop):
    run = shop.flock.resume("finished").run
    assert (run.path, run.state["order"], shop.done) == (["find", "clerk", "close"], Order(number=8, tags={"gift"}), [])
    assert shop.flock.fork("finished", "close").summary and shop.done == ["model summary"]


def test_a_run_that_paused_in_a_tool_loop_goes_on(shop):
    assert shop.flock.resume("paused", True).run.path == ["find", "clerk", "close"]
    assert shop.done == ["refund 6", *AFTER_THE_REFUND]


def test_a_run_that_paused_in_a_router_takes_its_answer(journal):
    with ScriptedModel([{"summary": "Closed."}]) as model:
        run = asking_flock(model, restore("asking.sql", journal)).resume("routed", {"close": True}).run
        assert (run.status, run.path) == ("finished", ["routed", "close"])
    assert run.state["reply"] == "Done."


def test_a_run_that_paused_in_a_module_takes_its_answer(journal):
    result = asking_flock(ScriptedModel(), restore("asking.sql", journal)).resume("signed", {"name": "Kim"})
    assert result.run.status == "finished"
    assert result.reply == "Done. Signed, Kim."


def test_a_failed_run_repeats_only_the_call_that_failed(shop):
    assert shop.flock.resume("failed").run.status == "finished"
    assert shop.done == ["model next_agent", "model summary"]


def test_a_half_answered_fan_out_under_the_cache_keeps_its_answer(shop):
    shop.flock.cache = True
    (question,) = [question for question in shop.flock.questions() if question.run_id == "half signed"]
    assert shop.flock.resume(question, False).results == [{"signed": True}, {"signed": False}]


def test_a_session_goes_on(shop):
    shop.flock.run("chat", {"message": "Who am I?"}, session="ada")
    said = [message["content"] for message in shop.model.requests[0].messages if message["role"] == "user"]
    assert said == ["message: My name is Ada.", "message: I live in Oslo.", "message: Who am I?"]


def test_a_half_done_batch_pays_only_for_its_other_rows(shop):
    assert [outcome.status for outcome in shop.flock.run_batch("pay", ROWS, batch_id="march")] == ["finished"] * 5
    assert sorted(done for done in shop.done if "refund" in done) == ["refund 3", "refund 4"]


def test_the_same_command_goes_on_with_a_half_done_batch(tmp_path):
    checks.the_same_command_pays_only_for_the_other_rows(STORED, tmp_path)


def test_a_cache_with_entries_opens(shop):
    shop.flock.cache = True
    first, second = (shop.flock.run("chat", {"message": "Hello."}) for _ in range(2))
    assert first == second == shop.flock.resume("cached") and second.run.steps[0].reused


def test_a_recording_replays():
    shop = Shop()
    assert replay(shop.flock, STORED / "recording.json").run.path == ["find", "clerk", "close"]
    assert shop.done == []


def test_a_learned_router_loads():
    router = LearnedRouter.load(STORED / "router.npz", embedder=embed)
    assert [guess.agent for guess in router.predict(["my card is gone", "a loan for a bike"])] == ["cards", "loans"]


def test_a_yaml_flock_runs():
    flock = load_flock(STORED / "flock.yaml")
    flock.model = ScriptedModel([{"text": "Hi."}, {"passed": True, "reason": ""}, {"title": "A greeting"}])
    assert flock.run("write", {"topic": "greetings"}).title == "A greeting"


def test_optimised_prompts_apply():
    shop = Shop()
    Prompts.load(STORED / "prompts.json").apply(shop.flock).run("chat", {"message": "Hey."})
    system, *turns = (message["content"] for message in shop.model.requests[0].messages)
    assert system.startswith("Be formal.") and turns == ["message: Hi.", '{"reply":"Good day."}', "message: Hey."]


def test_an_evaluation_opens_with_its_figures(journal):
    checks.the_viewer_shows_the_evaluation(STORED, restore("journal.sql", journal))


@pytest.mark.parametrize("name", FLOWS)
def test_a_folder_flow_keeps_its_paid_results(tmp_path, name):
    checks.the_flow_pays_only_for_an_edit(STORED / name, tmp_path)


async def test_a_temporal_history_replays():
    await checks.the_history_replays(STORED / "history.json", "on temporal")


async def test_a_run_that_paused_on_temporal_goes_on(temporal_server, tmp_path):
    temporal = Temporal(temporal_server.address, store=tmp_path)
    shop = Shop(temporal=temporal)
    async with Worker(shop.flock):
        await restore_workflow(STORED / "progress.json", temporal, "on temporal")
        assert (await shop.flock.resume_async("on temporal")).run.status == "paused"
        assert (await shop.flock.resume_async("on temporal", True)).run.path == ["find", "clerk", "close"]
    assert shop.done == ["refund 8", *AFTER_THE_REFUND]
