"""Past routing decisions, and people's corrections of them, for routers to learn from."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from flock.errors import JournalError
from flock.extend import as_plain, run_blocking
from flock.handoff import HandOffRequest
from flock.journal.codec import Decoder, dumps
from flock.journal.history import History
from flock.journal.state import StoredValues
from flock.journal.storage import Database
from flock.models.cascade.log import teach
from flock.results import Step


@dataclass(frozen=True, slots=True)
class Decision:
    run_id: str
    address: str
    values: Mapping[str, Any]
    """The run's values when it was made."""
    hand_off: HandOffRequest
    correction: str | None


def add_correction(
    database: Database, run_id: str, step: int | str, right: str | Mapping[str, Any], *, must_teach: bool = True
) -> None:
    """`right` is the agent that should have come next, or the outputs that the step should have given.

    With `must_teach`, outputs that no cascade can learn are refused.
    """
    history = History(database, run_id)
    named = [address for address, body in history.steps.items() if str(step) in (address, body["agent"])]
    if len(named) != 1:
        raise JournalError(f"{step!r} names {len(named)} steps of run {run_id}. Give one step's number or address.")
    steps = _with_values(history.run(Decoder(database.blob, None)).steps, {})
    found = [own for own, _ in steps if own.address == named[0]]
    is_learnt = run_blocking(teach(StoredValues(database), found, right, history.row.owner or None))
    if must_teach and not (is_learnt or isinstance(right, str)):
        fields = ", ".join(map(str, right)) or "nothing"
        raise JournalError(f"In step {step!r} of run {run_id}, no cascade with Learned() was asked for {fields}.")
    said = {"agent": right} if isinstance(right, str) else {"agent": None, "outputs": as_plain(right)}
    body = dumps({"step": named[0], **said})
    database.insert("records(run, kind, address, body)", [(history.row.number, "correction", "", body)])


def decisions_of(database: Database, agent: str) -> Iterator[Decision]:
    """Newest run first."""
    with_agent = """SELECT id FROM runs WHERE EXISTS (
        SELECT 1 FROM records WHERE run = number AND kind = 'step' AND substr(body, 1, ?) = ?
    ) ORDER BY number DESC"""
    opening = dumps({"agent": agent})[:-1]
    for (run_id,) in database.query(with_agent, len(opening), opening):
        history, decoder = History(database, run_id), Decoder(database.blob, None)
        said = (record.body for record in history.records if record.kind == "correction")
        corrections = {body["step"]: body["agent"] for body in said if body["agent"]}
        for step, values in _with_values(history.run(decoder).steps, decoder.fields(history.input)):
            if step.agent == agent:
                yield Decision(run_id, step.address, values, step.hand_off, corrections.get(step.address))


def _with_values(steps: Sequence[Step], values: dict[str, Any]) -> Iterator[tuple[Step, dict[str, Any]]]:
    for step in steps:
        yield from _with_values(step.children, values)
        written = {name: value for operation, name, value in step.delta if operation == "set"}
        named = {f"{step.agent}.{name}": value for name, value in step.outputs.items()}
        yield step, (values := {**values, **step.inputs, **step.outputs, **named, **written})
