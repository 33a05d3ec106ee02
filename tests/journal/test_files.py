import sqlite3
import subprocess
import sys
import textwrap
from datetime import timedelta
from pathlib import Path

import pytest
from support.agents import Py, constant
from support.ledger import build
from support.servers import KEY, OpenAIServer, http_error

from flock import Flock, FlockAgent, FlockError, JournalError, ModelError
from flock.agents import HumanAgent
from flock.journal import Journal
from flock.testing import ScriptedModel


@pytest.fixture
def journal(tmp_path):
    return tmp_path / "journal.db"


def python(source, *arguments):
    command = [sys.executable, "-c", textwrap.dedent(source), *map(str, arguments)]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def foreign(path):
    with sqlite3.connect(path) as database:
        database.execute("CREATE TABLE customers(name)")
    database.close()


def written(path, sql=""):
    python("import sys, flock; flock.Flock(journal=sys.argv[1]).run(flock.FlockAgent('a'))", path).communicate()
    database = sqlite3.connect(path)
    database.executescript(sql)
    database.close()


def damaged(path):
    written(path)
    data = path.read_bytes()
    path.write_bytes(data[:4096] + b"\xff" * (len(data) - 4096))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda path: path.write_text("name,age\n" * 50), "not a Flock journal"),
        (foreign, "another program's"),
        (lambda path: written(path, "PRAGMA user_version = 99"), "newer Flock"),
        (damaged, "damaged"),
    ],
)
def test_a_file_that_is_not_ours_is_refused_and_left_as_it_was(journal, make, message):
    make(journal)
    before = journal.read_bytes()
    with pytest.raises(JournalError, match=message):
        Flock(journal=journal).run(constant("a"))
    assert journal.read_bytes() == before


def test_a_full_disk_is_a_clear_error_and_the_run_resumes_later(journal):
    process = python(
        """
        import os, resource, signal, sys
        from flock import Flock, JournalError, agent
        from flock.routers import ConditionalRouter

        again = ConditionalRouter(condition_context_key="n", expected_number=20, failure_agent="grow")

        @agent(output="n, noise", router=again)
        def grow(n: int) -> dict:
            return {"n": n + 1, "noise": os.urandom(50_000)}

        flock = Flock(agents=[grow], journal=sys.argv[1])
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (500_000, -1))
        try:
            flock.run("grow", {"n": 0}, run_id="r")
        except JournalError as error:
            print("disk may be full" in str(error), 0 < len(error.run.steps) < 20)
        resource.setrlimit(resource.RLIMIT_FSIZE, (-1, -1))
        print(len(flock.resume("r").run.steps))
        """,
        journal,
    )
    assert process.communicate(timeout=60)[0] == "True True\n20\n"


def test_processes_share_a_file(journal):
    source = """
        import sys, flock
        runs = flock.Flock(agents=[flock.FlockAgent("a")], journal=sys.argv[1])
        for _ in range(30):
            runs.run()
    """
    processes = [python(source, journal) for _ in range(4)]
    assert [(process.communicate(timeout=120), process.returncode)[1] for process in processes] == [0] * 4
    assert len(Journal(journal).runs(status="finished", limit=None)) == 120


def test_a_run_has_one_owner_until_that_process_dies(journal):
    owner = python(
        """
        import sys, flock
        @flock.agent(name="a", output="n")
        def wait() -> int:
            print("working", flush=True)
            return sys.stdin.read()
        flock.Flock(journal=sys.argv[1]).run(wait, run_id="r")
        """,
        journal,
    )
    owner.stdout.readline()
    flock = Flock(agents=[constant("a", n=1)], journal=journal)
    for attempt in (flock.resume, Journal(journal).delete):
        with pytest.raises(JournalError, match=f"still running, in process {owner.pid}"):
            attempt("r")
    owner.kill()
    owner.communicate()
    assert Journal(journal).summary("r").status == "failed"
    assert flock.resume("r").n == 1


def test_ids_are_unique_and_unknown_ones_are_named(journal):
    flock = Flock(agents=[constant("a")], journal=journal)
    flock.run(run_id="r")
    with pytest.raises(JournalError, match="already has a run 'r'"):
        flock.run(run_id="r")
    with pytest.raises(JournalError, match="no run 'x'"):
        flock.resume("x")


def test_no_key_is_written(journal):
    with OpenAIServer([{"n": "1"}, http_error(401, f"Bad key {KEY}")]) as server:
        flock = Flock(
            model=server.model(), agents=[FlockAgent("a", input="x", output="n")], journal=journal, cache=True, deps=KEY
        )
        flock.run(input={"x": 1})
        with pytest.raises(ModelError):
            flock.run(input={"x": 2})
    assert "Bad key" in Journal(journal).runs()[0].error
    assert not any(KEY.encode() in path.read_bytes() for path in journal.parent.rglob("*") if path.is_file())


def test_pruning_keeps_unfinished_runs_and_the_cache_and_frees_space(journal):
    model = ScriptedModel([{"text": "y" * 5000}])
    agents = [FlockAgent("ask", output="text"), Py("big", "doc"), HumanAgent("human", output="ok: bool")]
    flock = Flock(model=model, agents=agents, journal=journal, cache=True)
    flock.run("big", {"doc": "x" * 1_000_000})
    flock.run("ask")
    flock.run("human", run_id="waiting")
    runs = Journal(journal)
    assert (runs.prune(older_than=timedelta(days=1)), runs.prune(keep=3), runs.prune()) == (0, 0, 2)
    assert [run.id for run in runs.runs()] == ["waiting"] and journal.stat().st_size < 200_000
    assert flock.run("ask").text == "y" * 5000
    runs.delete("waiting")
    with pytest.raises(FlockError, match="no run"):
        flock.resume("waiting")


def test_a_journal_of_the_first_format_still_opens(journal):
    database = sqlite3.connect(journal)
    database.executescript(Path(__file__).with_name("format_1.sql").read_text())
    database.close()
    flock = build(journal, lambda kind, key: None)
    assert (
        flock.resume("ended").run.state == flock.resume("stopped").run.state == flock.run(input={"round": 0}).run.state
    )
