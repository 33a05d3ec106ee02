"""One process at a time holds a run, and any process can end it."""

import asyncio
import os
import signal
import sqlite3
import subprocess
import sys
import threading

import pytest
from support.agents import Py
from support.postgres import PASSWORD, PostgresServer
from support.stores import everything, rows
from support.temporal import eventually

from flock import Flock, FlockAgent, JournalError, LimitError, Limits, RunCancelledError, WiringError, agent
from flock.agents import HumanAgent
from flock.journal import Journal
from flock.testing import ScriptedModel, tool_call

PAYER = """
import asyncio, sys
from flock import Flock, FlockAgent, FlockError
from flock.testing import ScriptedModel, tool_call

async def think(request):
    print("thinking", flush=True)
    await asyncio.to_thread(sys.stdin.readline) if sys.argv[2] == "line" else await asyncio.sleep(600)
    return tool_call("pay")

def pay() -> str:
    print("paid", flush=True)

flock = Flock(model=ScriptedModel(think), agents=[FlockAgent("a", output="note", tools=[pay])], journal=sys.argv[1])
try:
    flock.run(run_id="r", session="s")
except FlockError as error:
    print(type(error).__name__, error)
"""


def thinking(journal, until):
    command = [sys.executable, "-c", PAYER, journal, until]
    process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
    assert process.stdout.readline() == "thinking\n"
    return process


def payer(journal, paid, **options):
    def pay() -> str:
        paid.append(1)
        return "ok"

    model = ScriptedModel([tool_call("pay"), {"note": "done"}])
    return Flock(model=model, agents=[FlockAgent("a", output="note", tools=[pay])], journal=journal, **options)


def test_a_run_in_another_process_cannot_be_resumed_or_overtaken_but_can_be_cancelled(journal):
    flock = payer(journal, [])
    with thinking(journal, "for ever") as process:
        with pytest.raises(JournalError, match=f"still running, in process {process.pid}"):
            flock.resume("r")
        with pytest.raises(LimitError, match="waited for the session"):
            flock.run(session="s", limits=Limits(max_time=0.2))
        flock.cancel("r")
        assert process.stdout.read().startswith("RunCancelledError")
    flock.cancel("r")
    assert Journal(journal).summary("r").status == "cancelled"
    with pytest.raises(JournalError, match="was cancelled"):
        flock.resume("r")
    assert flock.run(session="s").note == "done"


@pytest.mark.parametrize("is_journaled", [True, False])
async def test_cancel_stops_the_agent_at_work_and_its_caller_hears_why(journal, is_journaled):
    started = asyncio.Event()

    @agent
    async def hang() -> None:
        started.set()
        await asyncio.sleep(600)

    flock = Flock(agents=[hang], journal=journal if is_journaled else None)
    running = asyncio.create_task(flock.run_async(run_id="r", owner="acme"))
    await started.wait()
    with pytest.raises(JournalError):
        await flock.cancel_async("r", owner="zenith")
    await flock.cancel_async("r")
    with pytest.raises(RunCancelledError) as stop:
        await running
    assert stop.value.run.status == "cancelled" and not running.cancelling()


def test_a_paused_run_can_be_cancelled_and_a_finished_one_cannot(journal):
    flock = Flock(agents=[HumanAgent("ask", output="answer")], journal=journal)
    flock.cancel(flock.run(run_id="r").run.id)
    flock.resume(flock.run(run_id="done").run.id, "yes")
    with pytest.raises(JournalError, match="has ended as finished"):
        flock.cancel("done")
    assert [run.status for run in Journal(journal).runs()] == ["finished", "cancelled"]


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_worker_holds_its_runs_in_its_own_name(journal):
    reading, writing = os.pipe()
    flock = Flock(
        agents=[Py("a", "wait", "", lambda i: {} if not i["wait"] else (os.write(writing, b"!"), signal.pause()))],
        journal=journal,
    )
    flock.run(input={"wait": False})
    if not (pid := os.fork()):
        try:
            flock.run(input={"wait": True}, run_id="r")
        finally:
            os._exit(0)
    os.read(reading, 1)
    try:
        with pytest.raises(JournalError, match=f"in process {pid}"):
            flock.resume("r")
    finally:
        os.kill(pid, signal.SIGKILL)
        os.waitpid(pid, 0)
    assert eventually(lambda: Journal(journal).summary("r").status == "failed")
    assert flock.run(input={"wait": False}).run.status == "finished"


async def test_concurrent_runs_have_each_step_on_disk_before_the_next(journal):
    class Second(FlockAgent):
        async def evaluate(self, inputs):
            assert reader.summary(self.context.run_id).steps == 1

    flock = Flock(agents=[Py("first", router=Second())], journal=journal)
    flock.run(Py("setup"))
    reader = Journal(journal)
    outcomes = await asyncio.gather(*(flock.run_async(run_id=str(n % 100)) for n in range(120)), return_exceptions=True)
    assert sorted(type(outcome).__name__ for outcome in outcomes) == ["ConflictError"] * 20 + ["Result"] * 100
    assert rows(journal, "SELECT count(*) FROM records WHERE kind = 'step'") == [(201,)]


def test_a_frozen_replica_that_comes_back_records_nothing_and_pays_nothing(postgres):
    paid = []
    with thinking(postgres, "line") as process:
        process.send_signal(signal.SIGSTOP)
        eventually(lambda: Journal(postgres).summary("r").status == "failed")
        assert payer(postgres, paid).resume("r").note == "done"
        before = everything(postgres)
        process.send_signal(signal.SIGCONT)
        said, _ = process.communicate("\n")
    assert "taken over" in said and "paid" not in said and paid == [1] and everything(postgres) == before


def test_replicas_that_start_together_migrate_once(postgres):
    flocks = [Flock(agents=[Py("a")], journal=postgres) for _ in range(6)]
    threads = [threading.Thread(target=flock.messages, args=["s"]) for flock in flocks]
    for step in (threading.Thread.start, threading.Thread.join):
        list(map(step, threads))
    assert [flock.run().run.status for flock in flocks] == ["finished"] * 6
    assert rows(postgres, "SELECT version FROM format") == [(3,)]


@pytest.mark.needs("postgres")
def test_a_run_waits_through_a_restart_of_the_database_and_no_error_holds_the_password():
    with PostgresServer() as server:
        url = server.new_database()

        def crash(inputs):
            server.kill()
            with pytest.raises(JournalError, match=r"127\.0\.0\.1") as failure:
                Journal(url)
            assert PASSWORD not in str(failure.value)
            threading.Timer(0.3, server.start).start()
            return {}

        flock = Flock(agents=[Py("first", router=Py("second", work=crash, router=Py("third")))], journal=url)
        flock.run(run_id="r")
        assert Journal(url).read("r").path == ["first", "second", "third"]
        for wrong in (url.replace(PASSWORD, "wrong-pw"), url.replace(PASSWORD, "wrong-pw@%zz/"), url + "?wrong-pw"):
            with pytest.raises((JournalError, WiringError)) as failure:
                Journal(wrong)
            assert "wrong-pw" not in str(failure.value) and failure.value.__cause__ is None


async def test_a_commit_that_has_to_wait_leaves_the_loop_to_other_tasks(tmp_path):
    @agent(output="done")
    async def work() -> bool:
        return True

    flock = Flock(agents=[work], journal=tmp_path / "j.db")
    await flock.run_async()
    (other := sqlite3.connect(tmp_path / "j.db")).execute("BEGIN IMMEDIATE")
    running = asyncio.create_task(flock.run_async())
    await asyncio.sleep(0.05)
    assert not running.done()
    other.close()  # Only this loop can lift the lock.
    assert (await running).done
