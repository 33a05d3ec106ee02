"""A run's log, from the rows that travel through Temporal. Workers and clients read only those that are new to them."""

from __future__ import annotations

from collections.abc import Sequence

from flock.engine.declare.definition import Definition
from flock.journal.format.classes import Classes
from flock.journal.format.codec import Decoder
from flock.journal.format.records import ModelRecord, usage_among
from flock.journal.format.rows import RunRow
from flock.journal.read.resumable import ResumableLog
from flock.journal.write.exchange import Row, blobs_among, records_among
from flock.messages import Usage
from flock.temporal.messages import RunSettings
from flock.temporal.store import size_of


class SentLog(ResumableLog):
    def __init__(self, row: RunRow, definition: Definition, classes: Classes) -> None:
        self.classes = classes
        self.blobs: dict[str, bytes] = {}
        self.size = 0
        super().__init__(row, Decoder(self.blobs.__getitem__, classes), definition)

    def take_in(self, rows: Sequence[Row]) -> None:
        """Read further rows. `position` is how many it has read in all."""
        self.blobs.update(blobs_among(rows))
        self.position += len(rows)
        self.size += size_of(list(rows))
        self.extend(records_among(rows))


def row_of(run_id: str, terms: RunSettings) -> RunRow:
    return RunRow(
        0, run_id, terms.flock, terms.start, owner=terms.owner or "", format=terms.format, definition=terms.definition
    )


def usage_in(rows: Sequence[Row]) -> Usage:
    calls = records_among(row for row in rows if row[0] == ModelRecord.kind)
    return usage_among(call for call in calls if not call.is_copied)
