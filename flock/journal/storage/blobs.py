"""The table `blobs`, and the texts that refer to them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

from flock.journal.format.codec import HOLDS_BLOB, blobs_named_in
from flock.journal.storage.database import Database
from flock.journal.storage.records import like

_BLOBS_AT_ONCE, _ROWS_AT_ONCE = 200, 2000
_TEXTS = {
    "runs": ("number", "number", "input"),
    "records": ("rowid", "run", "body"),
    "turns": ("number", "run", "body"),
    "cache": ("rowid", "NULL", "value"),
}
"""For each table that holds stored values: its order, its run, and the column that has them."""


def blobs_in(database: Database, texts: Iterable[str]) -> dict[str, bytes]:
    """The large values that these texts refer to, directly or through one another."""
    return dict(sorted(_reachable(database, texts)))


def _reachable(database: Database, texts: Iterable[str]) -> Iterator[tuple[str, bytes]]:
    found = {digest for text in texts for digest in blobs_named_in(text)}
    waiting = list(found)
    for digest in waiting:
        for (data,) in database.query("SELECT data FROM blobs WHERE digest = ?", digest):
            yield digest, bytes(data)
            waiting += (inner := blobs_named_in(bytes(data)) - found)
            found |= inner


def drop_unused_blobs(database: Database) -> None:
    with database.transaction():
        database.lock_blobs()
        texts = (text for table in _TEXTS for _, text in texts_containing(database, table, HOLDS_BLOB))
        used = {digest for digest, _ in _reachable(database, texts)}
        for (digest,) in database.query("SELECT digest FROM blobs"):
            if digest not in used:
                database.query("DELETE FROM blobs WHERE digest = ?", digest)


def count_blobs(database: Database) -> int:
    return int(database.query("SELECT count(*) FROM blobs")[0][0])


def all_blobs(database: Database) -> Iterator[tuple[str, bytes]]:
    return pages(database, "SELECT digest, data FROM blobs WHERE true", "digest", "", _BLOBS_AT_ONCE)


def texts_containing(database: Database, table: str, *parts: str) -> Iterator[tuple[int, str]]:
    """A table's stored values that have any of these lower-case parts, each after the number of its run."""
    order, run, column = _TEXTS[table]
    likely = " OR ".join([f"lower({column}) LIKE ? ESCAPE '!'"] * len(parts))
    select = f"SELECT {order}, {run}, {column} FROM {table} WHERE ({likely})"
    return (row[1:] for row in pages(database, select, order, 0, _ROWS_AT_ONCE, *map(like, parts)))


def runs_named(database: Database, text: str) -> set[int]:
    """The numbers of the runs whose id, flock, batch, session or error contains the text."""
    names = " || ' ' || ".join(f"coalesce({name}, '')" for name in ("id", "flock", "batch", "session", "error"))
    named = f"SELECT number FROM runs WHERE lower({names}) LIKE lower(?) ESCAPE '!'"
    return {number for (number,) in database.query(named, like(text))}


def pages(database: Database, select: str, order: str, after: Any, size: int, *values: Any) -> Iterator[Any]:
    """The rows of a SELECT that has a WHERE, and `order` as its first column, a few at a time."""
    while rows := database.query(f"{select} AND {order} > ? ORDER BY {order} LIMIT {size}", *values, after):
        yield from rows
        after = rows[-1][0]
