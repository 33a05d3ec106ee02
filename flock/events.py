"""What a run announces as it goes. Streams, progress displays and traces all consume these."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from flock.handoff import HandOffRequest
from flock.messages import Reply
from flock.results import Result, Step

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


@dataclass(frozen=True, slots=True)
class Event:
    run_id: str
    address: str
    """Where in the run it happened; a nested address starts with its parent's and a slash."""
    agent: str


@dataclass(frozen=True, slots=True)
class RunStarted(Event):
    input: Mapping[str, Any]


@dataclass(frozen=True, slots=True)
class StepStarted(Event):
    pass


@dataclass(frozen=True, slots=True)
class TextDelta(Event):
    text: str


@dataclass(frozen=True, slots=True)
class ModelReplied(Event):
    reply: Reply


@dataclass(frozen=True, slots=True)
class ToolCalled(Event):
    tool: str
    arguments: Mapping[str, Any]


@dataclass(frozen=True, slots=True)
class ToolReturned(Event):
    tool: str
    result: str


@dataclass(frozen=True, slots=True)
class StepFinished(Event):
    step: Step


@dataclass(frozen=True, slots=True)
class HandedOff(Event):
    hand_off: HandOffRequest


@dataclass(frozen=True, slots=True)
class RunFinished(Event):
    """The last event, unless the run raises."""

    result: Result


Listener = Callable[[Event], None]
watchers: ContextVar[tuple[tuple[Listener, bool], ...]] = ContextVar("watchers", default=())


@contextmanager
def watching(listener: Listener, text: bool = False) -> Iterator[None]:
    """Tell `listener` of every run that begins or resumes within this; with `text`, of models' text deltas too."""
    token = watchers.set((*watchers.get(), (listener, text)))
    try:
        yield
    finally:
        watchers.reset(token)
