"""The records of a run. A user's values in them stay encoded until someone wants them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from flock.address import ROOT, Address
from flock.errors import Failure
from flock.journal.format.codec import Stored
from flock.limits import Limits
from flock.messages import Usage
from flock.results import Note, Reuse, Status

Fields = Mapping[str, Stored]
"""Encoded values by name."""
StoredChange = Sequence[Any]
"""A `Change` whose value is encoded."""


@dataclass(kw_only=True)
class Record:
    """One thing that happened in a run. Records are only ever added."""

    kind: ClassVar[str]
    address: Address = ROOT
    is_copied: bool = False
    """True if a fork took it over from the run that it came from, and so did not pay for it."""


@dataclass(kw_only=True)
class CallRecord(Record):
    """What the call at its address is. It comes before all else of that call. A reply of an agent's loop has none."""

    kind = "call"
    maker: str
    """The step or call in which it was made, a slash, and the name of the router or part that made it, if any."""
    name: str = ""
    key: str
    written_key: str | None = None
    after: float | None = None
    """How long its maker had been at work. None for one item of a turn or a fan-out."""


@dataclass(kw_only=True)
class StepRecord(Record):
    """A finished step. It follows the records of its calls."""

    kind = "step"
    agent: str
    reads: Sequence[str]
    """The names of its inputs. Most of their values follow from the steps before it."""
    outputs: Fields
    hand_off: Fields
    started: float
    seconds: float
    given: Fields | None = None
    """The other inputs: a caller's values, and defaults."""
    updated: Sequence[str] = ()
    """The outputs that its router replaced."""
    delta: Sequence[StoredChange] = ()
    cache: Sequence[Reuse] = ()
    notes: Sequence[Note] = ()
    error: str | None = None
    call: str | None = None
    """Before there were call records, on the first step of a called agent: a digest of what the call was given."""
    is_restart: bool = False
    """True if it was given up for another agent by hand."""
    forked_in: Sequence[str] = ()
    """The names that a fork has set after it."""


@dataclass(kw_only=True)
class EffectRecord(Record):
    """Something that cost money or touched the world."""

    name: str
    key: str | None
    """That of a tool call, as in its `CallRecord`."""
    older_key: str | None = None
    """What format 2 knew a request by, if Python code or a model's tool call had made it."""
    is_keyed: bool = True
    """False if it was recorded before there were keys."""
    digest: str
    """What a recording knows its request by."""
    started: float
    seconds: float


@dataclass(kw_only=True)
class ModelRecord(EffectRecord):
    kind = "model"
    messages: Stored
    reply: Fields
    usage: Usage
    is_final: bool = False
    notes: Sequence[Note] = ()


@dataclass(kw_only=True)
class ExchangeRecord(EffectRecord):
    """A request to a tool or a person, with its result."""

    request: Fields
    result: Stored
    delta: Sequence[StoredChange]
    untrusted: Fields | None = None


@dataclass(kw_only=True)
class AnswerRecord(ExchangeRecord):
    kind = "answer"
    by: str | None = None
    is_expired: bool = False


@dataclass(kw_only=True)
class ToolRecord(ExchangeRecord):
    kind = "tool"
    is_error: bool
    acts: bool = False
    ran: Stored = None
    is_transfer: bool = False
    error: str | None = None
    is_wrapped: bool = False
    reads: Mapping[str, str] | None = None
    origin: str | None = None
    is_carried: bool = False


@dataclass(kw_only=True)
class MarkRecord(ToolRecord):
    """How far a tool call got: it has started, or has failed."""

    kind = "mark"


@dataclass(kw_only=True)
class ReturnedRecord(Record):
    """What a tool's caller was told by the hooks around it. Those who follow the run hear that, and no more."""

    kind = "returned"
    told: Fields
    """The `tool`, its `arguments` as the caller gave them, and the `result`."""
    is_error: bool


@dataclass(kw_only=True)
class QuestionRecord(Record):
    """What a person was asked."""

    kind = "question"
    agent: Stored
    question: Stored
    schema: Stored
    inputs: Fields
    is_whole: bool = False
    """False if the person was not shown a tool's default arguments."""
    asked: float | None = None
    """When. None if an earlier release asked, which recorded none of the fields below either."""
    what: str = "input"
    tool: str | None = None
    to_whom: str = "staff"
    replaces: str | None = None
    changed: Fields | None = None
    due: float | None = None
    signal: str | None = None
    untrusted: Fields | None = None


@dataclass(kw_only=True)
class ReceiptRecord(Record):
    """The run has taken a signal or a message, or its model was told to wrap up."""

    kind = "receipt"
    key: str
    """The signal's id."""
    text: Stored = ""
    """The message, or why the signal could not be used."""
    is_message: bool = False


@dataclass(kw_only=True)
class SessionRecord(Record):
    """A value of the session was written, or was read by code that runs again on a resume."""

    kind = "session"
    maker: str
    name: str
    value: Stored
    is_write: bool


@dataclass(kw_only=True)
class FailureRecord(Record):
    """A call's failure, which its step survived."""

    kind = "failure"
    failure: Failure


@dataclass(kw_only=True)
class InputRecord(Record):
    """What the run was given. A journal keeps it in the run's row."""

    kind = "input"
    values: Fields


@dataclass(kw_only=True)
class DefaultsRecord(Record):
    """A step's validated inputs, some of whose defaults would differ if they were made again."""

    kind = "inputs"
    values: Fields


@dataclass(kw_only=True)
class LimitsRecord(Record):
    """The limits that the run was given in place of its flock's."""

    kind = "limits"
    limits: Limits


@dataclass(kw_only=True)
class OptionsRecord(Record):
    """What the run's caller asked for that also holds when it is resumed."""

    kind = "returns"
    names: Sequence[str]
    """The values that the caller takes besides its last outputs, which its guards must therefore see."""
    uses_cache: bool | None = None
    """None leaves it to the flock."""


@dataclass(kw_only=True)
class ForkRecord(Record):
    """The values that a fork has set before the called agent's step at its address."""

    kind = "fork"
    values: Fields


@dataclass(kw_only=True)
class MessagesRecord(Record):
    """The conversation that the run's caller gave."""

    kind = "messages"
    turns: Stored


@dataclass(kw_only=True)
class ConversationRecord(Record):
    """The run's conversation as plain data, on its way to a worker that has no journal."""

    kind = "conversation"
    values: Mapping[str, Any]


@dataclass(kw_only=True)
class EndRecord(Record):
    """The run has ended or paused. Its status is still `running` if it was only interrupted."""

    kind = "end"
    status: Status
    seconds: float = 0.0
    """How long it had run since it began or was resumed."""
    pending: Sequence[str] = ()
    settled: Sequence[str] | None = None
    """If it waits on no new question: those of its last pause that are over. The others are then still pending."""
    failure: Failure | None = None
    code: str | None = None
    """A digest of the Python code of the agent at which it stands."""
    trace: Sequence[Sequence[Any]] = ()
    """The file, line number, function and text of each frame of the user's own code."""
    prompt: Sequence[Any] = ()
    """The address, model and encoded request of the call that raised."""
    failed_in: Sequence[Sequence[Any]] = ()
    """The address, agent and encoded inputs of each called agent's step that the error ended, innermost first."""


@dataclass(kw_only=True)
class CorrectionRecord(Record):
    """What a person says that a step should have done."""

    kind = "correction"
    step: str
    agent: str | None
    """The agent that should have come next."""
    outputs: Mapping[str, Any] | None = None
    withdraws: str | None = None
    """`route` or `outputs`, if it takes back the latest word on that."""


def usage_among(records: Iterable[Record]) -> Usage:
    """That of the model calls, whichever run paid for them."""
    return sum((record.usage for record in records if isinstance(record, ModelRecord)), Usage())
