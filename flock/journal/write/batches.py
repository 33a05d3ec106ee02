"""Which run a batch's row is: that of its content, and of which repeat of that content it is."""

from __future__ import annotations

import time
from collections.abc import AsyncGenerator, Mapping, Sequence, Sized
from contextlib import aclosing
from functools import partial
from typing import Any, TypeVar

from flock.common.names import storable
from flock.errors import Failure
from flock.journal.format.codec import Encoder, digest, dumps
from flock.journal.format.records import Fields, InputRecord
from flock.journal.format.rows import RunRow
from flock.journal.format.spelling import to_row
from flock.journal.storage import Database
from flock.journal.storage.batches import Repeats, close_key, open_batch
from flock.journal.storage.records import read_input, usage_of
from flock.journal.storage.runs import add_run, columns_of_runs, delete_runs, select_runs
from flock.journal.storage.values import StoredValues
from flock.journal.storage.writer import Write
from flock.journal.write.failures import cause_of
from flock.journal.write.sessions import require_among
from flock.messages import Usage
from flock.results import ENDED

T = TypeVar("T")

SIZES = "flock.batch_sizes"
"""The space of lasting values that has each batch's number of rows, where that is known."""


class BatchRows:
    """One pass through a named batch."""

    def __init__(self, database: Database, batch_id: str, owner: str, flocks: Sequence[str]) -> None:
        """Raises if the batch is not one of these flocks'."""
        self._database, self._batch_id, self._owner = database, batch_id, owner
        self._repeats = Repeats()
        self.usage = Usage()
        """What its earlier passes spent."""
        for (flock,) in set(columns_of_runs(database, "flock", batch=batch_id, owner=owner)):
            require_among(flocks, flock, f"The batch {batch_id!r}")
        delete_runs(database, [row.number for row in select_runs(database, batch=batch_id, owner=owner, unreadable=1)])
        for row in select_runs(database, batch=batch_id, owner=owner):
            self.usage += usage_of(database, row)
            if row.has_shared_count:  # Its id holds its position, which may since have changed.
                content = self._content(row.start, read_input(database, row).values)
                self._repeats.name(content, row.id, row.status not in ENDED)

    async def kept_open(self, outcomes: AsyncGenerator[T], rows: object) -> AsyncGenerator[T]:
        """The same outcomes. Until the last of them the batch is open, which keeps its rows from being pruned."""
        database, key = self._database, digest(["pass", self._owner, self._batch_id])
        await database.writer.write(Write(work=partial(open_batch, database, [key], self._batch_id)))
        close = partial(close_key, database, key)
        left = len(rows) if isinstance(rows, Sized) else -1
        async with aclosing(outcomes):
            async for outcome in outcomes:
                left -= 1
                if not left:  # A reader such as `zip` never asks for more.
                    await database.writer.write(Write(work=close))
                yield outcome
        if left:
            await database.writer.write(Write(work=close))

    async def expect(self, rows: int) -> None:
        await StoredValues(self._database).put(SIZES, self._batch_id, rows, owner=self._owner)

    def next_id(self, start: str, input: Mapping[str, Any]) -> str:
        content = self._content(start, Encoder(None).fields(input))
        repeat, named = self._repeats.count(content)
        return named or f"{self._batch_id}-{content}-{repeat}"

    async def refuse(self, flock: str, start: str, line: int, values: Any, error: Exception) -> None:
        """Note a row that could not be run, until the batch's next pass."""
        now, encoder = time.time(), Encoder(None)
        input = encoder.shown({str(name): v for name, v in values.items()}) if isinstance(values, Mapping) else {}
        run_id = f"{self._batch_id}-{digest([self._owner, line])[:8]}-line-{line}"
        row = RunRow(0, run_id, flock, start, to_row(InputRecord(values=input))[-1], "failed", now, now, self._owner)
        row = row._replace(batch=self._batch_id, line=line, unreadable=1)
        row = row._replace(error=storable(str(Failure.of(error))), cause=cause_of(error, start))
        await self._database.writer.write(Write(blobs=encoder.blobs, work=partial(add_run, self._database, row)))

    def _content(self, start: str, stored: Fields) -> str:
        return digest([self._owner, start, dumps(sorted(stored.items(), key=lambda pair: pair[0]))])
