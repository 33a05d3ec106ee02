"""Every failure is one of these exceptions."""

from __future__ import annotations

import difflib
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from pydantic import ValidationError

from flock.common.redaction import redact, without_queries

if TYPE_CHECKING:
    from flock.messages import Usage
    from flock.results import Run

__all__ = [
    "AgentError",
    "ConflictError",
    "ContextOverflowError",
    "Failure",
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
    "StorageError",
    "ToolError",
    "UnknownRunError",
    "WiringError",
]


_KINDS: dict[str, type[FlockError]] = {}
"""The classes of errors by name, for those that were stored or sent."""


class FlockError(Exception):
    """The base of Flock's errors."""

    run: Run | None = None
    """The run so far, or None if nothing had started."""
    addresses: tuple[str, ...] = ()
    """The calls that it has passed through, innermost first."""
    failed_in: tuple[tuple[str, str, Mapping[str, object]], ...] = ()
    """For each call of an agent that it has ended, innermost first: the step's address, its agent, and the inputs."""
    untrusted: Mapping[str, str] = {}
    """The marks of the untrusted text that its message may quote."""
    replayed = False
    """True if a resumed run met it again in its journal."""
    affects_all = False
    """True if any other run would fail too (a bad key, an unknown model), which stops a batch."""

    def __init_subclass__(cls) -> None:
        _KINDS.setdefault(cls.__name__, cls)


class StillWaitingError(FlockError):
    """A deferred batch that was told not to wait has requests out. The same call goes on with it later."""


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


class ToolError(FlockError):
    """Raise it in a tool to tell the model what went wrong. Of most other errors a model learns only the class."""


class ModelError(FlockError):
    """A model could not be reached, or refused the request."""

    status: int | None = None
    """The HTTP status, if the server answered."""
    usage: Usage | None = None
    """What the provider has charged all the same, for replies that could not be used."""

    def __init__(self, message: str, *, status: int | None = None, affects_all: bool = False) -> None:
        super().__init__(message)
        self.status = status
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

    limit = ""
    """The field of `Limits` that was reached."""
    allowed: float | None = None
    """That field's value, if it is one of the run's own limits, which `resume` can raise."""
    cycle: Sequence[str] = ()
    """For `max_steps`, the agents that kept repeating."""

    def __init__(
        self, message: str, *, limit: str = "", allowed: float | None = None, cycle: Iterable[str] = ()
    ) -> None:
        super().__init__(message)
        self.limit = limit
        self.allowed = allowed
        self.cycle = list(cycle)


class JournalError(FlockError):
    """A run could not be recorded, found or replayed. Its subclasses say which."""


class StorageError(JournalError):
    """The journal itself cannot be used: it is unreachable, full, damaged or of another format."""

    affects_all = True


class UnknownRunError(JournalError):
    """There is no run with that id, or it is another owner's."""


class ConflictError(JournalError):
    """The run is not in a state that allows this: its id is taken, another process holds it, or it has ended."""


class ResumeError(JournalError):
    """A recorded run cannot go on with this flock. The run stays as it was."""


class GuardError(FlockError):
    """A guard refused a run's input or its final outputs."""

    reason = ""
    """What the rule said."""
    stage = ""
    """`input` or `output`."""
    reply: str | None = None
    """What the guard wants a chat client to be told."""

    def __init__(self, message: str, *, reason: str = "", stage: str = "") -> None:
        super().__init__(message)
        self.reason = reason
        self.stage = stage
        self.safe_message = message
        """The message without any of the refused output, which is what a journal keeps and a server sends."""


class RunCancelledError(FlockError):
    """The run was ended by `Flock.cancel`."""


_FIELDS = (
    "affects_all",
    "status",
    "limit",
    "allowed",
    "sent",
    "cycle",
    "reason",
    "stage",
    "safe_message",
    "reply",
    "untrusted",
)


@dataclass(frozen=True)
class Failure:
    """An error as plain data, for a journal or another process. Temporal's histories store it, so only add fields."""

    kind: str
    """The name of its class."""
    message: str
    details: dict[str, Any] = field(default_factory=dict)
    """The fields of that class."""
    notes: list[str] = field(default_factory=list)
    cause: str = ""
    """The class of its `__cause__`, and where that was raised."""

    @staticmethod
    def of(error: BaseException) -> Failure:
        """With the secrets that can be known masked."""
        own = vars(error) if isinstance(error, FlockError) else {}
        details = {name: own[name] for name in _FIELDS if name in own}
        chain = (cause for cause in causes_of(error) if isinstance(cause, FlockError))
        details["addresses"] = [address for cause in chain for address in cause.addresses]
        if isinstance(error, AgentError) and (cause := error.__cause__):
            details["caused_by"] = [type(cause).__name__, _safe_text(cause)]
        return Failure(type(error).__name__, _safe_text(error), details)

    @property
    def addresses(self) -> Sequence[str]:
        """The calls that it passed through."""
        return self.details.get("addresses", ())  # type: ignore[no-any-return]

    def error(self) -> FlockError:
        """The error again, with its fields. It is a plain `FlockError` if its class is not one of those."""
        kind = _KINDS.get(self.kind, FlockError)
        error = kind.__new__(kind, self.message)
        for name in self.details.keys() & _FIELDS:
            setattr(error, name, self.details[name])
        for note in self.notes:
            error.add_note(note)
        error.addresses = tuple(self.addresses)
        error.__cause__ = RemoteError(self.cause) if self.cause else None
        return error

    def exception(self) -> Exception:
        """Like `error`, but also of any other class that is loaded. Nothing is imported, and no constructor runs."""
        waiting: list[type[Exception]] = [] if self.kind in _KINDS else [Exception]
        for kind in waiting:
            if kind.__name__ == self.kind:
                with suppress(TypeError):
                    error = kind.__new__(kind)
                    error.args = (self.message,)
                    return error
            waiting += type.__subclasses__(kind)
        again = self.error()
        if cause := self.details.get("caused_by"):
            again.__cause__ = Failure(*cause).exception()
        return again

    def __str__(self) -> str:
        return f"{self.kind}: {self.message}"


class RemoteError(Exception):
    """Stands for an error's `__cause__`, which stayed in another process."""


def causes_of(error: BaseException | None) -> list[BaseException]:
    """The error, and then each one that led to it."""
    seen: list[BaseException] = []
    while error and error not in seen:
        seen.append(error)
        error = error.__cause__
    return seen


def described(error: BaseException) -> str:
    """Its class and its message, without the secrets that can be known."""
    return f"{type(error).__name__}: {_safe_text(error)}"


def _safe_text(error: BaseException) -> str:
    return redact(str(error) if isinstance(error, FlockError) else without_queries(str(error)), ())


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
    return stops_the_run(error) or (isinstance(error, FlockError) and error.affects_all)
