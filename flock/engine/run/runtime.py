"""Takes steps in this process."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from typing import TypeVar

from flock import events
from flock.common.log import log, log_start
from flock.engine.declare.agent import AnyAgent
from flock.engine.run.active_step import ActiveStep
from flock.engine.run.calls import fan_out
from flock.engine.run.scope import Items, Scope
from flock.engine.run.step import take_step
from flock.handoff import HandOffRequest
from flock.results import Step

_TIME_SLICE = 0.005
T = TypeVar("T")


class LocalRuntime:
    __slots__ = ("_logs", "_yielded")

    def __init__(self) -> None:
        self._yielded = time.time()
        self._logs: bool | None = None

    async def step(self, scope: Scope, agent: AnyAgent, arrival: HandOffRequest) -> Step:
        run = scope.run
        started = time.time()
        if abs(started - self._yielded) > _TIME_SLICE:
            # Agents that never wait would otherwise shut out time limits, cancellation and other runs.
            await asyncio.sleep(0)
            started = self._yielded = time.time()
        if self._logs is None:
            self._logs = log_start(run.id)
        if run.listeners:
            run.emit(events.StepStarted(run.id, scope.next_address, agent.name))
        if scope.caller and run.replay:
            if forked := run.replay.forked.get(scope.next_address):
                scope.input = {**scope.input, **forked}
                scope.variables.layer.update(forked)
            if recorded := run.replay.find_step(scope):
                return recorded
        work = take_step(scope, agent, arrival)
        step = await (run.tracer.step(scope, agent, work) if run.tracer else work)
        step.started = started
        step.seconds = time.time() - started
        if run.replay:
            run.replay.finish_step(scope, step)
        if run.recorder:
            if run.notes and not scope.caller:
                step.notes = [*run.notes, *step.notes]
                run.notes = ()
            run.recorder.add_step(scope, step)
            if storing := run.commit(may_wait=True) if scope.caller else run.recorder.commit():
                try:
                    await storing
                except asyncio.CancelledError:  # The step is over all the same, and its caller must know what it did.
                    scope.steps.append(step)
                    raise
        if self._logs:
            log.debug("Run {} step {}: {} → {}", run.id, step.address, agent.name, step.hand_off.next_agent or "end")
        return step

    async def spread(self, active: ActiveStep, items: Items, item: Callable[[int], Awaitable[T]]) -> Sequence[T]:
        return await fan_out(len(items.addresses), item, items.concurrency)
