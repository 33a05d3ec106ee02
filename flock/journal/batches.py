"""Which run a batch's row is: that of its content, and of which repeat of that content it is."""

from __future__ import annotations

import sqlite3
import time
import weakref
from collections.abc import Mapping
from typing import Any

from flock.journal.codec import Encoder, digest, dumps
from flock.journal.rows import ENDED, RunRow, add_run, parse, select_runs, storable, usage_of
from flock.journal.state import StoredValues
from flock.journal.storage import Database
from flock.journal.storage.writer import Write
from flock.messages import Usage

_PAGE = 1000
SIZES = "flock.batch_sizes"
"""The space of lasting values that has each batch's number of rows, where that is known."""


class BatchRows:
    """One pass through a named batch."""

    def __init__(self, database: Database, batch_id: str, owner: str) -> None:
        self._database, self._batch_id, self._owner = database, batch_id, owner
        # A temporary database, which spills to disk, so that memory stays flat.
        self._seen = sqlite3.connect("", isolation_level=None, check_same_thread=False)
        self._seen.executescript(
            """CREATE TABLE seen(content TEXT PRIMARY KEY, repeats INTEGER) WITHOUT ROWID;
            CREATE TABLE older(content TEXT, is_open INTEGER, id TEXT); CREATE INDEX by_content ON older(content);
            BEGIN"""
        )
        weakref.finalize(self, self._seen.close)
        self.usage, last = Usage(), 0
        """What its earlier passes spent."""
        database.query("DELETE FROM runs WHERE batch = ? AND owner = ? AND status = 'unreadable'", batch_id, owner)
        page = f"batch = ? AND owner = ? AND number > ? ORDER BY number LIMIT {_PAGE}"
        while rows := select_runs(database, page, batch_id, owner, last):
            self.usage, last = self.usage + usage_of(database, rows), rows[-1].number
            for row in rows:
                if row.format == 1:  # Its id holds its position, which may since have changed.
                    content = self._content(row.start, parse(database, row.input))
                    self._seen.execute("INSERT INTO older VALUES (?, ?, ?)", (content, row.status not in ENDED, row.id))

    async def expect(self, rows: int) -> None:
        await StoredValues(self._database).put(SIZES, self._batch_id, rows, owner=self._owner)

    def next_id(self, start: str, input: Mapping[str, Any]) -> str:
        content = self._content(start, Encoder(None).fields(input))
        count = "INSERT INTO seen VALUES (?, 0) ON CONFLICT DO UPDATE SET repeats = repeats + 1 RETURNING repeats"
        ((repeat,),) = self._seen.execute(count, [content]).fetchall()
        older = "SELECT id FROM older WHERE content = ? ORDER BY is_open, rowid LIMIT 1 OFFSET ?"
        found = self._seen.execute(older, (content, repeat)).fetchone()
        return found[0] if found else f"{self._batch_id}-{content}-{repeat}"

    async def refuse(self, flock: str, start: str, line: int, values: Any, error: Exception) -> None:
        """Note a row that could not be run, until the batch's next pass."""
        now, encoder = time.time(), Encoder(None)
        input = encoder.shown({str(name): v for name, v in values.items()}) if isinstance(values, Mapping) else {}
        run_id = f"{self._batch_id}-{digest([self._owner, line])[:8]}-line-{line}"
        row = RunRow(0, run_id, flock, start, dumps(input), "unreadable", now, now, self._owner, batch=self._batch_id)
        row = row._replace(line=line, error=storable(f"{type(error).__name__}: {error}"))
        await self._database.writer.write(Write(blobs=encoder.blobs, work=lambda: add_run(self._database, row)))

    def _content(self, start: str, stored: Mapping[str, Any]) -> str:
        return digest([self._owner, start, dumps(sorted(stored.items(), key=lambda pair: pair[0]))])
