"""A new run that takes over the first steps of another."""

from __future__ import annotations

import time
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from flock.errors import JournalError, nearest
from flock.journal.format.codec import Encoder
from flock.journal.format.encoding import read_hand_off, write_delta, write_hand_off
from flock.journal.format.records import InputRecord, MessagesRecord, Record, ReturnsRecord, StepRecord
from flock.journal.format.rows import RunRow
from flock.journal.format.spelling import to_row
from flock.journal.read.log import RunLog
from flock.journal.read.resumable import ResumableLog
from flock.journal.storage.records import add_rows
from flock.journal.storage.runs import add_run
from flock.journal.write.runs import RunStore
from flock.results import ENDED


def add_fork(store: RunStore, log: ResumableLog, fork_id: str, step: int | str, values: Mapping[str, Any]) -> None:
    """Copy the steps before `step` into a new run, with `values` set. It is then ready to be reopened."""
    database, about = store.database, store.about(log.definition)
    encoder = Encoder(about.classes)
    index = _index_of(log, step)
    first, *others = log.records
    assert isinstance(first, InputRecord)
    kept: list[Record] = [
        replace(record, is_copied=True)
        for record in others
        if isinstance(record, MessagesRecord | ReturnsRecord) or (record.address and record.address.top.number < index)
    ]
    copy = ResumableLog(log.row, log.decoder, log.definition)
    copy.extend([first, *kept])
    copy.require_fit()
    if index == 0:
        first = InputRecord(values={**first.values, **encoder.fields(values)})
    else:
        _set_after(copy.top[-1].record, values, log, encoder)
    old, now = log.row, time.time()
    row = RunRow(
        0, fork_id, old.flock, old.start, to_row(first)[-1], "running", now, now, old.owner, forked_from=old.id
    )
    with database.transaction():
        database.add_blobs(encoder.blobs)
        number = add_run(
            database,
            row._replace(session=old.session, last_turn=old.last_turn, definition=about.digest, has_deps=old.has_deps),
        )
        assert number
        add_rows(database, number, map(to_row, kept))


def _set_after(step: StepRecord, values: Mapping[str, Any], log: RunLog, encoder: Encoder) -> None:
    step.delta = [*step.delta, *write_delta((("set", *pair) for pair in values.items()), encoder)]
    step.forked_in = [*step.forked_in, *values]
    if (hand_off := read_hand_off(step, log.decoder)).add_values:  # What it lends would hide them.
        hand_off.add_values = {name: value for name, value in hand_off.add_values.items() if name not in values}
        step.hand_off = write_hand_off(hand_off, encoder)


def _index_of(log: RunLog, step: int | str) -> int:
    """A run that has not ended can also be forked at the step that it was about to take."""
    path = [taken.agent for taken in log.top]
    if log.row.status not in ENDED and log.upcoming:
        path.append(log.upcoming)
    if isinstance(step, str):
        if path.count(step) != 1:
            at = [index for index, agent in enumerate(path) if agent == step]
            hint = f"Give one of the step numbers {at[:20]}." if at else nearest(step, dict.fromkeys(path))
            raise JournalError(f"{step!r} ran {len(at)} times in run {log.row.id}. {hint}")
        return path.index(step)
    if not -len(path) <= step < len(path):
        raise JournalError(f"Run {log.row.id} has steps 0 to {len(path) - 1}, not {step}.")
    return step % len(path)
