"""A run's records as plain rows, for a runtime that keeps them elsewhere while the run is under way."""

from __future__ import annotations

import base64
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

from flock.common.names import storable
from flock.journal.format.records import (
    ConversationRecord,
    EndRecord,
    FailureRecord,
    InputRecord,
    Record,
    SessionRecord,
)
from flock.journal.format.rows import RunRow
from flock.journal.format.spelling import from_row, to_row
from flock.journal.read.log import RunLog
from flock.journal.storage import Database
from flock.journal.storage.blobs import blobs_in
from flock.journal.storage.leases import Lease
from flock.journal.storage.records import add_rows, read_rows
from flock.journal.storage.runs import find_run, is_held, update_run
from flock.results import ENDED, FAILED

Row = Any
"""`[kind, address, copied, text]`: a record, or a `blob` under its digest."""


def blob_rows(blobs: Mapping[str, bytes]) -> list[Row]:
    return [["blob", digest, 0, base64.b64encode(data).decode()] for digest, data in blobs.items()]


def blobs_among(rows: Iterable[Row]) -> dict[str, bytes]:
    return {digest: base64.b64decode(text) for kind, digest, _, text in rows if kind == "blob"}


def records_among(rows: Iterable[Row]) -> list[Record]:
    return [from_row(*row) for row in rows if row[0] != "blob"]


class Exchange:
    def __init__(self, database: Database, run_id: str, lease: Lease | None = None) -> None:
        self._database = database
        self._run_id = run_id
        self._lease = lease

    def rows(self) -> list[Row]:
        """All that the journal has of the run. Large values come before the rows that refer to them."""
        rows = [(InputRecord.kind, "", 0, self._run.input), *read_rows(self._database, self._run.number)[0]]
        return [*blob_rows(blobs_in(self._database, (text for *_, text in rows))), *map(list, rows)]

    def add(self, rows: Sequence[Row]) -> list[Row]:
        """Keep the records that are new, and give them. A step's rows must come together, from its first on."""
        database = self._database
        unknown = (pair for pair in _with_keys(row for row in rows if row[0] != "blob") if pair[0] not in self._known)
        new = {key: row for key, row in unknown if not isinstance(from_row(*row), InputRecord | ConversationRecord)}
        with database.transaction():
            if self._lease:
                database.leases.check([self._lease], database.for_update)
                if self._lease.lost:
                    raise self._lease.lost
            database.add_blobs(blobs_among(rows))
            add_rows(database, self._run.number, new.values())
        self._known.update(new)
        return list(new.values())

    def catch_up(self, rows: Sequence[Row], ending: EndRecord) -> None:
        """Learn what happened while nobody here was following. Only a run's follower may end it."""
        database = self._database
        status = ending.status
        with database.transaction():
            run = find_run(database, self._run.id, locking=True)
            if run.status in (*ENDED, "cancelled") or is_held(database, run):
                return
            # A run that failed elsewhere may since have been continued from this journal.
            if not self.add(rows) and (
                run.status == status or (status in FAILED and (run.status != "running" or run.error))
            ):
                return
            if status in ("paused", *FAILED):
                records = RunLog.read(database, run.id).records
                ending.seconds = max(0.0, ending.seconds - sum(r.seconds for r in records if isinstance(r, EndRecord)))
                add_rows(database, run.number, [to_row(ending)])
            error = ending.failure and storable(str(ending.failure))
            status = "running" if status in ENDED else status
            update_run(database, run.number, status=status, updated=time.time(), error=error, calls=None, lease=None)

    @cached_property
    def _run(self) -> RunRow:
        return find_run(self._database, self._run_id)

    @cached_property
    def _known(self) -> set[int]:
        return {key for key, _ in _with_keys(read_rows(self._database, self._run.number)[0])}


def _with_keys(rows: Iterable[Row]) -> Iterator[tuple[int, Row]]:
    """Equal rows are one record, except where each counts on a resume: uses of a session's value, and failures."""
    repeats = Counter[Row]()
    for row in map(tuple, rows):
        repeats[row] += row[0] in (SessionRecord.kind, FailureRecord.kind)
        yield hash((row, repeats[row])), row
