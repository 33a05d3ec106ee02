"""The events that `Flock.stream` yields."""

from flock.engine.events import (
    Event,
    HandedOff,
    ModelReplied,
    RunFinished,
    RunStarted,
    StepFinished,
    StepStarted,
    TextDelta,
    ToolCalled,
    ToolReturned,
)

__all__ = [
    "Event",
    "HandedOff",
    "ModelReplied",
    "RunFinished",
    "RunStarted",
    "StepFinished",
    "StepStarted",
    "TextDelta",
    "ToolCalled",
    "ToolReturned",
]
