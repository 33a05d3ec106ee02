"""A PostgreSQL that is slow or away stalls only those who need it."""

import asyncio
import os
import signal
import subprocess
import sys
import time
import traceback
from concurrent.futures import ThreadPoolExecutor

import httpx
import psycopg
import pytest
from support.needs import need
from support.postgres import PostgresServer
from support.served import events, running, until
from support.stores import rows

from flock import Flock, FlockContext, StorageError, agent
from flock.agents import TextAgent
from flock.journal.storage.postgres import PostgreSQL
from flock.modules import Guard
from flock.serve import FlockApp
from flock.testing import ScriptedModel, tool_call

LONG = "A long text. " * 500


@pytest.fixture
def on_loop(monkeypatch):
    """Where each statement came from that was made on a thread whose event loop was running."""
    callers, execute = set(), PostgreSQL._execute_in

    def noting(*arguments):
        if asyncio._get_running_loop():
            callers.add(" > ".join(frame.name for frame in traceback.extract_stack()[-10:-1]))
        return execute(*arguments)

    monkeypatch.setattr(PostgreSQL, "_execute_in", noting)
    return callers


def desk(journal, held):
    async def act(what: str, context: FlockContext) -> str:
        """Does as it is told."""
        if what == "ask":
            await context.ask(f"Really? {LONG}", "ok: bool")
        if what == "wait":
            await context.wait_for("go")
        await context.store.put("notes", context.run_id, await context.store.get("notes", "other"))
        while what in held:
            await asyncio.sleep(0.02)
        return LONG

    def reply(request):
        last = request.messages[-1]
        return tool_call("act", what=last["content"].split()[0]) if last["role"] == "user" else f"Done. {LONG}"

    @agent(output="message", router=TextAgent("bot", tools=[act]))
    def greet(message: str) -> str:
        return message

    guards = [Guard(input=lambda input: True)]
    return Flock(model=ScriptedModel(reply), agents=[greet], journal=journal, cache=True, guards=guards)


def start(http, what, **params):
    key = {"Idempotency-Key": os.urandom(8).hex()}
    response = http.post("/runs", json={"message": f"{what} {LONG}"}, params=params, headers=key)
    assert response.is_success, response.text
    return response.json()


def finishes(http, run):
    return until(lambda: http.get(f"/runs/{run['id']}").json()["status"] == "finished")


def test_a_server_makes_no_statement_on_its_event_loop(postgres, on_loop):
    held = {"hold"}
    with running(FlockApp(desk(postgres, held))) as http, running(FlockApp(desk(postgres, held))) as other:
        for params in [{}, {"session": "chat"}] * 2:
            assert start(http, "talk", **params)["status"] == "finished"
        asking, waiting, dropped = start(http, "ask", session="asks"), start(http, "wait"), start(http, "ask")
        assert other.post("/runs", json={"message": "talk"}, params={"session": "asks"}).status_code == 409
        assert other.post(f"/runs/{waiting['id']}/messages", json={"text": "talk"}).is_success
        assert other.post(f"/runs/{waiting['id']}/signals/go").is_success
        assert finishes(http, waiting)
        for path in ("/health", "/sessions", "/sessions/chat"):
            assert other.get(path).is_success, path
        cut_off, cancelled = start(http, "hold", session="cut", wait=False), start(http, "hold", wait=False)
        assert other.get(f"/runs/{cut_off['id']}").json()["status"] == "running"
        for run in (dropped, dropped, cancelled):
            assert other.post(f"/runs/{run['id']}/cancel").json()["status"] == "cancelled"
        chat = {"messages": [{"role": "user", "content": "talk"}], "stream": True}
        chat["model"] = http.get("/v1/models").json()["data"][0]["id"]
        assert "Done." in http.post("/v1/chat/completions", json=chat).text
    held.clear()
    with running(FlockApp(desk(postgres, held))) as http:
        assert list(events(http, cut_off["id"]))
        answer = {"question": asking["pending"][0]["id"], "answer": {"ok": True}}
        assert http.post(f"/runs/{asking['id']}/answer", json=answer).is_success
        assert finishes(http, asking) and start(http, "talk", session="asks")["status"] == "finished"
    assert not on_loop


def test_nor_does_a_fork_or_the_turn_after_an_interrupted_one(postgres, on_loop):
    flock = desk(postgres, {"hold"})
    flock.questions()  # Opens the journal.

    async def main():
        with pytest.raises(TimeoutError):
            async with asyncio.timeout(1):
                await flock.run_async(input={"message": "hold"}, session="chat")
        result = await flock.run_async(input={"message": f"talk {LONG}"}, session="chat")
        return await flock.fork_async(result.run.id, 1)

    assert asyncio.run(main()).run.status == "finished"
    assert not on_loop


def test_a_slow_read_holds_up_no_other_and_has_a_deadline(postgres, monkeypatch):
    monkeypatch.setenv("FLOCK_DATABASE_SECONDS", "2")
    flock = desk(postgres, ())
    with running(FlockApp(flock)) as http, psycopg.connect(postgres) as other, ThreadPoolExecutor() as pool:
        run = start(http, "talk", session="chat")
        other.execute("LOCK TABLE flock.turns")
        slow = pool.submit(flock.messages, "chat")
        until(lambda: other.execute("SELECT 1 FROM pg_locks WHERE NOT granted").fetchall())
        assert http.get(f"/runs/{run['id']}").is_success and not slow.done()
        with pytest.raises(StorageError, match="did not answer within 2"):
            slow.result()
        until(lambda: not other.execute("SELECT 1 FROM pg_locks WHERE NOT granted").fetchall())


def test_leases_are_renewed_while_a_write_is_stuck(postgres):
    held = {"hold"}
    with running(FlockApp(desk(postgres, held))) as http, psycopg.connect(postgres) as other:
        run = start(http, "hold", wait=False)
        until(lambda: rows(postgres, "SELECT 1 FROM state WHERE space = 'notes'"))
        other.execute("LOCK TABLE flock.state")
        assert http.get("/health").status_code == 503
        expiry = rows(postgres, "SELECT expires FROM runs")
        until(lambda: rows(postgres, "SELECT expires FROM runs") > expiry)
        other.rollback()
        held.clear()
        assert finishes(http, run)


APP = """
import asyncio
from flock import Flock, agent

@agent(output="done")
async def nap(seconds: float) -> bool:
    await asyncio.sleep(seconds)
    return True

flock = Flock(agents=[nap])
"""


@pytest.mark.parametrize("trouble", [PostgresServer.stopped, PostgresServer.frozen])
def test_behind_pgbouncer_a_server_answers_recovers_and_stops_without_its_database(trouble, tmp_path, monkeypatch):
    need("pgbouncer")
    monkeypatch.setenv("FLOCK_DATABASE_SECONDS", "1")
    (tmp_path / "app.py").write_text(APP)
    with PostgresServer() as server, server.behind_pgbouncer() as url, (tmp_path / "log").open("w") as log:
        command = [sys.executable, "-m", "flock", "serve", "app.py", "--port", "0", "--drain", "1", "--journal", url]
        process = subprocess.Popen(command, cwd=tmp_path, stderr=log)
        try:
            first_line = until(lambda: (tmp_path / "log").read_text()).splitlines()[0]
            with httpx.Client(base_url=first_line.split()[-1], timeout=20) as http:
                path = f"/runs/{http.post('/runs', json={'seconds': 0}).json()['id']}"
                with trouble(server), ThreadPoolExecutor(20) as pool:
                    statuses = {reply.status_code for reply in pool.map(http.get, ["/health", *[path] * 19])}
                    assert statuses == {503} and http.get("/openapi.json").is_success
                until(lambda: http.get("/health").is_success)
                for seconds in (0.5, 600):
                    assert http.post("/runs", json={"seconds": seconds}, params={"wait": False}).is_success
                with trouble(server):
                    time.sleep(1)  # So that one run is trying to write its ending.
                    process.send_signal(signal.SIGTERM)
                    process.wait(20)
        finally:
            process.kill()
            process.wait()
