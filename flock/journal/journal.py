"""Listing, reading and deleting what a journal holds."""

from __future__ import annotations

import copy
import os
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from itertools import islice
from typing import Any

from flock.errors import JournalError, shorten
from flock.extend import run_blocking
from flock.journal import sessions, upkeep
from flock.journal.codec import Decoder
from flock.journal.copying import copy_journal
from flock.journal.decisions import Decision, add_correction, decisions_of
from flock.journal.history import History
from flock.journal.replay import export_run
from flock.journal.rows import (
    ENDED,
    FAILED,
    RunRow,
    find_idle_run,
    find_run,
    require_name,
    select_runs,
    status_of,
    usage_of,
)
from flock.journal.state import StoredValues
from flock.journal.storage import Database, is_url, open_database
from flock.messages import Message, Usage
from flock.models.cascade.report import Savings, read_savings
from flock.results import Run, Status

_PAGE = 500


@dataclass(frozen=True, slots=True)
class RunSummary:
    """A run in one line."""

    id: str
    flock: str
    status: Status
    """A run whose process died counts as `failed`."""
    created: datetime
    steps: int
    usage: Usage
    error: str | None
    batch: str | None
    forked_from: str | None
    owner: str | None = None
    session: str | None = None


class Journal:
    """Reads and tidies a journal without its flock. `Flock(journal=path)` does the writing."""

    def __init__(self, path: str | os.PathLike[str] | Database) -> None:
        self._database = path if isinstance(path, Database) else open_database(path, create=False)
        self.store = StoredValues(self._database)
        """The lasting values of the flocks' models, modules and tools, as `context.store` has them."""

    def runs(
        self, *, status: Status | None = None, limit: int | None = 50, owner: str | None = None
    ) -> list[RunSummary]:
        """The latest runs, newest first: everyone's, or one owner's."""
        stored = [] if status is None else [*FAILED, "running"] if status == "failed" else [status]
        where = [f"status IN ({', '.join('?' * len(stored))})"] if stored else []
        where, values = ([*where, "owner = ?"], [*stored, owner]) if owner else (where, stored)
        rows = (row for row in self._newest(where, values) if status in (None, self._status(row)))
        return [self._summarise(row) for row in islice(rows, limit if limit is None or limit >= 0 else None)]

    def messages(self, session: str, *, owner: str | None = None) -> list[Message]:
        """A conversation's messages, oldest first, tool calls and their results included."""
        last = sessions.last_turn(self._database, owner or "", session)
        turns = sessions.read_session(self._database, owner or "", session, last).conversation.turns
        return [copy.deepcopy(message) for turn in turns for message in turn]

    def summary(self, run_id: str) -> RunSummary:
        """One run's line."""
        return self._summarise(find_run(self._database, run_id))

    def read(self, run_id: str) -> Run:
        """A run with its steps. Instances of the flock's own classes come back as plain data."""
        history = History(self._database, run_id)
        run = history.run(Decoder(self._database.blob, None))
        run.status = self._status(history.row)
        return run

    def correct(self, run_id: str, step: int | str, agent: str | Mapping[str, Any]) -> None:
        """Note that a step (by number, address or agent) should have been routed to `agent`.

        With a dict in its place, note the outputs that the step should have given. A cascade's `Learned` learns both.
        """
        add_correction(self._database, run_id, step, agent)

    def savings(self) -> Savings:
        """What cascades have saved on each task, and how often they changed the answer."""
        return run_blocking(read_savings([self.store]))

    def decisions(self, agent: str) -> Iterator[Decision]:
        """What the router of `agent` decided, newest run first."""
        return decisions_of(self._database, agent)

    def export(self, run_id: str) -> dict[str, Any]:
        """A run as the JSON document that `flock.testing.replay` plays back."""
        return export_run(self._database, run_id)

    def delete(self, *run_ids: str) -> None:
        """Delete these runs, unless one of them is running."""
        with self._database.transaction():
            rows = [find_idle_run(self._database, run_id) for run_id in run_ids]
            upkeep.delete_runs(self._database, [row.number for row in rows])
        upkeep.reclaim_space(self._database)

    def prune(self, *, older_than: timedelta | None = None, keep: int = 0, unfinished: bool = False) -> int:
        """Delete ended runs, except the newest `keep`, and say how many went. The step cache stays.

        Paused and failed runs can still be resumed, so they go only with `unfinished=True`.
        """
        before = time.time() - (older_than or timedelta()).total_seconds()
        with self._database.transaction():
            old = [row for row in islice(self._newest([], []), keep, None) if row.updated <= before]
            over = (*ENDED, "cancelled")
            doomed = [r.number for r in old if r.status in over or (unfinished and self._status(r) != "running")]
            upkeep.delete_runs(self._database, doomed)
        upkeep.reclaim_space(self._database)
        return len(doomed)

    def forget_session(self, session: str, *, owner: str | None = None) -> bool:
        """Delete a conversation, with its runs and what they left in the step cache, and say whether there was one."""
        database, owner = self._database, owner or ""
        with database.transaction():
            found = self._holds(("runs", "turns", "cache"), "session = ? AND owner = ?", session, owner)
            self._delete_runs("session = ? AND owner = ?", session, owner)
            sessions.forget(database, owner, session)
            # An entry from format 1 does not say whose text it holds.
            database.query("DELETE FROM cache WHERE (owner = ? AND session = ?) OR owner IS NULL", owner, session)
        upkeep.reclaim_space(database)
        return found

    def forget_owner(self, owner: str) -> bool:
        """Delete an owner's runs, sessions, cached steps, memories and examples, and say whether there were any."""
        require_name("An owner", owner)
        database = self._database
        with database.transaction():
            found = self._holds(("runs", "turns", "cache", "state"), "owner = ? AND owner <> ''", owner)
            self._delete_runs("owner = ? AND owner <> ''", owner)
            for (session,) in database.query("SELECT DISTINCT session FROM turns WHERE owner = ?", owner):
                sessions.forget(database, owner, session)
            database.query("DELETE FROM cache WHERE owner = ?", owner)
            database.query("DELETE FROM state WHERE owner = ? AND owner <> ''", owner)
        upkeep.reclaim_space(database)
        return found

    def copy_to(self, url: str) -> dict[str, int]:
        """Copy all of a SQLite journal into an empty PostgreSQL one, and give the number of rows of each table."""
        if not is_url(url):
            raise JournalError(f"A journal is copied to a postgresql:// URL, not to {shorten(str(url), 80)!r}.")
        return copy_journal(self._database, open_database(url))

    def open_batch(self, key: str, new_id: str) -> str:
        """The id of the unfinished batch with this key, or else `new_id`, which then stands for it."""
        self._database.insert("open_batches(key, batch)", [(key, new_id)], "ON CONFLICT DO NOTHING")
        return str(self._database.query("SELECT batch FROM open_batches WHERE key = ?", key)[0][0])

    def close_batch(self, key: str) -> None:
        """Let the key stand for a new batch next time."""
        self._database.query("DELETE FROM open_batches WHERE key = ?", key)

    def clear_cache(self) -> None:
        """Empty the step cache."""
        self._database.query("DELETE FROM cache")
        upkeep.reclaim_space(self._database)

    def _holds(self, tables: tuple[str, ...], where: str, *values: Any) -> bool:
        return any(self._database.query(f"SELECT 1 FROM {table} WHERE {where} LIMIT 1", *values) for table in tables)

    def _delete_runs(self, where: str, *values: Any) -> None:
        ids = self._database.query(f"SELECT id FROM runs WHERE {where} ORDER BY number", *values)
        upkeep.delete_runs(self._database, [find_idle_run(self._database, run_id).number for (run_id,) in ids])

    def _newest(self, where: list[str], values: list[Any]) -> Iterator[RunRow]:
        page, before = f"{' AND '.join([*where, 'number < ?'])} ORDER BY number DESC LIMIT {_PAGE}", 2**62
        while rows := select_runs(self._database, page, *values, before):
            yield from rows
            before = rows[-1].number

    def _status(self, row: RunRow) -> Status:
        return status_of(self._database, row)

    def _summarise(self, row: RunRow) -> RunSummary:
        status, steps = self._status(row), row.steps
        if steps is None or row.usage is None:
            count = "SELECT count(*) FROM records WHERE run = ? AND kind = 'step' AND address NOT LIKE '%/%'"
            ((steps,),) = self._database.query(count, row.number)
        error = (
            None
            if status not in ("failed", "cancelled")
            else "Its process died."
            if row.status == "running"
            else row.error
        )
        created, usage = datetime.fromtimestamp(row.created, UTC), usage_of(self._database, [row])
        belongs = row.batch, row.forked_from, row.owner or None, row.session
        return RunSummary(row.id, row.flock, status, created, steps, usage, error, *belongs)
