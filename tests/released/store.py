"""Writes `stored/` and `names.json`. Run it only with commit e0d2449 installed: `python store.py`."""

import asyncio
import json
import shutil
import socket
import sqlite3
import sys
import tempfile
from contextlib import closing, suppress
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from released.names import public_names
from released.programs import EXAMPLES, FLOWS, ROWS, Shop, embed, flow_model
from support.temporal import TemporalServer

from flock import Flock, FlockAgent, FlockError
from flock.definitions import save_flock
from flock.evaluation import Prompts
from flock.folders import run_flow
from flock.modules import AssertionCheckerModule
from flock.routers import ConditionalRouter, FeedbackRetryRouter, LearnedRouter
from flock.temporal import Temporal, Worker
from flock.testing import save_run

STORED = Path(__file__).parent / "stored"


def dump(database, target):
    with closing(sqlite3.connect(database)) as connection:
        pragmas = {
            name: connection.execute(f"PRAGMA {name}").fetchone()[0] for name in ("application_id", "user_version")
        }
        lines = [*connection.iterdump(), *(f"PRAGMA {name} = {value};" for name, value in pragmas.items())]
    target.write_text("\n".join(lines) + "\n")


def journal(folder):
    shop = Shop(journal=folder / "shop.db")
    flock = shop.flock
    flock.resume(flock.run("find", {"message": "refund 5"}, run_id="finished").run.id, True)
    flock.run("find", {"message": "refund 6"}, run_id="paused")
    flock.run("find", {"message": "refund 7"}, run_id="failed")
    shop.down = {"next_agent", "message: refund 3", "message: refund 4"}
    with suppress(FlockError):
        flock.resume("failed", True)
    list(flock.run_batch("pay", ROWS, batch_id="march"))
    for message in ("My name is Ada.", "I live in Oslo."):
        flock.run("chat", {"message": message}, session="ada")
    flock.cache = True
    flock.run("chat", {"message": "Hello."}, run_id="cached")
    asked = flock.run("papers", {"items": ["a", "b"]}, run_id="half signed").run.pending
    flock.resume("half signed", {asked[0].id: True})
    save_run(flock.journal, "finished", STORED / "recording.json")
    dump(flock.journal, STORED / "journal.sql")


def definition():
    short = ConditionalRouter(condition_context_key="text", max_length=80, success_agent="title")
    checker = AssertionCheckerModule(["It is polite."])
    write = FlockAgent("write", input="topic", output="text", modules=[checker], router=FeedbackRetryRouter() | short)
    agents = [write, FlockAgent("title", description="Name it.", input="text", output="title: str | a few words")]
    save_flock(Flock("notes", agents=agents), STORED / "flock.yaml")


def flows(folder):
    for name, (prompt, *_) in FLOWS.items():
        (root := folder / name).joinpath("docs").mkdir(parents=True)
        (root / "prompt.md").write_text(prompt)
        for number in range(3):
            (root / f"docs/{number}.md").write_text(f"Note {number}.")
        assert not run_flow(root, model=flow_model(name)).failures
        shutil.copytree(root, STORED / name, ignore=shutil.ignore_patterns(".flock"))
        for database in ("journal", "outputs"):
            dump(root / f".flock/{database}.db", STORED / name / f"{database}.sql")


async def history(folder):
    with TemporalServer(folder) as server:
        temporal = Temporal(server.address, store=folder / "store")
        flock = Shop(temporal=temporal).flock
        async with Worker(flock):
            await flock.run_async("find", {"message": "refund 8"}, run_id="on temporal")
            handle = (await temporal.connect()).get_workflow_handle("on temporal")
            events = (await handle.fetch_history()).to_json_dict()
            (STORED / "progress.json").write_text(json.dumps(await handle.query("progress")) + "\n")
    text = json.dumps(events, separators=(",", ":"))
    (STORED / "history.json").write_text(text.replace(socket.gethostname(), "worker") + "\n")


with tempfile.TemporaryDirectory() as scratch:
    shutil.rmtree(STORED)
    STORED.mkdir()
    journal(Path(scratch))
    definition()
    flows(Path(scratch))
    asyncio.run(history(Path(scratch)))
LearnedRouter(input_field="text", examples=EXAMPLES, embedder=embed, max_error=None).save(STORED / "router.npz")
example = {"inputs": {"message": "Hi."}, "outputs": {"reply": "Good day."}}
Prompts(agents={"chat": {"instructions": "Be formal.", "examples": [example]}}).save(STORED / "prompts.json")
(STORED.parent / "names.json").write_text(json.dumps(public_names(), indent=0, sort_keys=True) + "\n")
