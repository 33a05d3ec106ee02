"""The copy that an upgrade leaves beside a SQLite journal. It loses whatever is deleted from the journal."""

from __future__ import annotations

import sqlite3
from contextlib import closing
from pathlib import Path

from flock.common.sqlite import BUSY_SECONDS

COPIES = "flock.older_copies"
"""The space of `state` that names a journal's own copy, since another file of that name may be all that is left of
an earlier journal."""

_KEYS = {
    "runs": "number",
    "turns": "number",
    "blobs": "digest",
    "cache": "key, occurrence, value",
    "state": "space, key, owner",
}


def trim_copy(journal: Path, copy: Path) -> None:
    """The release that wrote it can still open it afterwards."""
    with closing(sqlite3.connect(copy, BUSY_SECONDS, isolation_level=None)) as connection:
        connection.execute("ATTACH ? AS journal", [str(journal)])
        tables = {name for (name,) in connection.execute("SELECT name FROM main.sqlite_master")}
        connection.execute("BEGIN")
        for table in tables & _KEYS.keys():
            same = " AND ".join(f"kept.{column} = old.{column}" for column in _KEYS[table].split(", "))
            kept = f"SELECT 1 FROM journal.{table} AS kept WHERE {same}"
            connection.execute(f"DELETE FROM main.{table} AS old WHERE NOT EXISTS ({kept})")
        connection.execute("DELETE FROM main.records WHERE run NOT IN (SELECT number FROM main.runs)")
        connection.execute("COMMIT")
        connection.execute("VACUUM main")
        connection.execute("PRAGMA main.wal_checkpoint(TRUNCATE)")
