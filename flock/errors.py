"""Every failure is one of these exceptions."""

from __future__ import annotations

import difflib
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

from pydantic import ValidationError

if TYPE_CHECKING:
    from flock.results import Run

__all__ = [
    "AgentError",
    "ContextOverflowError",
    "FlockError",
    "GuardError",
    "InputError",
    "JournalError",
    "LimitError",
    "MissingInputError",
    "ModelError",
    "OutputError",
    "ReplyError",
    "ResumeError",
    "RoutingError",
    "RunCancelledError",
    "WiringError",
]


class FlockError(Exception):
    """The base of Flock's errors."""

    run: Run | None = None
    """The run so far, or None if nothing had started."""
    addresses: tuple[str, ...] = ()
    """The calls that it has passed through, innermost first."""
    failed_in: tuple[tuple[str, str, Mapping[str, object]], ...] = ()
    """For each call of an agent that it has ended, innermost first: the step's address, its agent, and the inputs."""
    replayed = False
    """True if a resumed run met it again in its journal."""
    affects_all = False
    """True if any other run would fail too (a bad key, an unknown model), which stops a batch."""


class WiringError(FlockError, ValueError):
    """An agent, a router or a flock is defined in a way that cannot work."""


class InputError(FlockError):
    """An input is missing or has the wrong type."""


class MissingInputError(WiringError, InputError):
    """The check found an input that neither the caller nor an earlier agent supplies."""


class OutputError(FlockError):
    """An agent's result does not fit its declared outputs."""


class RoutingError(FlockError):
    """A router could not decide where the run goes."""


class AgentError(FlockError):
    """An agent's or a module's own code raised; the original is `__cause__`."""


class ModelError(FlockError):
    """A model could not be reached, or refused the request."""

    def __init__(self, message: str, *, status: int | None = None, affects_all: bool = False) -> None:
        super().__init__(message)
        self.status = status
        """The HTTP status, if the server answered."""
        self.affects_all = affects_all


class ReplyError(ModelError, OutputError):
    """The model answered, but refused, said nothing or was cut off."""


class ContextOverflowError(ModelError):
    """The provider refused a prompt as too long for the model."""

    limit: int | None = None
    """The model's context size in tokens, if the provider named it."""
    sent: int | None = None
    """The prompt's size in tokens, if the provider named it."""


class LimitError(FlockError):
    """A run reached one of its `Limits`."""

    def __init__(self, message: str, *, limit: str = "", cycle: Iterable[str] = ()) -> None:
        super().__init__(message)
        self.limit = limit
        """The field of `Limits` that was reached."""
        self.cycle = list(cycle)
        """For `max_steps`, the agents that kept repeating."""


class JournalError(FlockError):
    """A run could not be recorded, found or replayed."""


class ResumeError(JournalError):
    """A recorded run cannot go on with this flock. The run stays as it was."""


class GuardError(FlockError):
    """A guard refused a run's input or its final outputs."""

    def __init__(self, message: str, *, reason: str = "", stage: str = "") -> None:
        super().__init__(message)
        self.reason = reason
        """What the rule said."""
        self.stage = stage
        """`input` or `output`."""
        self.safe_message = message
        """The message without any of the refused output, which is what a journal keeps and a server sends."""


class RunCancelledError(FlockError):
    """The run was ended by `Flock.cancel`."""


KINDS = {name: kind for name, kind in list(vars().items()) if isinstance(kind, type) and issubclass(kind, FlockError)}
"""The errors above by name, for those that were stored or sent."""


def nearest(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the closest known name, or else lists some."""
    names = list(known)
    if close := difflib.get_close_matches(name, names, n=1):
        return f"Did you mean {close[0]!r}?"
    more = f" and {len(names) - 12} more" if len(names) > 12 else ""
    return f"There are: {', '.join(names[:12])}{more}." if names else ""


def explain(error: ValidationError) -> str:
    """A validation error on one line, field by field, for people and for models."""
    faults = []
    for fault in error.errors(include_url=False)[:10]:
        where = ".".join(map(str, fault["loc"]))
        got = "" if fault["type"] == "missing" or not where else f" (got {shorten(repr(fault['input']), 80)})"
        faults.append(f"{where}: {fault['msg']}{got}" if where else fault["msg"])
    return "; ".join(faults)


def shorten(text: str, limit: int = 300) -> str:
    """The text, ending in an ellipsis if it is longer than `limit`."""
    return text if len(text) <= limit else text[: limit - 1] + "…"


def stops_the_run(error: BaseException) -> bool:
    """Whether not even an error edge may treat this as one agent's own failure."""
    return isinstance(error, LimitError | JournalError | GuardError | RunCancelledError)


def ends_the_step(error: BaseException) -> bool:
    """Whether it is more than one tool's or one item's own failure: the others would meet it too."""
    return stops_the_run(error) or getattr(error, "affects_all", False)
