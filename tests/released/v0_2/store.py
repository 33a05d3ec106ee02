"""Writes what `stored/` lacks. Run it only with the source of release 0.2 (commit f3fe47a) on `PYTHONPATH`.

It needs `temporal`, and PostgreSQL with pgvector and `pg_dump`, on the path.
"""

import asyncio
import shutil
import sys
from contextlib import suppress
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[2]))

import pytest
from released import storing
from released.dumps import dump_postgres, dump_sqlite, dump_workflow
from released.programs import EXAMPLES, embed
from released.v0_2.programs import CARD, GUARDS, ROWS, Library, Shop, Triage, ticket
from support.postgres import PostgresServer
from support.temporal import TemporalServer

from flock import FlockError, GuardError, LimitError, Limits
from flock.journal import Journal
from flock.routers import LearnedRouter
from flock.temporal import Temporal, Worker
from flock.testing import save_run

# Each run's id, start agent and message.
PAUSED = [
    ("approval", "find", "Refund it."),
    ("several tools", "clerk", "Do it all at once."),
    ("router", "routed", "Help."),
    ("module", "signed", "Help."),
    ("def", "plain", "Help."),
    ("async def", "awaiting", "Help."),
    ("gather", "gathering", "Help."),
    ("sub-agent", "manager", "Ask the clerk."),
    ("nested flock", "branch", "Refund it."),
    ("long prompt", "clerk", "Read the terms."),
    ("long values", "write", "Write."),
]


def pause(flock, run_id, start, message, **options):
    run = flock.run(start, {"message": message}, run_id=run_id, **options).run
    assert run.status == "paused", run_id
    return run


def fail(shop, down, *arguments, **options):
    shop.down = {down}
    with pytest.raises(FlockError, match="It is down"):
        shop.flock.run(*arguments, **options)
    shop.down = set()


def ended_runs(shop):
    flock = shop.flock
    pause(flock, "finished", "find", "Refund it.")
    flock.resume("finished", True)
    Journal(flock.journal).correct("finished", "desk", "escalate")
    fail(shop, "model route", "find", {"message": "Reserve it."}, run_id="failed")
    pause(flock, "cancelled", "clerk", "Refund it.")
    flock.cancel("cancelled")
    with pytest.raises(LimitError):
        flock.run("desk", {"message": "Reserve it."}, run_id="at its limit", limits=Limits(max_calls=2))


def paused_runs(shop):
    flock = shop.flock
    for run_id, start, message in PAUSED:
        pause(flock, run_id, start, message)
    pause(flock, "own limits", "desk", "Refund it.", limits=Limits(max_calls=3))
    assert flock.fork("finished", "desk", {"message": "Do it all at once."}).run.status == "paused"

    shop.down = {"model text"}
    pause(flock, "survived", "surviving", "Help.")
    shop.down = set()

    pause(flock, "restarted", "clerk", "Refund it.")
    assert flock.resume("restarted", restart_at="desk").run.status == "paused"


def half_answered_runs(shop):
    flock = shop.flock
    first, _ = pause(flock, "two approvals", "clerk", "Refund both.").pending
    flock.resume("two approvals", {first.id: True})

    first, _ = pause(flock, "parallel", "board", "A plan.").pending
    flock.resume("parallel", {first.id: True})

    shop.down = {"pay 3"}
    first, _ = flock.run("papers", {"items": [1, 2, 3]}, run_id="map").run.pending
    shop.down = set()
    flock.resume("map", {first.id: "Ada"})


async def tool_in_doubt(shop):
    async def interrupt():
        running.cancel()
        await asyncio.sleep(60)

    shop.while_shipping = interrupt
    running = asyncio.create_task(shop.flock.run_async("clerk", {"message": "Ship it."}, run_id="in doubt"))
    with suppress(asyncio.CancelledError):
        await running


def sessions(shop):
    flock = shop.flock
    for message in ("My name is Ada.", "About my invoice."):
        flock.run("front", {"message": message}, session="chat", owner="ada")
    flock.run("front", {"message": "My name is Bo."}, session="chat", owner="bo")
    for message in ("tea", "milk"):
        flock.run("basket", {"message": message}, session="basket", owner="ada")
    flock.run("clerk", {"message": "Good morning."}, session="waiting", owner="ada")
    pause(flock, "paused turn", "clerk", "Refund it.", session="waiting", owner="ada")
    fail(shop, "model text", "clerk", {"message": "Reserve it."}, session="broken", owner="ada")


def refusals(shop):
    flock = shop.flock
    flock.run("front", {"message": "Good morning."}, session="guarded", owner="ada")
    with pytest.raises(GuardError):
        flock.run("front", {"message": CARD}, run_id="refused input", session="guarded", owner="ada")
    shop.time = CARD  # So the model says it.
    with pytest.raises(GuardError):
        flock.run("front", {"message": "Which card?"}, run_id="refused output", session="guarded", owner="ada")


def batch(shop):
    shop.down = {"pay 3"}
    outcomes = shop.flock.run_batch("pay", ROWS[:-1], batch_id="march", concurrency=1)
    assert [outcome.status for outcome in outcomes] == ["finished", "failed", "finished", "finished", "failed"]


def cache(shop):
    shop.flock.run("title", {"message": "Bees dance."})
    shop.flock.run("title", {"message": "Ada's secret."}, owner="ada")
    shop.flock.run("price", {"order": 1})


def memories(shop):
    shop.flock.run("friend", {"message": "I have moved."}, run_id="remembering", owner="ada")
    shop.memory.of(shop.flock, owner="bo").add("Likes tea.")


def journal(place):
    for write in (ended_runs, paused_runs, half_answered_runs, sessions, batch, memories):
        write(Shop("then", journal=place))
    asyncio.run(tool_in_doubt(Shop("then", journal=place)))
    refusals(Shop("then", journal=place, guards=GUARDS))
    cache(Shop("then", journal=place, cache=True))


def cascade(place):
    triage = Triage(place)
    flock = triage.flock
    assert flock.run("triage", {"text": "my card is late urgent"}, run_id="reference").run.status == "paused"
    for number in range(120):
        flock.run("triage", {"text": ticket(number)})
    flock.run("triage", {"text": "a card for my loan"}, run_id="corrected")
    Journal(place).correct("corrected", "triage", {"team": "loans"})
    Journal(place).prune()  # It keeps what was learnt, and the dump small.

    triage.reference.requests.clear()
    assert flock.run("triage", {"text": "my card is lost urgent"}, run_id="learned").run.status == "paused"
    assert not triage.reference.requests


def on_sqlite(write):
    def store(target, scratch):
        write(scratch / "journal.db")
        target.write_text(dump_sqlite(scratch / "journal.db"))

    return store


def on_postgres(write):
    def store(target, scratch):
        with PostgresServer() as server:
            url = server.new_database()
            write(url)
            target.write_text(dump_postgres(url))

    return store


def sqlite_index(target, scratch):
    library = Library(scratch / "handbook", scratch / "search")
    library.knowledge.update()
    target.write_text(dump_sqlite(scratch / f"search/{library.index_name}.db"))


def postgres_index(target, scratch):
    with PostgresServer() as server:
        url = server.new_database()
        library = Library(scratch / "handbook", url)
        library.knowledge.update()
        target.write_text(dump_postgres(url).replace(library.index_name, "{index}"))


def recording(target, scratch):
    flock = Shop("then", journal=scratch / "journal.db").flock
    pause(flock, "finished", "find", "Refund it.")
    flock.resume("finished", True)
    save_run(flock.journal, "finished", target)


def workflows(target, scratch):
    async def pause_runs(temporal):
        flock = Shop("then", temporal=temporal).flock
        async with Worker(flock):
            await flock.run_async("find", {"message": "Refund it."}, run_id="approval")
            await flock.run_async("papers", {"items": [1, 2]}, run_id="map")
            await flock.run_async("count", {"message": "Refund it."}, run_id="long")
            return {run_id: await dump_workflow(temporal, run_id) for run_id in ("approval", "map", "long")}

    with TemporalServer(scratch) as server:
        stored = asyncio.run(pause_runs(Temporal(server.address, store=scratch / "store")))
    shutil.copytree(scratch / "store", target / "store")
    for run_id, (history, progress) in stored.items():
        (target / f"{run_id}.progress.json").write_text(progress)
        if run_id != "long":  # That history is large, and has no other kind of event.
            (target / f"{run_id}.history.json").write_text(history)


def router(target, scratch):
    LearnedRouter(input_field="text", examples=EXAMPLES, embedder=embed, max_error=None).save(target)


WRITERS = {
    "journal.sqlite.sql": on_sqlite(journal),
    "journal.postgres.sql": on_postgres(journal),
    "cascade.sqlite.sql": on_sqlite(cascade),
    "cascade.postgres.sql": on_postgres(cascade),
    "index.sqlite.sql": sqlite_index,
    "index.postgres.sql": postgres_index,
    "command_line_batch.sql": storing.command_line_batch,
    "evaluation.json": storing.evaluation,
    "recording.json": recording,
    "router.npz": router,
    "summaries": storing.flow,
    "report": storing.flow,
    "temporal": workflows,
}

if __name__ == "__main__":
    storing.write_missing(Path(__file__).with_name("stored"), WRITERS)
