"""The kinds of event."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from flock.address import Address
from flock.errors import Failure
from flock.handoff import HandOffRequest
from flock.messages import Reply
from flock.results import Result, Status, Step


@dataclass(frozen=True, slots=True)
class Event:
    """Something that has happened in a run."""

    run_id: str
    address: Address
    """Where in the run it happened."""
    agent: str


@dataclass(frozen=True, slots=True)
class RunStarted(Event):
    """The run has begun, or has been resumed."""

    input: Mapping[str, Any]
    earlier: Sequence[Step] = ()
    """On a resume, the steps that it had finished."""


@dataclass(frozen=True, slots=True)
class StepStarted(Event):
    """An agent has begun a step."""


@dataclass(frozen=True, slots=True)
class TextDelta(Event):
    """A piece of a model's reply."""

    text: str
    is_answer: bool = False
    """True if it is part of a step's own answer, and not a router's, a judge's or a called agent's text."""


@dataclass(frozen=True, slots=True)
class ReasoningDelta(Event):
    """A piece of a model's reasoning."""

    text: str


@dataclass(frozen=True, slots=True)
class Partial(Event):
    """A typed agent's outputs so far. The last one of a reply is complete and validated."""

    value: dict[str, Any]


@dataclass(frozen=True, slots=True)
class Discarded(Event):
    """The text and the partial outputs that came from this address, or from under it, are not the answer."""

    reason: Literal["retry", "rule", "tool_call"]
    """The reply is asked for again or replaced; a rule rejected it; or it only led up to a tool call."""


@dataclass(frozen=True, slots=True)
class ModelReplied(Event):
    """A model call has ended."""

    reply: Reply


@dataclass(frozen=True, slots=True)
class ToolCalled(Event):
    """A model has asked for a tool."""

    tool: str
    arguments: Mapping[str, Any]


@dataclass(frozen=True, slots=True)
class ToolReturned(Event):
    """A tool call has its result."""

    tool: str
    result: str
    arguments: Mapping[str, Any] = field(default_factory=dict)
    is_error: bool = False


@dataclass(frozen=True, slots=True)
class Answered(Event):
    """A person's answer or a signal has been taken, or a wait has run out. Its address is the question's id."""

    answer: Mapping[str, Any]
    by: str | None = None


@dataclass(frozen=True, slots=True)
class StepFinished(Event):
    """A step has ended, and is on record."""

    step: Step


@dataclass(frozen=True, slots=True)
class HandedOff(Event):
    """The run goes on to another step."""

    hand_off: HandOffRequest


@dataclass(frozen=True, slots=True)
class RunFinished(Event):
    """The run has ended or paused. It is the last event, unless the run raises."""

    result: Result


@dataclass(frozen=True, slots=True)
class RunStopped(Event):
    """The run has failed, or was refused or cancelled. Only its journal tells this: its own caller gets the error."""

    status: Status
    failure: Failure | None


Listener = Callable[[Event], None]
