"""Served runs in the flock's journal."""

from __future__ import annotations

import time
from collections.abc import Mapping
from typing import Any

from flock.core import Flock
from flock.errors import WiringError
from flock.extend import redact
from flock.journal.codec import Decoder, dumps
from flock.journal.history import History, RunRow, find_run, parse
from flock.journal.records import Body, read_effect, read_question, read_step
from flock.serve.backend import RunEvent, ServedRun, Status

# The journal calls both of these a failure, and tells them apart by the error in the run's last ending.
_INTERRUPTED, _CANCELLED = "Interrupted.", "Cancelled."
_FAILURES: dict[str | None, Status] = {_INTERRUPTED: "running", _CANCELLED: "cancelled"}


class JournalBackend:
    def __init__(self, flock: Flock, start: str, prefix: str) -> None:
        if not flock.journal:
            raise WiringError('A served flock keeps its runs in a journal. Give it one: Flock(journal="runs.db").')
        self._flock, self._start, self._prefix = flock, start, prefix
        self._store = flock._open_journal()
        self._database = self._store._database
        self._oldest_open = 0

    async def begin(self, run_id: str, input: dict[str, Any], session: str | None, deps: Any) -> None:
        await self._flock.run_async(self._start, input, run_id=run_id, session=session, deps=deps)

    async def resume(self, run_id: str, answers: Mapping[str, Any] | None, deps: Any) -> None:
        if answers or self._is_abandoned(find_run(self._database, run_id)):
            await self._flock.resume_async(run_id, answers, deps=deps)

    async def status(self, run_id: str) -> Status | None:
        return self._status(find_run(self._database, run_id)) if self._store.has(run_id) else None

    async def read(self, run_id: str) -> ServedRun:
        history, decoder = History(self._database, run_id), self._decoder()
        row, status = history.row, self._status(history.row)
        error = self._last_error(row) if status == "failed" else None
        return ServedRun.of(history.run(decoder), status, decoder.fields(history.input), row.session, error)

    async def events(self, run_id: str, after: int) -> list[RunEvent]:
        """The run's beginning is event 1, and its records follow in their order."""
        row, decoder, events = find_run(self._database, run_id), self._decoder(), []
        if after < 1:
            input = decoder.fields(parse(self._database, row.input))
            events.append(RunEvent("run_started", "", {"agent": row.start, "input": input}, after := 1))
        later = "SELECT kind, address, body FROM records WHERE run = ? ORDER BY rowid LIMIT -1 OFFSET ?"
        for id, (kind, address, text) in enumerate(self._database.query(later, row.number, after - 1), after + 1):
            body = parse(self._database, text)
            if kind == "step":
                events.append(RunEvent.of_step(read_step(address, body, decoder), id))
            elif kind in ("model", "tool", "answer"):
                events.append(_effect_event(kind, address, body, decoder, id))
            elif kind == "end" and body.get("error") != _INTERRUPTED:
                events.append(await self._ending_event(row, body, decoder, id))
        return events

    async def stop(self, run_id: str, error: str | None = None) -> None:
        database = self._database
        with database.transaction():
            row = find_run(database, run_id)
            if self._is_abandoned(row) or (row.status == "paused" and error is None):
                ending = {"status": "failed", "s": 0, "pending": [], "error": error or _CANCELLED}
                database.query("INSERT INTO records VALUES (?, 'end', '', 0, ?)", row.number, dumps(ending))
                update = "UPDATE runs SET status = 'failed', owner = NULL, updated = ? WHERE number = ?"
                database.query(update, time.time(), row.number)

    async def abandoned(self) -> list[str]:
        ((newest,),) = self._database.query("SELECT coalesce(max(number), 0) FROM runs")
        unended = "SELECT * FROM runs WHERE number >= ? AND instr(id, ?) = 1 AND status IN (?, ?, ?) ORDER BY number"
        found = self._database.query(unended, self._oldest_open, self._prefix, "running", "paused", "failed")
        rows = [row for row in map(RunRow._make, found) if self._status(row) in ("running", "paused")]
        self._oldest_open = rows[0].number if rows else newest
        return [row.id for row in rows if self._is_abandoned(row)]

    def _is_abandoned(self, row: RunRow) -> bool:
        return self._status(row) == "running" and not self._database.owners.is_working(row.owner, row.id)

    def _status(self, row: RunRow) -> Status:
        status: Status = row.status
        return _FAILURES.get(self._last_error(row), status) if status == "failed" else status

    def _last_error(self, row: RunRow) -> str | None:
        last = "SELECT body FROM records WHERE run = ? AND kind = 'end' ORDER BY rowid DESC LIMIT 1"
        return next(parse(self._database, body).get("error") for (body,) in self._database.query(last, row.number))

    def _decoder(self) -> Decoder:
        return self._store._decoder(self._flock._define()).lenient

    async def _ending_event(self, row: RunRow, ending: Body, decoder: Decoder, id: int) -> RunEvent:
        if ending["status"] == "paused":
            questions = "SELECT address, body FROM records WHERE run = ? AND kind = 'question'"
            asked = dict(self._database.query(questions, row.number))
            pending = [read_question(at, parse(self._database, asked[at]), decoder) for at in ending["pending"]]
            return RunEvent("run_paused", "", {"pending": pending}, id)
        if ending.get("error") == _CANCELLED:
            return RunEvent("run_cancelled", "", {}, id)
        if ending["status"] == "failed":
            return RunEvent("run_failed", "", {"error": redact(ending.get("error", ""), ())}, id)
        return RunEvent("run_finished", "", vars(await self.read(row.id)), id)


def _effect_event(kind: str, address: str, body: Body, decoder: Decoder, id: int) -> RunEvent:
    effect = read_effect(kind, address, body, decoder)
    result = effect.result
    if kind == "model":
        data = {"text": result.text, "tool_calls": result.tool_calls, "usage": result.usage}
        return RunEvent("model_replied", address, data, id)
    if kind == "answer":
        return RunEvent("answered", address, {"answer": result}, id)
    result = redact(result, ()) if str(result).startswith("Error: ") else result
    return RunEvent("tool_returned", address, {"tool": effect.name, "arguments": effect.request, "result": result}, id)
