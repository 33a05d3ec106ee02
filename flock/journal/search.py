"""Finds the runs that mention a text. SQL that every store has narrows them down, and Python decides."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from flock.journal.codec import dumps
from flock.journal.rows import parse
from flock.journal.storage import Database

_BOOKKEEPING = frozenset({"digest", "key", "call", "cache", "usage", "at", "s", "in", "code", "retry"})
_HELD = re.compile(rb'"blob":"(\w+)"')
_BLOBS_AT_ONCE, _ROWS_AT_ONCE = 200, 5000
_NAMES = " || ' ' || ".join(f"coalesce({name}, '')" for name in ("id", "flock", "batch", "session", "error"))


def runs_that_mention(database: Database, text: str) -> frozenset[int]:
    """Their numbers. The case of ASCII letters does not count."""
    spelled, wanted = dumps(text)[1:-1].lower(), text.lower()
    blobs = _blobs_with(database, text.encode(errors="replace").lower(), spelled.encode())
    named = f"SELECT number FROM runs WHERE lower({_NAMES}) LIKE lower(?) ESCAPE '!'"
    found = {number for (number,) in database.query(named, _pattern(text))}
    for table, order, run, column in (("runs", "number", "number", "input"), ("records", "rowid", "run", "body")):
        likely = f"lower({column}) LIKE ? ESCAPE '!'" + f""" OR {column} LIKE '%"blob":%'""" * bool(blobs)
        select = f"SELECT {order}, {run}, {column} FROM {table} WHERE ({likely})"
        for _, number, stored in _pages(database, select, order, 0, _ROWS_AT_ONCE, _pattern(spelled)):
            if number not in found:
                body, skipped = parse(database, stored), _BOOKKEEPING if table == "records" else ()
                if _holds([value for name, value in body.items() if name not in skipped], wanted, blobs):
                    found.add(number)
    return frozenset(found)


def _blobs_with(database: Database, *spellings: bytes) -> set[str]:
    """A large value is stored as a blob, which other blobs may hold."""
    holders, found = defaultdict[str, list[str]](list), []
    for digest, data in _pages(database, "SELECT digest, data FROM blobs WHERE true", "digest", "", _BLOBS_AT_ONCE):
        lowered = bytes(data).lower()
        if any(spelling in lowered for spelling in spellings):
            found.append(digest)
        for held in _HELD.findall(data):
            holders[held.decode()].append(digest)
    for digest in found:
        found += holders.pop(digest, ())
    return set(found)


def _holds(waiting: list[Any], wanted: str, blobs: set[str]) -> bool:
    for value in waiting:
        if isinstance(value, dict):
            if isinstance(digest := value.get("blob"), str) and digest in blobs:
                return True
            waiting += (inner for name, inner in value.items() if name not in ("$", "blob"))
        elif isinstance(value, list):
            waiting += value
        elif value is not None and wanted in str(value).lower():
            return True
    return False


def _pages(database: Database, select: str, order: str, after: Any, size: int, *values: Any) -> Iterator[Any]:
    while rows := database.query(f"{select} AND {order} > ? ORDER BY {order} LIMIT {size}", *values, after):
        yield from rows
        if len(rows) < size:
            return
        after = rows[-1][0]


def _pattern(text: str) -> str:
    return f"%{re.sub('[!%_]', lambda found: f'!{found[0]}', text)}%"
