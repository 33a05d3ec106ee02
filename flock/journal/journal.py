"""Listing, reading and deleting the runs in one file."""

from __future__ import annotations

import os
import time
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any

from flock.errors import JournalError
from flock.journal import upkeep
from flock.journal.codec import Decoder
from flock.journal.database import Database
from flock.journal.decisions import Decision, add_correction, decisions_of
from flock.journal.history import ENDED, History, RunRow, find_idle_run, find_run, parse
from flock.journal.replay import export_run
from flock.messages import Usage
from flock.results import Run, Status


@dataclass(frozen=True, slots=True)
class RunSummary:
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


class Journal:
    """Reads and tidies a journal without its flock. `Flock(journal=path)` does the writing."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        if not os.path.exists(os.path.expanduser(path)):
            raise JournalError(f"There is no journal at {path}.")
        self._database = Database(os.fspath(path))

    def runs(self, *, status: Status | None = None, limit: int | None = 50) -> list[RunSummary]:
        """The latest runs, newest first."""
        newest = "SELECT * FROM runs WHERE ?1 IS NULL OR status IN (?1, 'running') ORDER BY number DESC LIMIT ?2"
        rows = map(RunRow._make, self._database.query(newest, status, -1 if status or limit is None else limit))
        return [self._summarise(row) for row in [row for row in rows if status in (None, self._status(row))][:limit]]

    def summary(self, run_id: str) -> RunSummary:
        return self._summarise(find_run(self._database, run_id))

    def read(self, run_id: str) -> Run:
        """A run with its steps. Instances of the flock's own classes come back as plain data."""
        history = History(self._database, run_id)
        run = history.run(Decoder(self._database.blob, None))
        run.status = self._status(history.row)
        return run

    def correct(self, run_id: str, step: int | str, agent: str) -> None:
        """Note that a step (by number, address or agent) should have been routed to `agent`."""
        add_correction(self._database, run_id, step, agent)

    def decisions(self, agent: str) -> Iterator[Decision]:
        """What the router of `agent` decided, newest run first."""
        return decisions_of(self._database, agent)

    def export(self, run_id: str) -> dict[str, Any]:
        """A run as the JSON document that `flock.testing.replay` plays back."""
        return export_run(self._database, run_id)

    def delete(self, *run_ids: str) -> None:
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
            rows = map(
                RunRow._make, self._database.query("SELECT * FROM runs ORDER BY number DESC LIMIT -1 OFFSET ?", keep)
            )
            old = [row for row in rows if row.updated <= before]
            doomed = [r.number for r in old if r.status in ENDED or (unfinished and self._status(r) != "running")]
            upkeep.delete_runs(self._database, doomed)
        upkeep.reclaim_space(self._database)
        return len(doomed)

    def forget_session(self, session: str) -> None:
        """Delete a conversation, with its runs."""
        with self._database.transaction():
            runs = self._database.query("SELECT id FROM runs WHERE session = ?", session)
            upkeep.delete_runs(self._database, [find_idle_run(self._database, run_id).number for (run_id,) in runs])
            self._database.query("DELETE FROM turns WHERE session = ?", session)
        upkeep.reclaim_space(self._database)

    def clear_cache(self) -> None:
        self._database.query("DELETE FROM cache")
        upkeep.reclaim_space(self._database)

    def _status(self, row: RunRow) -> Status:
        died = row.status == "running" and not self._database.owners.is_working(row.owner, row.id)
        return "failed" if died else row.status

    def _summarise(self, row: RunRow) -> RunSummary:
        query, status = self._database.query, self._status(row)
        ((steps,),) = query(
            "SELECT count(*) FROM records WHERE run = ? AND kind = 'step' AND address NOT LIKE '%/%'", row.number
        )
        error = None
        if status == "failed":
            last = query(
                "SELECT body FROM records WHERE run = ? AND kind = 'end' ORDER BY rowid DESC LIMIT 1", row.number
            )
            error = parse(self._database, last[0][0]).get("error") if row.status == "failed" else "Its process died."
        created, usage = datetime.fromtimestamp(row.created, UTC), upkeep.usage(self._database, "number", row.number)
        return RunSummary(row.id, row.flock, status, created, steps, usage, error, row.batch, row.forked_from)
