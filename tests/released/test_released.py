"""What release 0.1 (commit e0d2449) offered and stored keeps working. Never edit `stored/` or `names.json`."""

import dataclasses
import importlib
import inspect
import json
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest
from click.testing import CliRunner
from released.names import members, options, parameters, public_names
from released.programs import FLOWS, ROWS, Order, Shop, embed, flow_model
from support.stores import everything, rows
from temporalio.client import WorkflowHistory
from temporalio.worker import Replayer

from flock.cli import main
from flock.definitions import load_flock
from flock.evaluation import Prompts
from flock.folders import run_flow
from flock.journal import Journal
from flock.routers import LearnedRouter
from flock.temporal import FlockWorkflow, Temporal, Worker
from flock.testing import ScriptedModel, replay

STORED = Path(__file__).parent / "stored"
NAMES = json.loads((STORED.parent / "names.json").read_text())
# The documentation said that a context's `draft`, which the engine also made it from, was not public.
NAMES = {key: "" if took == "draft" else took for key, took in NAMES.items() if not key.endswith("Context.draft")}
AFTER_THE_REFUND = ["model tools", "model passed", "model next_agent", "model summary"]


def restore(dump, path):
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(dump.read_text())
        connection.execute("PRAGMA journal_mode = WAL")
    return path


@pytest.fixture
def shop(tmp_path, either_store):
    """On the released journal as it is, and on its copy in PostgreSQL."""
    released = restore(STORED / "journal.sql", tmp_path / "journal.db")
    if either_store != released:
        assert CliRunner().invoke(main, ["copy", str(released), either_store]).exit_code == 0
        assert CliRunner().invoke(main, ["copy", str(released), either_store]).exit_code == 2
        assert {table: len(kept) for table, kept in everything(released).items()} == {
            table: len(kept) for table, kept in everything(either_store).items()
        }
    return Shop(journal=either_store)


def test_a_migration_that_is_cut_off_leaves_the_file_whole(journal):
    restore(STORED / "journal.sql", journal)
    dies = """
import os, sys
from flock.journal import Journal
from flock.journal.storage.sqlite import SQLite

query = SQLite.query
SQLite.query = lambda self, sql, *values: os._exit(9) if "state_by_owner" in sql else query(self, sql, *values)
Journal(sys.argv[1])
"""
    with closing(sqlite3.connect(journal)) as connection:
        before = list(connection.iterdump())
        assert subprocess.run([sys.executable, "-c", dies, journal]).returncode == 9
        assert list(connection.iterdump()) == before
    assert Journal(journal).runs() and rows(journal, "PRAGMA user_version") == [(2,)]


def accepts(now, released):
    """Whether every call that fitted the released parameters fits these."""
    now, released = now.split(), released.split()
    if released == ["**fields"]:  # A Pydantic class shows its fields once it has been used.
        return all(word[0] in ".*" for word in now)
    named = {word.strip("./="): word for word in now}
    in_order = [[word.strip("/=") for word in words if word[0] not in ".*"] for words in (now, released)]
    kept = all(
        (word.strip("./=") in named and (named[word.strip("./=")].endswith("=") or not word.endswith("=")))
        or (word[0] == "." and any(other.startswith("**") for other in now))
        for word in released
        if not word.startswith("**")
    )
    required = {name for name, word in named.items() if word[0] != "*" and not word.endswith("=")}
    return kept and in_order[0][: len(in_order[1])] == in_order[1] and required <= {w.strip("./=") for w in released}


def test_every_released_name_takes_its_released_arguments():
    broken = []
    for key, released in NAMES.items():
        if key.startswith("flockctl "):
            broken += [(key, option) for option in released.split() if option not in options(key.split()[1])]
            continue
        module, _, path = key.partition(":")
        name, _, member = path.partition(".")
        value = getattr(importlib.import_module(module), name, dataclasses.MISSING)
        if value is dataclasses.MISSING or (member and inspect.isclass(value) and member not in members(value)):
            broken.append((key, "is gone"))
        elif released and not accepts(now := parameters(getattr(value, member) if member else value), released):
            broken.append((key, f"took {released}, and takes {now}"))
    assert broken == []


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


def test_a_failed_run_repeats_only_the_call_that_failed(shop):
    assert shop.flock.resume("failed").run.status == "finished"
    assert shop.done == ["model next_agent", "model summary"]


def test_a_half_answered_fan_out_under_the_cache_keeps_its_answer(shop):
    shop.flock.cache = True
    assert shop.flock.resume("half signed", False).results == [{"signed": True}, {"signed": False}]


def test_a_session_goes_on(shop):
    shop.flock.run("chat", {"message": "Who am I?"}, session="ada")
    said = [message["content"] for message in shop.model.requests[0].messages if message["role"] == "user"]
    assert said == ["message: My name is Ada.", "message: I live in Oslo.", "message: Who am I?"]


def test_a_half_done_batch_pays_only_for_its_other_rows(shop):
    assert [outcome.status for outcome in shop.flock.run_batch("pay", ROWS, batch_id="march")] == ["finished"] * 5
    assert sorted(done for done in shop.done if "refund" in done) == ["refund 3", "refund 4"]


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


@pytest.mark.parametrize(("name", "calls_for_an_edit"), [("summaries", 1), ("report", 2)])
def test_a_folder_flow_keeps_its_paid_results(tmp_path, name, calls_for_an_edit):
    root = shutil.copytree(STORED / name, tmp_path / name, ignore=shutil.ignore_patterns("*.sql"))
    (root / ".flock").mkdir()
    for database in ("journal", "outputs"):
        restore(STORED / name / f"{database}.sql", root / f".flock/{database}.db")
    assert (root / "prompt.md").read_text() == FLOWS[name][0]
    result = run_flow(root, model=flow_model(name))
    assert (result.usage.calls, result.failures) == (0, {})
    assert all(path.read_text() == (root / "out" / path.name).read_text() for path in (STORED / name / "out").iterdir())
    (root / "docs/1.md").write_text("Edited.")
    assert run_flow(root, model=flow_model(name)).usage.calls == calls_for_an_edit


async def test_a_temporal_history_replays():
    history = WorkflowHistory.from_json("on temporal", (STORED / "history.json").read_text())
    replayer = Replayer(workflows=[FlockWorkflow], build_id="test")
    assert (await replayer.replay_workflow(history, raise_on_replay_failure=False)).replay_failure is None


async def test_a_run_that_paused_on_temporal_goes_on(temporal_server, tmp_path):
    """Its stored state starts a workflow, as it does when a history is full."""
    progress = json.loads((STORED / "progress.json").read_text()) | {"status": "running"}
    shop = Shop(temporal=(temporal := Temporal(temporal_server.address, store=tmp_path)))
    async with Worker(shop.flock):
        await (await temporal.connect()).start_workflow("FlockRun", progress, id="on temporal", task_queue="shop")
        assert (await shop.flock.resume_async("on temporal")).run.status == "paused"
        assert (await shop.flock.resume_async("on temporal", True)).run.path == ["find", "clerk", "close"]
    assert shop.done == ["refund 8", *AFTER_THE_REFUND]


def test_every_public_class_and_function_says_what_it_is():
    exported = (key.split(":") for key in public_names() if ":" in key and "." not in key.partition(":")[2])
    values = [getattr(importlib.import_module(module), name) for module, name in exported]
    ours = [v for v in values if (inspect.isclass(v) or inspect.isfunction(v)) and v.__module__.startswith("flock")]
    assert ours and [v for v in ours if not v.__doc__ or v.__doc__.startswith(f"{v.__name__}(")] == []
