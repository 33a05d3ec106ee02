"""The events of a step that a worker took, told once its record has arrived."""

from __future__ import annotations

from flock.engine.run.scope import RunState
from flock.events import HandedOff, ModelReplied, StepFinished, StepStarted, ToolCalled, ToolReturned
from flock.results import Effect, Step, position


def announce(run: RunState, step: Step) -> None:
    run.emit(StepStarted(run.id, step.address, step.agent))
    inside: list[Effect | Step] = [*step.effects, *step.children]
    for inner in sorted(inside, key=position):
        if isinstance(inner, Step):
            announce(run, inner)
        elif inner.kind == "model":
            run.emit(ModelReplied(run.id, inner.address, step.agent, inner.result))
        elif inner.kind == "tool":
            run.emit(ToolCalled(run.id, inner.address, step.agent, inner.name, inner.request))
            run.emit(ToolReturned(run.id, inner.address, step.agent, inner.name, inner.result))
    run.emit(StepFinished(run.id, step.address, step.agent, step))
    if step.hand_off.outcome == "next":
        run.emit(HandedOff(run.id, step.address, step.agent, step.hand_off))
