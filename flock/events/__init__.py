"""What a run announces as it goes. Streams, progress displays and traces all consume these."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING

from flock.common.lazy import on_demand

__all__ = [
    "Answered",
    "Discarded",
    "Event",
    "HandedOff",
    "Listener",
    "ModelReplied",
    "Partial",
    "ReasoningDelta",
    "RunFinished",
    "RunStarted",
    "RunStopped",
    "StepFinished",
    "StepStarted",
    "TextDelta",
    "ToolCalled",
    "ToolReturned",
]

if TYPE_CHECKING:
    from flock.events.kinds import (
        Answered,
        Discarded,
        Event,
        HandedOff,
        Listener,
        ModelReplied,
        Partial,
        ReasoningDelta,
        RunFinished,
        RunStarted,
        RunStopped,
        StepFinished,
        StepStarted,
        TextDelta,
        ToolCalled,
        ToolReturned,
    )
else:  # A run that nobody listens to makes no event.
    __getattr__, __dir__ = on_demand(__name__, kinds=" ".join(__all__))

watchers: ContextVar[tuple[tuple[Listener, bool], ...]] = ContextVar("watchers", default=())


@contextmanager
def watching(listener: Listener, text: bool = False) -> Iterator[None]:
    """Tell `listener` of every run that begins or resumes within this; with `text`, of models' text deltas too."""
    token = watchers.set((*watchers.get(), (listener, text)))
    try:
        yield
    finally:
        watchers.reset(token)
