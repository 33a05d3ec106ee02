"""Statements that work on many runs at once."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator

from flock.journal.storage import Database

_BLOB = re.compile(rb'"blob":"([0-9a-f]{40})"')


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
            inner = {digest.decode() for digest in _BLOB.findall(bytes(data))} - found
            found |= inner
            waiting += inner
    return found


def drop_unused_blobs(database: Database) -> None:
    with database.transaction():
        database.lock_blobs()
        used = blobs_in(database, _texts_with_blobs(database))
        for (digest,) in database.query("SELECT digest FROM blobs"):
            if digest not in used:
                database.query("DELETE FROM blobs WHERE digest = ?", digest)


def reclaim_space(database: Database) -> None:
    drop_unused_blobs(database)
    database.shrink()


def _texts_with_blobs(database: Database) -> Iterator[str]:
    holders = [("runs", "input", "number"), ("turns", "body", "number"), ("cache", "value", "rowid")]
    for table, column, key in [*holders, ("records", "body", "rowid")]:
        page = f"SELECT {key}, {column} FROM {table} WHERE {key} > ? AND {column} LIKE ? ORDER BY {key} LIMIT 500"
        last = -1
        while rows := database.query(page, last, '%"blob":%'):
            yield from (text for _, text in rows)
            last = rows[-1][0]


def count_blobs(database: Database) -> int:
    return int(database.query("SELECT count(*) FROM blobs")[0][0])
