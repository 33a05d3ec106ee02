"""Whether a flock could go on with the unfinished runs of a journal. Nothing is run, and nothing is written."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from flock.core.service import RunService
from flock.errors import FlockError
from flock.journal.fitting import code_digest
from flock.journal.past import Past
from flock.journal.rows import RunRow, select_runs
from flock.journal.unfinished import tool_calls_in


@dataclass(frozen=True, slots=True)
class StuckRun:
    """An unfinished run that the flock could not continue."""

    id: str
    status: str
    reason: str
    is_certain: bool = True
    """False if only running its Python code could tell."""


def stuck_runs(service: RunService) -> Iterator[StuckRun]:
    """Of the runs that bear the flock's name."""
    store, definition = service.store(), service.definition()
    unended = "flock = ? AND status IN ('running', 'paused', 'failed', 'interrupted') ORDER BY number"
    for row in select_runs(store.database, unended, definition.name):
        status = service.journal().summary(row.id).status
        try:
            row, past = store.read(row.id, definition)
            service.continuation(row, past)
        except FlockError as error:
            yield StuckRun(row.id, status, str(error))
        else:
            if trouble := _trouble_in_step(row, past):
                yield StuckRun(row.id, status, *trouble)


def _trouble_in_step(row: RunRow, past: Past) -> tuple[str, bool] | None:
    definition, steps = past.definition, past.scope.steps
    if not (agent := definition.agents.get(steps[-1].hand_off.next_agent if steps else row.start)):
        return None
    work, _ = agent.declare(definition)
    own = [record for record in past.open if ":" not in record.address]
    calls = sorted({call["name"] for call in tool_calls_in(own, past.decoder)})
    if calls and not (work.max_calls != 0 or work.children):
        return f"{agent.name!r} has called {', '.join(calls)}, and its new code calls nothing.", True
    answered = {record.address for record in own if record.kind == "answer"}
    for _, address, _, body in (r for r in own if r.kind == "question" and r.address not in answered):
        could_ask = work.may_pause or work.max_calls is None or work.children or (agent.model_backed and "?" in address)
        if row.status == "paused" and not could_ask:
            return f"{agent.name!r} waits for an answer, and its new code asks nothing: {body['question']}", True
    if agent.model_backed:
        return None
    known = {name for call in work.children for name in call.definition.agents}
    gone = {r.body["agent"] for r in own if r.kind in ("step", "question")} - {agent.name, *known}
    if gone and work.children and work.max_calls is not None:
        return f"{agent.name!r} is in the middle of a call of {', '.join(sorted(gone))}, which is gone.", True
    was = next((record.body.get("code") for record in reversed(past.open) if record.kind == "end"), None)
    if was not in (None, code_digest(agent.code())) and any(
        record.body.get("key") or record.kind == "step" for record in own
    ):
        return f"The code of {agent.name!r} has changed, and must ask for the same things as before, in order.", False
    return None
