"""The one loop. Runs, streams, batches, fan-outs and nested flocks all go through `advance`."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from functools import lru_cache, partial
from typing import Any, TypeVar

from flock import events
from flock.address import ROOT
from flock.common.redaction import KnownSecrets
from flock.common.threads import acting_task
from flock.engine.run.pause import Paused
from flock.engine.run.recording import Ending
from flock.engine.run.scope import Scope
from flock.errors import FlockError, InputError
from flock.handoff import HandOffRequest
from flock.limits import Budget, too_many_steps
from flock.results import Result, Status, status_after

T = TypeVar("T")
Advancing = Callable[[Scope, str, float | None], Awaitable[Status]]
_starting_at = lru_cache(maxsize=1024)(HandOffRequest)


async def advance(scope: Scope, start: str) -> Status:
    """Take steps from `start`, or from where the scope's steps end, until a hand-off names no next agent."""
    run = scope.run
    max_steps = scope.definition.limits.max_steps
    scope.task = acting_task()
    hand_off, sender = (scope.steps[-1].hand_off, scope.steps[-1].agent) if scope.steps else (_starting_at(start), None)
    caller = None if scope.steps else scope.caller
    if caller and caller.additions and (caller.agent.only_delegates or caller.agent.speaks_for_others):
        added = caller.additions
        hand_off = HandOffRequest(start, "match", added.add_input_fields, None, added.add_description)
    while hand_off.outcome == "next":
        agent = scope.definition.agent(hand_off.next_agent, sender)
        if max_steps is not None and len(scope.steps) >= max_steps:
            raise too_many_steps([step.agent for step in scope.steps], agent.name)
        step = await run.runtime.step(scope, agent, hand_off)
        scope.commit(step)
        hand_off = step.hand_off
        sender = step.agent
        if run.listeners:
            run.emit(events.StepFinished(run.id, step.address, sender, step))
            if hand_off.outcome == "next":
                run.emit(events.HandedOff(run.id, step.address, sender, hand_off))
    return hand_off.outcome if hand_off.outcome in ("unsure", "exhausted") else "finished"


def advance_in_time(scope: Scope, start: str, seconds: float | None) -> Awaitable[Status]:
    return advance(scope, start) if seconds is None else in_time(partial(advance, scope, start), scope.budget, seconds)


async def in_time(work: Callable[[], Awaitable[T]], budget: Budget, seconds: float | None) -> T:
    if seconds is None:
        return await work()
    if seconds > 0:
        try:
            async with asyncio.timeout(seconds) as budget.timer:
                return await work()
        except TimeoutError:
            if not (budget.timer and budget.timer.expired()):
                raise
        finally:
            budget.timer = None
    raise budget.reached("max_time")


async def drive(
    scope: Scope, start: str, seconds: float | None, end: Ending, advancing: Advancing = advance_in_time
) -> Result:
    """Advance a run's outermost scope, and account for however it ends."""
    run = scope.run
    if run.listeners:
        run.emit(events.RunStarted(run.id, ROOT, start, scope.input, tuple(scope.steps)))
    error: BaseException | None = None
    with KnownSecrets(run.secrets.all):
        try:
            ended = scope.snapshot(await advancing(scope, start, seconds))
        except Paused as pause:
            ended = scope.snapshot("paused", pause.questions)
            error = pause.rejected or _unused(run.answers, pause)
        except GeneratorExit:  # Its loop is gone, so there is nothing to await with.
            raise
        except BaseException as stop:
            ended = scope.snapshot(status_after(stop))
            error = stop
        if isinstance(error, FlockError):
            error.run = ended
        if storing := end(ended, error):
            await storing
    if error:
        try:
            raise error
        finally:
            del error  # Its traceback holds this frame.
    result = Result(ended)
    if run.listeners:
        run.emit(events.RunFinished(run.id, ROOT, ended.steps[-1].agent if ended.steps else start, result))
    return result


def _unused(answers: Mapping[str, Any], pause: Paused) -> InputError | None:
    """An answer whose question did not come up, and was not asked anew, must not pass for taken."""
    if not answers or any(question.replaces for question in pause.questions):
        return None
    first = pause.questions[0]
    fix = f"Answer {first.id!r} first." if first.is_for_people else first.question
    fault = f"The question {next(iter(answers))!r} did not come up, so its answer was not taken."
    return InputError(f"{fault} {fix} The run is still paused.")
