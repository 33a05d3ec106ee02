"""Databases, folder flows and Temporal's workflows as text, and back."""

import json
import re
import shutil
import socket
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

import psycopg

REPOSITORY = Path(__file__).parents[2]


def dump_sqlite(database):
    with closing(sqlite3.connect(database)) as connection:
        lines = list(connection.iterdump())
        for name in ("application_id", "user_version"):
            (value,) = connection.execute(f"PRAGMA {name}").fetchone()
            lines.append(f"PRAGMA {name} = {value};")
    # A search index's full-text table is a view of its other tables, whose rows are in the dump too.
    lines = [line for line in lines if not line.startswith('INSERT INTO "found_by" ')]
    return _portable("\n".join(lines) + "\n")


def dump_postgres(url):
    command = ["pg_dump", "--inserts", "--no-owner", "--no-privileges", "--no-comments", url]
    text = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    # Comments, psql's own commands and the settings belong to the version of PostgreSQL that wrote the dump.
    return _portable(re.sub(r"^(--.*|\\(un)?restrict .*|SET \w+ = .*;|)\n", "", text, flags=re.MULTILINE))


def _portable(text):
    """A failed run keeps a traceback, which names the program's file."""
    return text.replace(str(REPOSITORY), "/app")


def restore_sqlite(sql, path):
    path.parent.mkdir(exist_ok=True)
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(sql)
    with closing(sqlite3.connect(path)) as connection:
        connection.execute("PRAGMA journal_mode = WAL")
    return path


def restore_postgres(sql, url):
    with psycopg.connect(url) as connection:
        connection.execute(sql)
    return url


def dump_flow(root, target):
    shutil.copytree(root, target, ignore=shutil.ignore_patterns(".flock"))
    for database in ("journal", "outputs"):
        (target / f"{database}.sql").write_text(dump_sqlite(root / f".flock/{database}.db"))


def restore_flow(stored, root):
    shutil.copytree(stored, root, ignore=shutil.ignore_patterns("*.sql"))
    for database in ("journal", "outputs"):
        restore_sqlite((stored / f"{database}.sql").read_text(), root / f".flock/{database}.db")
    return root


async def dump_workflow(temporal, run_id):
    """The history and the progress of a run on Temporal, as JSON."""
    client = await temporal.connect()
    handle = client.get_workflow_handle(run_id)
    history = await handle.fetch_history()
    events = json.dumps(history.to_json_dict(), separators=(",", ":"))
    progress = json.dumps(await handle.query("progress"))
    return events.replace(f"@{socket.gethostname()}", "@worker") + "\n", progress + "\n"


async def restore_workflow(file, temporal, run_id):
    """A run's stored progress starts a workflow, as it does when a history is full."""
    progress = json.loads(file.read_text()) | {"status": "running"}
    client = await temporal.connect()
    await client.start_workflow("FlockRun", progress, id=run_id, task_queue="shop")
