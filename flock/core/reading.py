"""Runs and their events as clients see them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

from flock.core.service import RunService
from flock.extend import in_thread, redact
from flock.journal.events import RunEvent, recorded_events
from flock.journal.history import History
from flock.journal.rows import RunRow, is_abandoned, look_up_run
from flock.messages import Usage
from flock.results import Question

__all__ = ["OwnedRun", "RunEvent", "RunReader", "RunRow", "ServedRun"]

Status = Literal["running", "paused", "finished", "unsure", "exhausted", "failed", "cancelled", "refused"]
_HELD_BACK: dict[str, dict[str, Any]] = {
    "model_replied": {"text": "", "tool_calls": ()},
    "tool_returned": {"arguments": {}, "result": ""},
    "step_finished": {"outputs": {}},
}


@dataclass(frozen=True)
class ServedRun:
    """A run as clients see it."""

    id: str
    status: Status
    input: dict[str, Any]
    session: str | None
    outputs: dict[str, Any] | None
    draft: dict[str, Any] | None
    """The last outputs of a run that ended as unsure or exhausted."""
    pending: Sequence[Question]
    error: str | None
    path: list[str]
    usage: Usage


@dataclass(frozen=True)
class OwnedRun(ServedRun):
    """The same for the application, which also learns whose it is."""

    owner: str | None


class RunReader:
    """Reads a flock's runs for its clients.

    With `is_screened`, for a flock with an output guard, it shows no model's text that has not passed.
    """

    def __init__(self, service: RunService, is_screened: bool) -> None:
        self._service, self._database, self._is_screened = service, service.store().database, is_screened
        self.stuck: dict[str, tuple[int, str]] = {}
        """Interrupted runs that this server cannot continue, each with its epoch then and why. Another server may."""

    def row(self, run_id: str) -> RunRow | None:
        """None if there is no such run."""
        return look_up_run(self._database, run_id)

    def status(self, row: RunRow) -> Status:
        """A run whose process has stopped counts as running, since a server goes on with it."""
        status: Status = {"interrupted": "running", "unreadable": "failed"}.get(row.status, row.status)  # type: ignore[assignment]
        return "failed" if status == "running" and self.why_stuck(row) else status

    def is_abandoned(self, row: RunRow) -> bool:
        """Whether it stopped only because its process did."""
        return is_abandoned(self._database, row)

    def why_stuck(self, row: RunRow) -> str | None:
        """What keeps this server from continuing it, if anything does."""
        epoch, why = self.stuck.get(row.id, (None, None))
        return why if epoch == row.epoch else None

    async def read(self, run_id: str) -> ServedRun:
        """In a thread, like `events`, since a run may be large."""
        return await in_thread(lambda: self._read(run_id))  # type: ignore[no-any-return]

    def _read(self, run_id: str) -> ServedRun:
        history, decoder = History(self._database, run_id), self._service.store().decoder(self._service.definition())
        input = decoder.lenient.fields(history.input)
        row, run, status = history.row, history.run(decoder.lenient, input), self.status(history.row)
        last = run.steps[-1].outputs if run.steps else {}
        outputs, draft = last if status == "finished" else None, last if status in ("unsure", "exhausted") else None
        error = self._shown(self.why_stuck(row) or row.error) if status in ("failed", "refused") else None
        return ServedRun(run.id, status, input, row.session, outputs, draft, run.pending, error, run.path, run.usage)

    async def events(self, row: RunRow, after: int) -> list[RunEvent]:
        """The recorded events with a higher id. One named `answered`, at a question's id, confirms its answer."""
        decoder = self._service.store().decoder(self._service.definition()).lenient
        events = recorded_events(self._database, row, decoder, after)
        return await in_thread(lambda: [self._screened(event, row) for event in events])  # type: ignore[no-any-return]

    def _screened(self, event: RunEvent, row: RunRow) -> RunEvent:
        if event.name == "run_finished":
            return replace(event, data=vars(self._read(row.id)))
        if not self._is_screened:
            return event
        has_passed = event.name == "step_finished" and "/" not in event.address and not event.data["next_agent"]
        data = {**event.data, **({} if has_passed else _HELD_BACK.get(event.name, {}))}
        return replace(event, data=data | ({"error": self._shown(data["error"])} if "error" in data else {}))

    def _shown(self, error: str | None) -> str | None:
        if error and self._is_screened and (kind := error.partition(":")[0]) not in ("GuardError", "LimitError"):
            return f"{kind}: The details are in the journal, since they may quote a model."
        return error and redact(error, ())
