"""A run's row: who holds it, whose it is, and how far it has got."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable
from typing import Any, NamedTuple

from flock.errors import InputError, JournalError, shorten
from flock.journal.storage import Database
from flock.messages import Usage
from flock.results import Status

ENDED = ("finished", "unsure", "exhausted")
FAILED = ("failed", "interrupted", "refused", "unreadable")
"""The stored statuses that users see as `failed`. The last two are a guard's refusal, and a batch's bad row."""
MAX_NAME = 1000
_UNSTORABLE = re.compile("[\0\ud800-\udfff]")


class RunRow(NamedTuple):
    """One row of the table `runs`."""

    number: int
    id: str
    flock: str
    start: str
    input: str
    status: Any
    created: float
    updated: float
    owner: str = ""
    lease: str | None = None
    epoch: int = 0
    expires: float | None = None
    batch: str | None = None
    line: int | None = None
    """Its row's number in the batch's file."""
    forked_from: str | None = None
    session: str | None = None
    last_turn: int | None = None
    """The session's latest turn when the run began."""
    format: int = 2
    definition: str | None = None
    """A digest of the flock that began or finished it."""
    error: str | None = None
    steps: int | None = None
    seconds: float | None = None
    calls: int | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    cost: float | None = None
    cached_tokens: int | None = None

    @property
    def usage(self) -> Usage | None:
        """None if it must be counted from the records."""
        if self.calls is None or self.status == "running":
            return None
        return Usage(self.calls, self.input_tokens or 0, self.output_tokens or 0, self.cost, self.cached_tokens or 0)


_SELECT = f"SELECT {', '.join(RunRow._fields)} FROM runs"


def select_runs(database: Database, where: str, *values: Any) -> list[RunRow]:
    return list(map(RunRow._make, database.query(f"{_SELECT} WHERE {where}", *values)))


def look_up_run(database: Database, run_id: str, locking: bool = False) -> RunRow | None:
    where = f"id = ? {database.for_update}" if locking else "id = ?"
    return None if _UNSTORABLE.search(run_id) else next(iter(select_runs(database, where, run_id)), None)


def find_run(database: Database, run_id: str, locking: bool = False) -> RunRow:
    if row := look_up_run(database, run_id, locking):
        return row
    raise no_such_run(database, run_id)


def no_such_run(database: Database, run_id: str) -> JournalError:
    if not database.is_durable:
        return JournalError(f"There is no paused run {run_id!r}. To resume or fork any run, use Flock(journal=path).")
    return JournalError(f"The journal {database.name} has no run {run_id!r}.")


def find_idle_run(database: Database, run_id: str) -> RunRow:
    """Within a transaction, nobody takes it before that ends."""
    if is_held(database, row := find_run(database, run_id, locking=True)):
        raise still_running(row)
    return row


def still_running(row: RunRow) -> JournalError:
    return JournalError(f"Run {row.id} is still running, in process {str(row.lease).partition('-')[0]}.")


def is_held(database: Database, row: RunRow) -> bool:
    return database.leases.is_held(row.id, row.lease, row.expires)


def is_abandoned(database: Database, row: RunRow) -> bool:
    """Whether it stopped only because its process did."""
    return row.status == "interrupted" or (row.status == "running" and not is_held(database, row))


def status_of(database: Database, row: RunRow) -> Status:
    return "failed" if row.status in FAILED or is_abandoned(database, row) else row.status


def add_run(database: Database, row: RunRow) -> int | None:
    """Its number, or None if the id is taken."""
    values = {name: value for name, value in row._asdict().items() if value is not None and name != "number"}
    expires = f"{database.now} + {database.leases.seconds}" if row.lease else "NULL"
    values.pop("expires", None)
    add = f"INSERT INTO runs({', '.join(values)}, expires) VALUES ({'?, ' * len(values)}{expires})"
    return next(
        (n for (n,) in database.query(f"{add} ON CONFLICT DO NOTHING RETURNING number", *values.values())), None
    )


def update_run(database: Database, number: int, **values: Any) -> None:
    database.query(f"UPDATE runs SET {' = ?, '.join(values)} = ? WHERE number = ?", *values.values(), number)


def usage_of(database: Database, rows: Iterable[RunRow]) -> Usage:
    total, calls = Usage(), "SELECT body FROM records WHERE run = ? AND kind = 'model' AND copied = 0"
    for row in rows:
        bodies = () if row.usage else database.query(calls, row.number)
        total += sum((Usage(*parse(database, body, {"usage"})["usage"]) for (body,) in bodies), row.usage or Usage())
    return total


def parse(database: Database, text: Any, keys: Any = frozenset()) -> dict[str, Any]:
    try:
        body = json.loads(text)
    except (ValueError, TypeError, RecursionError):
        raise database.damaged("a record is not JSON") from None
    if not isinstance(body, dict) or keys is None or not body.keys() >= keys:
        raise database.damaged("a record is not one that Flock wrote")
    return body


def require_name(what: str, name: Any) -> None:
    """Raise `InputError` unless a journal can store this as the name of `what`, such as "An owner"."""
    if not isinstance(name, str) or not name:
        raise InputError(f"{what} is named by text, not {shorten(repr(name))}.")
    if len(name) > MAX_NAME or _UNSTORABLE.search(name):
        raise InputError(
            f"{what}'s name is up to {MAX_NAME:,} characters of valid text, not {shorten(repr(name), 80)}."
        )


def storable(text: str) -> str:
    return _UNSTORABLE.sub("\ufffd", text)
