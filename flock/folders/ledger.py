"""What a flow remembers between runs besides the journal: which outputs are its own, and what they were made from."""

from __future__ import annotations

import sqlite3
from pathlib import Path
from typing import NamedTuple

_TABLES = """
PRAGMA journal_mode = WAL;
CREATE TABLE IF NOT EXISTS outputs (path TEXT PRIMARY KEY, file, digest, recipe, calls, contents) WITHOUT ROWID;
"""


class Origin(NamedTuple):
    """What an output is made from."""

    file: str
    digest: str
    recipe: str


class Entry(NamedTuple):
    file: str
    digest: str
    recipe: str
    calls: int
    contents: str
    """The digest of what was written, and during a write also that of what it replaces."""


class Ledger:
    def __init__(self, path: Path) -> None:
        self._database = sqlite3.connect(path, isolation_level=None, check_same_thread=False)
        self._database.executescript(_TABLES)
        self.outputs = {row[0]: Entry._make(row[1:]) for row in self._database.execute("SELECT * FROM outputs")}

    def record(self, path: str, entry: Entry) -> None:
        self._database.execute("INSERT OR REPLACE INTO outputs VALUES (?, ?, ?, ?, ?, ?)", (path, *entry))
        self.outputs[path] = entry

    def forget(self, path: str) -> None:
        self._database.execute("DELETE FROM outputs WHERE path = ?", (path,))
        del self.outputs[path]

    def close(self) -> None:
        self._database.close()
