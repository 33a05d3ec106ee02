"""Writes what `stored/` lacks. Run it only with the source of release 0.1 (commit e0d2449) on `PYTHONPATH`."""

import asyncio
import sys
from contextlib import suppress
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[2]))

from released import storing
from released.dumps import dump_sqlite, dump_workflow
from released.programs import EXAMPLES, embed
from released.v0_1.programs import ROWS, Shop, asking_flock
from support.temporal import TemporalServer

from flock import Flock, FlockAgent, FlockError
from flock.definitions import save_flock
from flock.evaluation import Prompts
from flock.modules import AssertionCheckerModule
from flock.routers import ConditionalRouter, FeedbackRetryRouter, LearnedRouter
from flock.temporal import Temporal, Worker
from flock.testing import ScriptedModel, save_run


def journal(target, scratch):
    shop = Shop(journal=scratch / "shop.db")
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
    save_run(flock.journal, "finished", target.with_name("recording.json"))
    target.write_text(dump_sqlite(flock.journal))


def asking(target, scratch):
    flock = asking_flock(ScriptedModel(lambda request: {"reply": "Done."}), scratch / "asking.db")
    for name in ("routed", "signed"):
        assert flock.run(name, {"message": "Help."}, run_id=name).run.status == "paused"
    target.write_text(dump_sqlite(flock.journal))


def definition(target, scratch):
    short = ConditionalRouter(condition_context_key="text", max_length=80, success_agent="title")
    checker = AssertionCheckerModule(["It is polite."])
    write = FlockAgent("write", input="topic", output="text", modules=[checker], router=FeedbackRetryRouter() | short)
    agents = [write, FlockAgent("title", description="Name it.", input="text", output="title: str | a few words")]
    save_flock(Flock("notes", agents=agents), target)


def history(target, scratch):
    async def pause(temporal):
        flock = Shop(temporal=temporal).flock
        async with Worker(flock):
            await flock.run_async("find", {"message": "refund 8"}, run_id="on temporal")
            return await dump_workflow(temporal, "on temporal")

    with TemporalServer(scratch) as server:
        events, progress = asyncio.run(pause(Temporal(server.address, store=scratch / "store")))
    target.write_text(events)
    target.with_name("progress.json").write_text(progress)


def router(target, scratch):
    LearnedRouter(input_field="text", examples=EXAMPLES, embedder=embed, max_error=None).save(target)


def prompts(target, scratch):
    example = {"inputs": {"message": "Hi."}, "outputs": {"reply": "Good day."}}
    Prompts(agents={"chat": {"instructions": "Be formal.", "examples": [example]}}).save(target)


WRITERS = {
    "journal.sql": journal,
    "asking.sql": asking,
    "command_line_batch.sql": storing.command_line_batch,
    "evaluation.json": storing.evaluation,
    "flock.yaml": definition,
    "summaries": storing.flow,
    "report": storing.flow,
    "history.json": history,
    "router.npz": router,
    "prompts.json": prompts,
}

if __name__ == "__main__":
    storing.write_missing(Path(__file__).with_name("stored"), WRITERS)
