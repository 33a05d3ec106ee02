"""Searching a journal, and following it while other processes write to it."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from flock.engine.llm.history import Turn
from flock.journal.codec import Decoder, dumps
from flock.journal.history import History
from flock.journal.journal import Journal, RunSummary
from flock.journal.outline import Outline
from flock.journal.rows import FAILED, RunRow, find_run, parse, select_runs
from flock.journal.sessions import read_session
from flock.results import Status

_OUTLINES_KEPT, _SUMMARIES_KEPT = 4, 1000
_MOST_NAMES = 200
_STATUS = f"iif(status IN {FAILED} OR number IN (SELECT value FROM json_each({{}})), 'failed', status)"

# ?1 is the text as a LIKE pattern, and ?2 the same as JSON spells it. A large value is a blob, which others may hold.
_BLOBS = """RECURSIVE links(holder, held) AS MATERIALIZED (
    SELECT digest, atom FROM blobs, json_tree(iif(json_valid(CAST(data AS TEXT)), CAST(data AS TEXT), '0'))
    WHERE instr(data, CAST('"blob":' AS BLOB)) AND key = 'blob'
), hits(digest) AS (
    SELECT digest FROM blobs WHERE CAST(data AS TEXT) LIKE ?1 ESCAPE '!' OR CAST(data AS TEXT) LIKE ?2 ESCAPE '!'
    UNION SELECT holder FROM links JOIN hits ON held = hits.digest
)"""
_HOLDS = """(({0} LIKE ?2 ESCAPE '!' OR (EXISTS (SELECT 1 FROM hits) AND instr({0}, '"blob":'))) AND EXISTS (
    SELECT 1 FROM json_tree({1}) WHERE iif(key = 'blob', atom IN hits, atom LIKE ?1 ESCAPE '!')
))"""
_WITHOUT_BOOKKEEPING = "json_remove(body, '$.digest', '$.key', '$.call', '$.cache', '$.usage', '$.at', '$.s', '$.in')"
_MENTIONS = f"""(id || ' ' || flock || ' ' || ifnull(batch, '') || ' ' || ifnull(session, '') LIKE ?1 ESCAPE '!'
    OR {_HOLDS.format("input", "input")}
    OR EXISTS (SELECT 1 FROM records WHERE run = number AND {_HOLDS.format("body", _WITHOUT_BOOKKEEPING)}))"""


@dataclass(frozen=True, slots=True)
class Found:
    number: int
    summary: RunSummary
    input: Mapping[str, Any]
    session: str | None


class Browser(Journal):
    def __init__(self, path: str | os.PathLike[str]) -> None:
        super().__init__(path)
        self._outline_at = lru_cache(_OUTLINES_KEPT)(self._read_outline)
        self._summary_at = lru_cache(_SUMMARIES_KEPT)(super()._summarise)

    def search(
        self, text: str = "", status: Status | None = None, *, before: int | None = None, limit: int = 50, **exact: str
    ) -> list[Found]:
        """Runs, newest first, numbered below `before`. `exact` may give a `flock`, a `batch` or a `session`."""
        values: list[Any] = [_pattern(text), _pattern(dumps(text)[1:-1]), status, json.dumps(self._dead()), before]
        conditions = [
            f"(?3 IS NULL OR ?3 = {_STATUS.format('?4')})",
            "number < ifnull(?5, 1e19)",
        ]
        for column in ("flock", "batch", "session"):
            if exact.get(column):
                values.append(exact[column])
                conditions.append(f"{column} = ?{len(values)}")
        where = " AND ".join([*conditions, _MENTIONS] if text else conditions)
        columns = ", ".join(RunRow._fields)
        newest = f"WITH {_BLOBS} SELECT {columns} FROM runs WHERE {where} ORDER BY number DESC LIMIT {limit:d}"
        decoder = Decoder(self._database.blob, None)
        return [
            Found(row.number, self._summarise(row), decoder.fields(parse(self._database, row.input)), row.session)
            for row in map(RunRow._make, self._database.query(newest, *values))
        ]

    def statuses(self) -> dict[str, int]:
        """How many runs have each."""
        counted = f"SELECT {_STATUS.format('?')}, count(*) FROM runs GROUP BY 1"
        return dict(self._database.query(counted, json.dumps(self._dead())))

    def flocks(self) -> list[str]:
        latest = "SELECT flock FROM runs GROUP BY flock ORDER BY max(number) DESC LIMIT ?"
        return sorted(name for (name,) in self._database.query(latest, _MOST_NAMES))

    def version(self, *run_ids: str) -> str:
        """A text that changes whenever one of these runs does, or with none given, anything in the journal."""
        if not run_ids:
            return f"{self._database.version()}-{len(self._dead())}"
        rows = [find_run(self._database, run_id) for run_id in run_ids]
        count = "SELECT count(*) FROM records WHERE run = ?"
        return " ".join(f"{r.number}-{self._status(r)}-{self._database.query(count, r.number)[0][0]}" for r in rows)

    def outline(self, run_id: str) -> Outline:
        return self._outline_at(run_id, self.version(run_id))

    def earlier_turns(self, outline: Outline) -> list[Turn]:
        """The conversation that the run went on with."""
        row = outline.row
        return (
            list(read_session(self._database, row.owner, row.session, row.last_turn or 0).conversation.turns)
            if row.session
            else []
        )

    def _summarise(self, row: RunRow) -> RunSummary:
        """While nobody works on a run, its row says whether it has changed."""
        return super()._summarise(row) if row.status == "running" else self._summary_at(row)

    def _read_outline(self, run_id: str, _version: str) -> Outline:
        history = History(self._database, run_id)
        return Outline(self._database, history, self._status(history.row))

    def _dead(self) -> list[int]:
        """The runs whose process died."""
        rows = select_runs(self._database, "status = 'running'")
        return [row.number for row in rows if self._status(row) == "failed"]


def _pattern(text: str) -> str:
    return f"%{re.sub('[!%_]', lambda found: f'!{found[0]}', text)}%"
