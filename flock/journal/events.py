"""A run's records as numbered events, for those who follow it from elsewhere."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from flock.common.redaction import redact
from flock.journal.codec import Decoder
from flock.journal.records import Body, read_effect, read_question, read_step
from flock.journal.rows import RunRow, parse
from flock.journal.storage import Database


@dataclass(frozen=True)
class RunEvent:
    """Something that happened in a run, as plain data for a client."""

    name: str
    address: str
    data: Mapping[str, Any]
    id: int | None = None
    """Rises from 1 within a run, and never changes. None if the event is not recorded."""


def recorded_events(database: Database, row: RunRow, decoder: Decoder, after: int) -> Iterator[RunEvent]:
    """The run's beginning is event 1, and its records follow in their order."""
    if after < 1:
        input = decoder.fields(parse(database, row.input))
        yield RunEvent("run_started", "", {"id": row.id, "agent": row.start, "input": input}, after := 1)
    later = "SELECT kind, address, body FROM records WHERE run = ? ORDER BY rowid LIMIT ? OFFSET ?"
    for id, (kind, address, text) in enumerate(database.query(later, row.number, 2**62, after - 1), after + 1):
        body = parse(database, text)
        if kind == "step":
            step = read_step(address, body, decoder)
            data = {"agent": step.agent, "outputs": step.outputs, "next_agent": step.hand_off.next_agent or None}
            yield RunEvent("step_finished", address, data | {"error": step.error and redact(step.error, ())}, id)
        elif kind in ("model", "tool", "answer"):
            yield _effect_event(kind, address, body, decoder, id)
        elif kind == "end" and (ending := _ending(database, row, body, decoder)):
            yield RunEvent(ending[0], "", ending[1], id)


def _effect_event(kind: str, address: str, body: Body, decoder: Decoder, id: int) -> RunEvent:
    effect = read_effect(kind, address, body, decoder, with_prompt=False)
    result = effect.result
    if kind == "model":
        data = {"text": result.text, "tool_calls": result.tool_calls, "usage": result.usage}
        return RunEvent("model_replied", address, data, id)
    if kind == "answer":
        return RunEvent("answered", address, {"answer": result}, id)
    result = redact(result, ()) if str(result).startswith("Error: ") else result
    return RunEvent("tool_returned", address, {"tool": effect.name, "arguments": effect.request, "result": result}, id)


def _ending(database: Database, row: RunRow, ending: Body, decoder: Decoder) -> tuple[str, Body] | None:
    in_format_1 = {"Interrupted.": "interrupted", "Cancelled.": "cancelled"}
    match ending.get("ended_as") or in_format_1.get(ending.get("error", ""), ending["status"]):
        case "paused":
            questions = "SELECT address, body FROM records WHERE run = ? AND kind = 'question' ORDER BY rowid"
            asked = dict(database.query(questions, row.number))
            pending = [read_question(at, parse(database, asked[at]), decoder) for at in ending["pending"]]
            return "run_paused", {"pending": pending}
        case "interrupted":
            return None
        case "cancelled":
            return "run_cancelled", {}
        case "failed" | "refused" as status:
            return f"run_{status}", {"error": redact(ending.get("error", ""), ())}
    return "run_finished", {}
