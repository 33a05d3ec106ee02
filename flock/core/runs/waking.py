"""Sending signals to runs, and continuing those that are due."""

from __future__ import annotations

import time
import warnings
from dataclasses import replace
from datetime import datetime
from typing import Any

from jsonschema import Draft202012Validator
from jsonschema.exceptions import best_match

from flock.common.names import Owner, require_name
from flock.common.times import moment_of
from flock.common.values import as_json, key_path, only
from flock.core.runs.prepared import new_id
from flock.core.runs.service import RunService
from flock.engine.run.calls import fan_out
from flock.engine.run.questions import as_fields
from flock.engine.run.recording import Signal
from flock.errors import ConflictError, FlockError, InputError, UnknownRunError, shorten
from flock.journal.format.codec import dumps
from flock.journal.format.records import ReceiptRecord
from flock.journal.format.rows import RunRow
from flock.journal.reports.questions import questions_of
from flock.journal.storage.records import select_records
from flock.journal.storage.runs import find_run, update_run
from flock.journal.storage.signals import add_signal, find_signal
from flock.journal.storage.writer import Write
from flock.results import FAILED, Question, Result

MAX_SIGNAL_CHARACTERS = 200_000
_WOKEN_AT_ONCE = 16


class WakeWarning(UserWarning):
    """A run was due, and has failed or could not go on."""


async def send_signal(
    service: RunService,
    run_id: str,
    name: str,
    value: Any,
    key: str | None = None,
    owner: Owner | None = None,
    is_untrusted: bool = False,
) -> None:
    require_name("A signal", name)
    require_name("A signal's key", key := new_id() if key is None else key)
    await deliver(
        service, await service.find(run_id, owner), Signal(name, key, as_json(value), time.time(), is_untrusted)
    )


async def deliver(service: RunService, row: RunRow, signal: Signal) -> None:
    """Store it, and make its run due if that waits for it."""
    if len(dumps(signal.value)) > MAX_SIGNAL_CHARACTERS:
        raise InputError(f"A signal or a message may have {MAX_SIGNAL_CHARACTERS:,} characters as JSON.")
    store = service.store()
    database = store.database
    decoder = store.decoder(service.definition())

    def work() -> None:
        nonlocal signal
        now = find_run(database, row.id, locking=True)
        while find_signal(database, row.id, signal):
            receipts = select_records(database, ReceiptRecord, run_id=row.id, containing=[signal.id])
            if not any(receipt.text and not receipt.is_message for _, receipt in receipts):
                return
            signal = replace(signal, key=f"{signal.key}+")  # The one before was set aside, so this may be its repair.
        if now.takes_no_more_steps:
            raise ConflictError(f"Run {row.id} has ended as {now.status}, so nothing can be sent to it.")
        pending = questions_of(database, now, decoder).pending if now.status == "paused" and signal.name else ()
        for wait in [question for question in pending if question.signal == signal.name][:1]:
            _require_fit(signal, wait)
            update_run(database, row.number, due=min(now.due or signal.sent, signal.sent))
        add_signal(database, now, signal)

    await database.writer.write(Write(work=work))
    if cluster := service.cluster():
        await cluster.signal(row.id, signal)


def _require_fit(signal: Signal, wait: Question) -> None:
    """So that its sender can mend it. The run validates it again, as it does one that comes early."""
    fields = wait.schema.get("properties", {})
    given = only(as_fields(signal.value, list(fields)), fields)
    if fault := best_match(Draft202012Validator(wait.schema).iter_errors(given)):
        where = f"{key_path(fault.absolute_path)}: " if fault.absolute_path else ""
        raise InputError(
            f"The signal {signal.name!r} does not fit what the run waits for: {where}{shorten(fault.message)}"
        )


async def wake(service: RunService, now: datetime | float | None) -> list[Result]:
    woken_at = (
        time.time() if now is None else now if isinstance(now, int | float) else moment_of(now, "now").timestamp()
    )
    rows = await service.store().due(service.flock.name, woken_at)

    async def go_on(index: int) -> Result | None:
        try:
            return await service.resume(rows[index].id, woken_at=woken_at)
        except (ConflictError, UnknownRunError):  # Another process was quicker.
            return None
        except FlockError as error:
            failed = error.run if error.run and error.run.status in FAILED else None
            what = "was woken, and has failed" if failed else "was due, and could not go on"
            warnings.warn(f"Run {rows[index].id} {what}: {error}", WakeWarning, stacklevel=1)
            return Result(failed) if failed else None

    return [result for result in await fan_out(len(rows), go_on, _WOKEN_AT_ONCE) if result is not None]
