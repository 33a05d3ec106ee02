"""All that serving needs from the place where runs are kept."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Protocol

from flock.extend import redact
from flock.messages import Usage
from flock.results import Question, Run, Step

Status = Literal["running", "paused", "finished", "unsure", "exhausted", "failed", "cancelled"]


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

    @staticmethod
    def of(run: Run, status: Status, input: dict[str, Any], session: str | None, error: str | None) -> ServedRun:
        last = run.steps[-1].outputs if run.steps else {}
        outputs, draft = last if status == "finished" else None, last if status in ("unsure", "exhausted") else None
        error = error and redact(error, ())
        return ServedRun(run.id, status, input, session, outputs, draft, run.pending, error, run.path, run.usage)


@dataclass(frozen=True)
class RunEvent:
    name: str
    address: str
    data: Mapping[str, Any]
    id: int | None = None
    """Rises from 1 within a run, and never changes. None if the event is not recorded."""

    @staticmethod
    def of_step(step: Step, id: int) -> RunEvent:
        data = {"agent": step.agent, "outputs": step.outputs, "next_agent": step.hand_off.next_agent or None}
        return RunEvent("step_finished", step.address, data | {"error": step.error and redact(step.error, ())}, id)


class Backend(Protocol):
    """Holds the runs of one flock whose ids have one prefix.

    `begin` and `resume` announce their events through `watching`, and return once the run has ended or paused.
    Cancelling them must leave the run able to go on, since that is how a server shuts down; only `stop` ends one.
    """

    async def begin(self, run_id: str, input: dict[str, Any], session: str | None, deps: Any) -> None:
        """Raises, with nothing started, if the id is taken. By `RunStarted` the run must be safe from a crash."""

    async def resume(self, run_id: str, answers: Mapping[str, Any] | None, deps: Any) -> None:
        """Answer questions by id, raising `InputError` if one does not fit. With None, continue an abandoned run."""

    async def status(self, run_id: str) -> Status | None:
        """None if there is no such run. An abandoned run counts as running."""

    async def read(self, run_id: str) -> ServedRun: ...

    async def events(self, run_id: str, after: int) -> list[RunEvent]:
        """The recorded events with a higher id. One named `answered`, at a question's id, confirms its answer."""

    async def stop(self, run_id: str, error: str | None = None) -> None:
        """End a run that has not ended, as cancelled or with `error`, unless another server is working on it."""

    async def abandoned(self) -> list[str]:
        """The runs that were in flight in a server that has since stopped."""
