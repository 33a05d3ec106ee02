"""Moves a team from one machine to several: all of a SQLite journal, into an empty PostgreSQL one."""

from __future__ import annotations

from flock.errors import JournalError
from flock.journal.rows import is_held, select_runs, still_running
from flock.journal.storage import Database
from flock.journal.storage.schema import TABLES

_PAGE = 500
_ORDERED_BY_ROWID = ("records", "cache")


def copy_journal(source: Database, target: Database) -> dict[str, int]:
    """Gives the number of rows of each table. The target gets all of them or none; the source stays as it is."""
    if source.path is None or target.path is not None:
        raise JournalError("A journal is copied from a SQLite file to a postgresql:// URL.")
    with source.transaction(), target.transaction("migration"):
        for row in select_runs(source, "status = 'running'"):
            if is_held(source, row):
                raise still_running(row)
        for table in TABLES:
            if _columns(source, table):
                target.query(f"LOCK TABLE {table} IN EXCLUSIVE MODE")
                if target.query(f"SELECT 1 FROM {table} LIMIT 1"):
                    raise JournalError(f"The journal {target.name} is not empty. Copy into a new database.")
        counts = {table: _copy_table(source, target, table) for table in TABLES if _columns(source, table)}
        target.query("UPDATE runs SET lease = NULL WHERE lease IS NOT NULL")
    return counts


def _columns(source: Database, table: str) -> list[str]:
    return [name for (name,) in source.query("SELECT name FROM pragma_table_info(?)", table)]


def _copy_table(source: Database, target: Database, table: str) -> int:
    columns = ["rowid"] * (table in _ORDERED_BY_ROWID) + _columns(source, table)
    key, listed, count = columns[0], ", ".join(columns), 0
    last: object = 0 if key in ("rowid", "number") else ""
    size = 20 if table == "blobs" else _PAGE  # Each may be megabytes.
    while rows := source.query(f"SELECT {listed} FROM {table} WHERE {key} > ? ORDER BY {key} LIMIT {size}", last):
        target.insert(f"{table}({listed})", rows)
        last, count = rows[-1][0], count + len(rows)
    if isinstance(last, int):  # Numbers go on from the highest ever used, which a run may still refer to.
        highest = max([last, *(n for (n,) in source.query("SELECT seq FROM sqlite_sequence WHERE name = ?", table))])
        target.query("SELECT setval(pg_get_serial_sequence(?, ?), ?, false)", f"flock.{table}", key, highest + 1)
    return count
