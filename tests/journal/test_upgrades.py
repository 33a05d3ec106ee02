"""A journal of an older release is read as it is, and upgraded only by a write that takes nothing down."""

import sqlite3
from contextlib import contextmanager
from pathlib import Path

import psycopg
import pytest
from click.testing import CliRunner
from filelock import FileLock
from released.dumps import restore_postgres, restore_sqlite
from support.stores import everything, rows

from flock import Flock, StorageError, agent
from flock.cli import main
from flock.journal import Journal

RELEASED = Path(__file__).parents[1] / "released"


@agent
def double(n: int) -> int:
    return 2 * n


@pytest.fixture(params=["0.1", "0.2", "0.2 on postgres"])
def older(request, tmp_path):
    if request.param == "0.2 on postgres":
        return restore_postgres(
            (RELEASED / "v0_2/stored/journal.postgres.sql").read_text(), request.getfixturevalue("postgres")
        )
    dump = RELEASED / ("v0_1/stored/journal.sql" if request.param == "0.1" else "v0_2/stored/journal.sqlite.sql")
    return restore_sqlite(dump.read_text(), tmp_path / "journal.db")


def format_of(journal):
    return rows(journal, "PRAGMA user_version" if isinstance(journal, Path) else "SELECT version FROM format")[0][0]


def contents(journal):
    return [format_of(journal), *(rows(journal, f"SELECT * FROM {table}") for table in ("runs", "records", "turns"))]


@contextmanager
def older_process(journal):
    """What shows of a server of 0.1 or 0.2."""
    if isinstance(journal, Path):
        with FileLock(f"{journal}-owners/4242-0123456789ab.lock"):
            yield
    else:
        with psycopg.connect(journal, application_name="flock"):
            yield


def test_commands_that_read_leave_it_as_it_is(older, tmp_path):
    (app := tmp_path / "app.py").write_text(
        "from flock import *\nflock = Flock('shop', agents=[FlockAgent('a', output='y')])"
    )
    before, run_id = contents(older), Journal(older).runs(status="paused")[0].id
    with older_process(older):
        for *command, status in (
            ["runs", 0],
            ["show", run_id, 0],
            ["show", run_id, "--html", 0],
            ["savings", 0],
            ["check", str(app), 1],
        ):
            done = CliRunner().invoke(main, [*command, "--journal", str(older)])
            assert (done.exit_code, "cannot be used" in done.output) == (status, False), done.output
    assert contents(older) == before


def test_it_reads_the_same_before_and_after_its_upgrade(older):
    def all_of(journal):
        return [
            (run, journal.read(run.id), run.session and journal.messages(run.session, owner=run.owner))
            for run in journal.runs(limit=None)
        ]

    reader = Journal(older)
    before = all_of(reader)
    Journal(older).upgrade()
    assert format_of(older) == 3 and all_of(reader) == all_of(Journal(older)) == before


def test_an_upgrade_waits_for_older_processes_to_stop(older):
    flock, before = Flock(agents=[double], journal=older), contents(older)
    with older_process(older):
        for write in (lambda: flock.run(input={"n": 1}), Journal(older).clear_cache, Journal(older).upgrade):
            with pytest.raises(StorageError, match="running an older Flock"):
                write()
        assert contents(older) == before
    assert flock.run(input={"n": 2}).double == 4


def test_an_older_process_that_was_idle_cannot_start_a_run_afterwards(older):
    Journal(older).upgrade()
    before = everything(older)
    with pytest.raises((sqlite3.IntegrityError, psycopg.IntegrityError), match="a_newer_flock_has_upgraded"):
        rows(older, f"UPDATE {'' if isinstance(older, Path) else 'flock.'}runs SET lease = '4242-0123456789ab'")
    assert everything(older) == before


@pytest.mark.parametrize("older", ["0.1", "0.2"], indirect=True)
def test_a_file_is_copied_before_its_upgrade(older):
    older.chmod(0o600)
    before = contents(older)
    Flock(agents=[double], journal=older).run(input={"n": 1})
    copy = older.with_name(f"journal.db.format-{before[0]}")
    assert (contents(copy), copy.stat().st_mode & 0o777) == (before, 0o600)
