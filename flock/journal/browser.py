"""Listing a journal's runs, and following it while other processes write to it."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice
from typing import Any

from flock.engine.llm.history import Turn
from flock.journal.batches import SIZES
from flock.journal.codec import Decoder
from flock.journal.decisions import add_correction
from flock.journal.history import History
from flock.journal.journal import Journal, RunSummary
from flock.journal.outline import Outline
from flock.journal.records import Body
from flock.journal.rows import FAILED, RunRow, find_run, look_up_run, parse, select_runs
from flock.journal.search import runs_that_mention
from flock.journal.sessions import read_session
from flock.journal.storage import Database
from flock.results import Status

_OUTLINES_KEPT, _SEARCHES_KEPT, _SUMMARIES_KEPT = 8, 4, 1000
_MOST_NAMES = 200


@dataclass(frozen=True, slots=True)
class Found:
    """A run in a list."""

    row: RunRow
    summary: RunSummary
    input: Mapping[str, Any]
    changed: Mapping[str, Any]
    """The values that a fork was given."""


class Browser(Journal):
    """A journal as the viewer reads it. In its methods, `exact` may give a `flock`, a `batch` or a `session`."""

    def __init__(self, path: str | os.PathLike[str] | Database) -> None:
        super().__init__(path)
        self.database = self._database
        self._outline_at = lru_cache(_OUTLINES_KEPT)(self._read_outline)
        self._summary_at = lru_cache(_SUMMARIES_KEPT)(super()._summarise)
        self._mentions_at = lru_cache(_SEARCHES_KEPT)(lambda text, _version: runs_that_mention(self.database, text))

    def search(
        self, text: str = "", status: Status | None = None, *, before: int | None = None, limit: int = 50, **exact: str
    ) -> list[Found]:
        """Runs, newest first, numbered below `before`."""
        where, values = self.where(status, **exact)
        newest = f"SELECT number FROM runs WHERE {where} AND number < ? ORDER BY number DESC LIMIT ?"
        numbers = (n for (n,) in self.database.query(newest, *values, before or 2**62, 2**62 if text else limit))
        chosen = list(islice(filter(self._mentions(text).__contains__, numbers) if text else numbers, limit))
        rows = select_runs(self.database, f"{_among(chosen)} ORDER BY number DESC")
        return [self.found(row) for row in rows]

    def batch_size(self, batch: str) -> int | None:
        """How many rows its latest pass was given, unless they came from a generator."""
        stored = self.database.query("SELECT value FROM state WHERE space = ? AND key = ?", SIZES, batch)
        return int(stored[0][0]) if stored else None

    def found(self, row: RunRow) -> Found:
        decoder, input = Decoder(self.database.blob, None), parse(self.database, row.input)
        return Found(row, self._summarise(row), decoder.fields(input), decoder.fields(self._changed(row, input)))

    def statuses(self, text: str = "", **exact: str) -> dict[str, int]:
        """How many of the runs that `search` would find have each."""
        (where, values), status = self.where(None, **exact), self.status_sql()
        if not text:
            return dict(self.database.query(f"SELECT {status}, count(*) FROM runs WHERE {where} GROUP BY 1", *values))
        rows = self.database.query(f"SELECT number, {status} FROM runs WHERE {where}", *values)
        mentions = self._mentions(text)
        return Counter(status for number, status in rows if number in mentions)

    def status_sql(self) -> str:
        """SQL for a run's status as users see it."""
        return f"CASE WHEN status IN {FAILED} OR {_among(self._dead())} THEN 'failed' ELSE status END"

    def where(self, status: Status | None = None, **exact: str) -> tuple[str, list[Any]]:
        """An SQL condition on runs, and its values."""
        given = {column: exact[column] for column in ("flock", "batch", "session") if exact.get(column)}
        given |= {self.status_sql(): status} if status else {}
        return " AND ".join(f"{column} = ?" for column in given) or "true", list(given.values())

    def flocks(self) -> list[str]:
        latest = "SELECT flock FROM runs GROUP BY flock ORDER BY max(number) DESC LIMIT ?"
        return sorted(name for (name,) in self.database.query(latest, _MOST_NAMES))

    def review(self, run_id: str, address: str, right: str | Mapping[str, Any]) -> None:
        """Like `correct`, but outputs are kept even if no cascade learns them."""
        add_correction(self.database, run_id, address, right, must_teach=False)

    def version(self, *run_ids: str) -> str:
        """A text that changes whenever one of these runs does, or with none given, anything in the journal."""
        if not run_ids:
            return f"{self.database.version()}-{len(self._dead())}"
        rows = [find_run(self.database, run_id) for run_id in run_ids]
        count = "SELECT count(*) FROM records WHERE run = ?"
        return " ".join(f"{r.number}-{self._status(r)}-{self.database.query(count, r.number)[0][0]}" for r in rows)

    def outline(self, run_id: str) -> Outline:
        return self._outline_at(run_id, self.version(run_id))

    def earlier_turns(self, outline: Outline) -> list[Turn]:
        """The conversation that the run went on with."""
        row = outline.row
        return (
            list(read_session(self.database, row.owner, row.session, row.last_turn or 0).conversation.turns)
            if row.session
            else []
        )

    def first_agent(self, flock: str, session: str) -> str | None:
        """Where a session began. Its later turns start at whoever has the customer."""
        first = "SELECT start FROM runs WHERE session = ? AND flock = ? ORDER BY number LIMIT 1"
        return next((start for (start,) in self.database.query(first, session, flock)), None)

    def _summarise(self, row: RunRow) -> RunSummary:
        """While nobody works on a run, its row says whether it has changed."""
        return super()._summarise(row) if row.status == "running" else self._summary_at(row)

    def _read_outline(self, run_id: str, _version: str) -> Outline:
        history = History(self.database, run_id)
        return Outline(self.database, history, self._status(history.row))

    def _dead(self) -> list[int]:
        """The runs whose process died."""
        rows = select_runs(self.database, "status = 'running'")
        return [row.number for row in rows if self._status(row) == "failed"]

    def _changed(self, row: RunRow, input: Body) -> Body:
        if not row.forked_from:
            return {}
        parent = look_up_run(self.database, row.forked_from)
        before = parse(self.database, parent.input) if parent else input
        changed = {name: value for name, value in input.items() if name not in before or before[name] != value}
        setting = """SELECT body FROM records WHERE run = ? AND kind = 'step' AND body LIKE '%"forked_in":%'"""
        for (text,) in self.database.query(f"{setting} ORDER BY rowid", row.number):
            body = parse(self.database, text)
            changed |= {name: value for _, name, value in body.get("delta", ()) if name in body.get("forked_in", ())}
        return changed

    def _mentions(self, text: str) -> frozenset[int]:
        return self._mentions_at(text, self.database.version())


def _among(numbers: list[int]) -> str:
    return f"number IN ({', '.join(map(str, numbers or [0]))})"
