"""The workflow: the scheduler loop, with each step handed to workers.

It runs none of the flock's code and reads none of its values, so editing a flock never breaks a history.
"""

from __future__ import annotations

import asyncio
import json
from contextlib import suppress
from dataclasses import asdict
from types import SimpleNamespace
from typing import Any

from temporalio import workflow
from temporalio.exceptions import ApplicationError

from flock.address import ROOT
from flock.common.values import only
from flock.engine.declare.definition import Definition
from flock.engine.declare.signature import Signature
from flock.engine.run.recording import MESSAGE, Signal
from flock.engine.run.scheduler import advance
from flock.engine.run.scope import RunState, Scope
from flock.errors import FlockError, shorten
from flock.handoff import HandOffRequest
from flock.limits import Budget, Limits
from flock.models import resolve_model
from flock.results import Step, status_after
from flock.temporal.dispatch import Dispatcher
from flock.temporal.messages import Checkpoint, Progress, Resume, StepPart, fault_of, is_refusal
from flock.temporal.signals import offers_in

_RECENT_STEPS = 100
_SHORTEST_TIMER = 0.01


@workflow.defn(name="FlockRun", sandboxed=False)
class FlockWorkflow:
    """The Temporal workflow of one run."""

    @workflow.init
    def __init__(self, progress: Progress) -> None:
        self._progress = progress
        self._dispatcher = Dispatcher(progress)

    @workflow.run
    async def run(self, progress: Progress) -> Progress:
        """Advance the run to its end, waiting at each pause."""
        try:
            while progress.status == "running":
                try:
                    progress.status = await advance(self._scope(), progress.next_agent)
                except _Asked:
                    await self._wait()
        except FlockError as error:
            progress.status = "failed"
            progress.fault = fault_of(error)
            title = progress.fault.message.encode(errors="backslashreplace").decode()  # Temporal takes only UTF-8.
            raise ApplicationError(title, progress, type=progress.fault.kind, non_retryable=True) from None
        except asyncio.CancelledError:
            progress.status = "failed"
            raise
        return progress

    async def _wait(self) -> None:
        """For an answer, a signal or the earliest timer."""
        progress = self._progress
        progress.waits = only(progress.waits, progress.questions)
        is_stuck = is_refusal(progress.fault)  # Waking it would be refused again.
        due = min((wait.due for wait in progress.waits.values() if wait.due and not is_stuck), default=None)
        if is_stuck or not offers_in(progress):
            progress.status = "paused"
            progress.pauses += 1
            workflow.upsert_memo({"pauses": progress.pauses})  # Clients see this without a worker.
            with suppress(TimeoutError):
                await workflow.wait_condition(
                    lambda: progress.status == "running" or bool(offers_in(progress) and not is_stuck),
                    timeout=due and max(due - workflow.time(), _SHORTEST_TIMER),
                )
            if progress.status == "running":
                return
        self._go_on(Resume(woken_at=workflow.time()))

    async def step(self, scope: Scope, agent: Any, arrival: HandOffRequest) -> Step:
        """This makes the workflow the loop's runtime."""
        progress = self._progress
        part = StepPart(progress.queues[agent.name], log=progress.step_log)
        try:
            report = await self._dispatcher.take_step(part)
        finally:
            progress.step_log = part.log
        if report is None:
            workflow.continue_as_new(progress)
        progress.answers = {}
        if report.outcome == "failed" and report.fault:
            raise report.fault.error()
        if report.outcome == "paused":
            progress.questions = progress.last_questions if is_refusal(report.fault) else report.questions
            progress.fault = report.fault
            raise _Asked
        progress.log = progress.log + part.log
        progress.step_log = []
        progress.waits = {}
        progress.woken_at = 0.0
        progress.steps += 1
        progress.recent = [*progress.recent[-_RECENT_STEPS:], agent.name]
        progress.next_agent, outcome = report.hand_off
        return _outline(agent.name, HandOffRequest(progress.next_agent, outcome=outcome))  # type: ignore[arg-type]

    def _scope(self) -> Scope:
        """The loop needs only the agents' names, and the path so far."""
        progress = self._progress
        limits = Limits(**progress.terms.limits)
        agents: Any = {
            name: SimpleNamespace(name=name, input_signature=Signature(), output_signature=Signature())
            for name in progress.queues
        }
        definition = Definition(progress.terms.flock, agents, None, limits, {}, resolve_model)
        scope = Scope(RunState(workflow.info().workflow_id, self), definition, Budget(limits), {})  # type: ignore[arg-type]
        scope.steps += [_outline("", HandOffRequest())] * (progress.steps - len(progress.recent))
        scope.steps += [_outline(name, HandOffRequest()) for name in progress.recent]
        if scope.steps:
            scope.steps[-1] = _outline(scope.steps[-1].agent, HandOffRequest(progress.next_agent))
        return scope

    @workflow.update
    def resume(self, resume: Resume) -> int:
        """Gives the number of pauses so far. An answer that does not fit its type leads straight to the next."""
        self._go_on(resume)
        return self._progress.pauses

    def _go_on(self, resume: Resume) -> None:
        progress = self._progress
        progress.last_questions = progress.questions
        progress.status = "running"
        progress.questions = []
        progress.fault = None
        progress.answers = resume.answers
        progress.step_log = progress.step_log + resume.log
        progress.by = resume.by
        progress.woken_at = resume.woken_at
        progress.terms.limits = resume.limits or progress.terms.limits

    @resume.validator
    def _check_resume(self, resume: Resume) -> None:
        run = f"Run {workflow.info().workflow_id}"
        if self._progress.status != "paused":
            raise ValueError(f"{run} is {self._progress.status}, so there is nothing to answer.")
        for question, answer in resume.answers.items():
            if question not in self._progress.questions:
                asked = shorten(", ".join(self._progress.questions))
                raise ValueError(f"{run} has no open question {question!r}. It has: {asked}")
            json.loads(answer)
        Limits(**resume.limits or {})

    @workflow.signal
    def checkpoint(self, checkpoint: Checkpoint) -> None:
        """Keep what an activity has recorded so far."""
        self._dispatcher.keep(checkpoint)

    @workflow.signal
    def deliver(self, signal: Signal) -> None:
        """Keep a signal or a message until the run takes it."""
        if signal.id not in self._progress.known_signals:
            self._progress.known_signals.append(signal.id)
            self._progress.signals.append(signal)

    @workflow.query
    def messages(self) -> list[Signal]:
        """Those that no step has taken yet."""
        return [signal for signal in self._progress.signals if signal.name == MESSAGE]

    @workflow.query
    def status(self) -> dict[str, Any]:
        """The run in a few figures."""
        progress = self._progress
        counts = {"steps": progress.steps, "usage": asdict(progress.usage)}
        status = (
            status_after(progress.fault.error()) if progress.status == "failed" and progress.fault else progress.status
        )
        return {"status": status, "agent": progress.next_agent, "questions": progress.questions, **counts}

    @workflow.query
    def progress(self) -> Progress:
        """The run's whole state."""
        return self._progress


class _Asked(Exception):
    """The step waits for a person, a signal or a timer."""


def _outline(agent: str, hand_off: HandOffRequest) -> Step:
    return Step(ROOT, agent, {}, {}, (), hand_off)
