"""A run's records as plain rows, for a runtime that keeps them elsewhere while the run is under way."""

from __future__ import annotations

import base64
import time
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any

from flock.journal.codec import Decoder, dumps
from flock.journal.history import History
from flock.journal.rows import ENDED, find_run, is_held, storable, update_run
from flock.journal.storage import Database
from flock.journal.storage.leases import Lease
from flock.journal.upkeep import blobs_in
from flock.results import Question

Row = Any
"""`[kind, address, copied, text]`: a record, the run's `input`, or a `blob` under its digest."""

_NOT_RECORDS = ("input", "turns", "conversation", "blob")


def blob_rows(blobs: Mapping[str, bytes]) -> list[Row]:
    return [["blob", digest, 0, base64.b64encode(data).decode()] for digest, data in blobs.items()]


def blobs_among(rows: Iterable[Row]) -> dict[str, bytes]:
    return {digest: base64.b64decode(text) for kind, digest, _, text in rows if kind == "blob"}


def records_among(rows: Iterable[Row]) -> list[Row]:
    return [row for row in rows if row[0] not in _NOT_RECORDS]


class Exchange:
    def __init__(self, database: Database, run_id: str, lease: Lease | None = None) -> None:
        self._database, self._run, self._lease = database, find_run(database, run_id), lease
        self.has_ended = self._run.status in (*ENDED, "cancelled")

    def rows(self) -> list[Row]:
        """All that the journal has of the run. Large values come before the rows that refer to them."""
        rows = [["input", "", 0, self._run.input], *map(list, self._records())]
        digests = sorted(blobs_in(self._database, (text for *_, text in rows)))
        return [*blob_rows({digest: self._database.blob(digest) for digest in digests}), *rows]

    def add(self, rows: Sequence[Row]) -> list[Row]:
        """Keep the records that are new, and give them."""
        database = self._database
        with database.transaction():
            if self._lease:
                database.leases.check([self._lease], database.for_update)
                if self._lease.lost:
                    raise self._lease.lost
            database.add_blobs(blobs_among(rows))
            new = {hash(row): row for row in map(tuple, records_among(rows)) if hash(row) not in self._known}
            database.insert("records(run, kind, address, copied, body)", [(self._run.number, *r) for r in new.values()])
        self._known.update(new)
        return list(new.values())

    def last_questions(self) -> Sequence[Question]:
        history = History(self._database, self._run.id)
        return history.questions(history.endings[-1]["pending"], Decoder(self._database.blob, None))

    def catch_up(self, rows: Sequence[Row], ending: dict[str, Any]) -> None:
        """Learn what happened while nobody here was following. Only a run's follower may end it."""
        database, status = self._database, ending["status"]
        with database.transaction():
            run = find_run(database, self._run.id, locking=True)
            if run.status in (*ENDED, "cancelled") or is_held(database, run):
                return
            # A run that failed elsewhere may since have been continued from this journal.
            if not self.add(rows) and (run.status == status or (status == "failed" and run.status != "running")):
                return
            if status in ("paused", "failed"):
                ending = ending | {"s": max(0.0, ending["s"] - sum(e["s"] for e in History(database, run.id).endings))}
                database.insert("records(run, kind, address, body)", [(run.number, "end", "", dumps(ending))])
            status, error = "running" if status in ENDED else status, storable(ending.get("error", "")) or None
            update_run(database, run.number, status=status, updated=time.time(), error=error, calls=None, lease=None)

    @cached_property
    def _known(self) -> set[int]:
        return set(map(hash, self._records()))

    def _records(self) -> list[Any]:
        query = "SELECT kind, address, copied, body FROM records WHERE run = ? ORDER BY rowid"
        return self._database.query(query, self._run.number)
