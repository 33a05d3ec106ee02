"""Statements that work on many runs at once."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from typing import Any, Literal

from flock.journal.database import Database
from flock.messages import Usage

_BLOB = re.compile(rb'"blob":"([0-9a-f]{40})"')


def usage(database: Database, column: Literal["number", "batch"], value: Any) -> Usage:
    """What the runs with that number, or of that batch, have spent."""
    sums = ", ".join(f"total(json_extract(body, '$.usage[{index}]'))" for index in range(5))
    ((calls, read, written, cost, cached, unpriced),) = database.query(
        f"SELECT {sums}, total(json_extract(body, '$.usage[3]') IS NULL) FROM records "
        f"WHERE kind = 'model' AND NOT copied AND run IN (SELECT number FROM runs WHERE {column} = ?)",
        value,
    )
    return Usage(int(calls), int(read), int(written), None if unpriced else cost, int(cached))


def delete_runs(database: Database, numbers: Iterable[int]) -> None:
    with database.transaction():
        for number in numbers:
            database.query("DELETE FROM records WHERE run = ?", number)
            database.query("DELETE FROM runs WHERE number = ?", number)


def blobs_in(database: Database, texts: Iterable[str]) -> set[str]:
    """The large values that these records refer to, directly or through one another."""
    found = {digest.decode() for text in texts for digest in _BLOB.findall(text.encode())}
    waiting = list(found)
    while waiting:
        for (data,) in database.query("SELECT data FROM blobs WHERE digest = ?", waiting.pop()):
            inner = {digest.decode() for digest in _BLOB.findall(data)} - found
            found |= inner
            waiting += inner
    return found


def drop_unused_blobs(database: Database) -> None:
    with database.transaction():
        used = blobs_in(database, _texts_with_blobs(database))
        for (digest,) in database.query("SELECT digest FROM blobs"):
            if digest not in used:
                database.query("DELETE FROM blobs WHERE digest = ?", digest)


def reclaim_space(database: Database) -> None:
    drop_unused_blobs(database)
    database.query("VACUUM")
    database.query("PRAGMA wal_checkpoint(TRUNCATE)")


def _texts_with_blobs(database: Database) -> Iterator[str]:
    for table, column in (("runs", "input"), ("records", "body"), ("cache", "value")):
        page = f"SELECT rowid, {column} FROM {table} WHERE rowid > ? AND instr({column}, ?) ORDER BY rowid LIMIT 500"
        last = -1
        while rows := database.query(page, last, '"blob":'):
            yield from (text for _, text in rows)
            last = rows[-1][0]


def count_blobs(database: Database) -> int:
    return int(database.query("SELECT count(*) FROM blobs")[0][0])
