"""A new run that takes over the first steps of another."""

from __future__ import annotations

import re
import time
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from flock.address import Address
from flock.errors import JournalError, nearest
from flock.journal.format.codec import Encoder
from flock.journal.format.encoding import read_hand_off, write_delta, write_hand_off
from flock.journal.format.records import (
    AnswerRecord,
    CallRecord,
    DefaultsRecord,
    EffectRecord,
    ForkRecord,
    InputRecord,
    MessagesRecord,
    ModelRecord,
    OptionsRecord,
    QuestionRecord,
    Record,
    StepRecord,
    ToolRecord,
)
from flock.journal.format.rows import RunRow
from flock.journal.format.spelling import to_row
from flock.journal.read.log import RunLog
from flock.journal.read.resumable import ResumableLog
from flock.journal.storage.records import add_rows
from flock.journal.storage.runs import add_run
from flock.journal.write.runs import RunStore
from flock.results import ENDED

_BEGINNINGS = CallRecord | DefaultsRecord | ForkRecord


def add_fork(store: RunStore, log: ResumableLog, fork_id: str, step: int | str, values: Mapping[str, Any]) -> None:
    """Copy the steps before `step` into a new run, with `values` set. It is then ready to be reopened."""
    database = store.database
    about = store.about(log.definition)
    encoder = Encoder(about.classes)
    point = _address_of(log, step)
    index = point.top.number
    first, *others = log.records
    assert isinstance(first, InputRecord)
    kept: list[Record] = [
        replace(record, is_copied=True)
        for record in others
        if isinstance(record, MessagesRecord | OptionsRecord) or (record.address and record.address.top.number < index)
    ]
    copy = ResumableLog(log.row, log.decoder, log.definition)
    copy.extend([first, *kept])
    copy.require_fit()
    if not point.is_top:
        kept += (replace(record, is_copied=True) for record in _inside_before(log, point))
    if not (inner := _step_at(log, point)).is_top:
        kept.append(ForkRecord(address=inner, values=encoder.fields(values)))
    elif index == 0:
        first = InputRecord(values={**first.values, **encoder.fields(values)})
    else:
        _set_after(copy.top[-1].record, values, log, encoder)
    old = log.row
    now = time.time()
    row = RunRow(
        number=0,
        id=fork_id,
        flock=old.flock,
        start=old.start,
        input=to_row(first)[-1],
        created=now,
        updated=now,
        owner=old.owner,
        forked_from=old.id,
        session=old.session,
        last_turn=old.last_turn,
        definition=about.digest,
        has_deps=old.has_deps,
        sample=old.sample,
        is_evaluation=old.is_evaluation,
    )
    with database.transaction():
        database.add_blobs(encoder.blobs)
        number = add_run(database, row)
        assert number
        add_rows(database, number, map(to_row, kept))


def _set_after(step: StepRecord, values: Mapping[str, Any], log: RunLog, encoder: Encoder) -> None:
    step.delta = [*step.delta, *write_delta((("set", *pair) for pair in values.items()), encoder)]
    step.forked_in = [*step.forked_in, *values]
    if (hand_off := read_hand_off(step, log.decoder)).add_values:  # What it lends would hide them.
        hand_off.add_values = {name: value for name, value in hand_off.add_values.items() if name not in values}
        step.hand_off = write_hand_off(hand_off, encoder)


def _inside_before(log: RunLog, point: Address) -> Iterator[Record]:
    """What its step did before it came to that point, and in the other items of the fan-outs on the way there."""
    records = log.under[point.top]
    on_the_way = {point, *point.ancestors()}
    places = {
        r.address.parent for r in records if isinstance(r, CallRecord) and r.after is None and r.address in on_the_way
    }
    has_run = {record.address for record in records if type(record) is ToolRecord}
    is_before = True
    for record in records:
        address = record.address
        is_within = address.base.is_within(point)
        is_before = is_before and not is_within
        outer = next(outer for outer in address.enclosing() if outer in on_the_way)
        if is_within or outer == address.base:
            is_kept = isinstance(record, ForkRecord if address == point else () if is_within else _BEGINNINGS)
        elif isinstance(record, QuestionRecord | AnswerRecord) and address.call != address:
            is_kept = address.call in has_run and (is_before or outer in places)  # A yes is for one call alone.
        else:
            is_kept = is_before or outer in places
        if is_kept:
            yield record


def _step_at(log: RunLog, point: Address) -> Address:
    """The innermost step that is, or holds, that point. It need not have finished."""
    kinds = {(record.address.base, record.kind) for record in log.under[point.top] if record.kind != StepRecord.kind}
    others = {address for address, kind in kinds if kind in (CallRecord.kind, ModelRecord.kind)}
    steps = (at for at in (point, *point.ancestors()) if (at.parent, CallRecord.kind) in kinds and at not in others)
    return next(steps, point.top)


def _address_of(log: RunLog, step: int | str) -> Address:
    if isinstance(step, int) or not re.match(r"\d+(/|$)", step) or step in (taken.agent for taken in log.top):
        return Address(_index_of(log, step))
    point = Address(step).base
    if point.is_top:
        return Address(_index_of(log, point.number))
    if not log.row.has_call_records:
        raise JournalError(f"Run {log.row.id} is from an earlier release, and can be forked only between its steps.")
    records = log.under[point.top]
    calls = {record.address for record in records if isinstance(record, CallRecord) and record.name}
    of_agents = calls - {record.address.base for record in records if isinstance(record, EffectRecord | QuestionRecord)}
    if point in of_agents:
        return point.child(0)
    finished = sum(taken.address.parent == point.parent for taken in log.steps.values())
    is_next_step = point.parent in of_agents and point == point.parent.child(finished)
    if not (is_next_step or any(record.address.base.is_within(point) for record in records)):
        raise JournalError(f"Run {log.row.id} has no step or call at {step!r}.")
    return point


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
