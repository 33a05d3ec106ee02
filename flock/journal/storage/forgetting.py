"""Deleting what belongs to a session or an owner from every table."""

from __future__ import annotations

from flock.journal.storage.blobs import drop_unused_blobs
from flock.journal.storage.database import Database
from flock.journal.storage.runs import delete_runs, find_run, require_idle, select_runs


def delete_idle_runs(database: Database, run_ids: list[str]) -> None:
    """All of them, or none if one is running."""
    with database.transaction():
        rows = [find_run(database, run_id, locking=True) for run_id in run_ids]
        for row in rows:
            require_idle(database, row)
        delete_runs(database, [row.number for row in rows])


def forget(database: Database, owner: str, session: str | None = None) -> bool:
    """Delete one of an owner's sessions, or all that is theirs. Says whether there was anything."""
    where, values = (
        ("owner = ? AND owner <> ''", [owner]) if session is None else ("owner = ? AND session = ?", [owner, session])
    )
    with database.transaction():
        runs = [row.id for row in select_runs(database, owner=owner, session=session)]
        delete_idle_runs(database, runs[::-1])
        found = bool(runs)
        for table in ("turns", "cache", "state") if session is None else ("turns", "cache"):
            found |= bool(database.query(f"DELETE FROM {table} WHERE {where} RETURNING 1", *values))
        if session is not None:  # An entry from before there were owners does not say whose text it holds.
            database.query("DELETE FROM cache WHERE owner IS NULL")
    return found


def clear_cache(database: Database) -> None:
    database.query("DELETE FROM cache")


def reclaim_space(database: Database) -> None:
    drop_unused_blobs(database)
    database.shrink()
