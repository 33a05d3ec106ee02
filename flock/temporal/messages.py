"""What clients, the workflow and workers send one another. Histories store these, so fields are only ever added."""

import traceback
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from flock.common.redaction import redact
from flock.engine.run.recording import Signal
from flock.errors import Failure, FlockError, RemoteError
from flock.messages import Usage

Log = list[Any]
"""The journal's rows, in which a `stored` row stands for many. The workflow joins logs and never reads one."""

ROOM = 100_000
"""The characters of a log that travel inline. Temporal warns at 256 KB a payload, and refuses 2 MB."""
WIDTH = 500
"""The most activities that one step's fan-outs are cut into. Temporal allows 2,000 at once."""

_MESSAGE_CHARACTERS = 20_000
_NOTE_CHARACTERS = 2_000


def fault_of(error: FlockError) -> Failure:
    """An error on its way to another process."""
    failure = Failure.of(error)
    notes = [redact(note, ())[:_NOTE_CHARACTERS] for note in getattr(error, "__notes__", ())[:10]]
    return replace(failure, message=failure.message[:_MESSAGE_CHARACTERS], notes=notes, cause=_origin(error.__cause__))


def is_refusal(fault: Failure | None) -> bool:
    """Whether it says that the run no longer fits its flock, and so is as it was before the resume."""
    return fault is not None and fault.kind == "ResumeError"


def _origin(cause: BaseException | None) -> str:
    """With no lines of source, which may hold a key."""
    if cause is None or isinstance(cause, RemoteError):
        return str(cause or "")
    frames = [(frame.f_code, line) for frame, line in traceback.walk_tb(cause.__traceback__)][-10:]
    places = [f'  File "{code.co_filename}", line {line}, in {code.co_name}' for code, line in frames]
    return "\n".join([type(cause).__name__, *places])


@dataclass
class RunSettings:
    """What holds for every activity of a run."""

    key: str
    """New with each start, since a run's id may come back with other records."""
    flock: str
    start: str
    queue: str
    limits: dict[str, Any]
    cache: bool
    lost_after: float
    trace: dict[str, str] = field(default_factory=dict)
    """The span that started the run."""
    format: int = 1
    """Of its records."""
    owner: str | None = None
    session: str | None = None
    definition: str | None = None
    """A digest of the flock that began it."""
    also_returned: list[str] = field(default_factory=list)
    sample: int = 0
    skips_cache: bool = False
    """True if its caller turned the cache off, which also holds for a worker whose flock has it on."""


@dataclass
class Wait:
    due: float | None = None
    signal: str | None = None


@dataclass
class Progress:
    """A run's whole state: the workflow's argument, its result, and what it continues as new with."""

    terms: RunSettings
    queues: dict[str, str]
    """Each agent's task queue."""
    log: Log
    """The input and the finished steps."""
    step_log: Log
    """What the step under way has recorded."""
    next_agent: str
    steps: int
    usage: Usage
    seconds: float
    recent: list[str] = field(default_factory=list)
    """The end of the path, for the message at `max_steps`."""
    answers: dict[str, str] = field(default_factory=dict)
    status: str = "running"
    pauses: int = 0
    questions: list[str] = field(default_factory=list)
    fault: Failure | None = None
    """Why it failed, or why an answer was refused."""
    last_questions: list[str] = field(default_factory=list)
    """Those that were open before the last resume, and are again if that is refused."""
    by: str | None = None
    """Who gave the `answers`."""
    signals: list[Signal] = field(default_factory=list)
    """Those that no step has taken yet."""
    known_signals: list[str] = field(default_factory=list)
    """The ids of all that have come, so that a repeat counts once."""
    waits: dict[str, Wait] = field(default_factory=dict)
    """What the workflow itself can answer of the step's questions, by their ids."""
    woken_at: float = 0.0


@dataclass
class Resume:
    answers: dict[str, str] = field(default_factory=dict)
    """JSON text, by question id."""
    log: Log = field(default_factory=list)
    """The large values that the answers refer to."""
    limits: dict[str, Any] | None = None
    by: str | None = None
    woken_at: float = 0.0


@dataclass
class Share:
    """The items from `start` up to `stop` of the fan-out at `address`."""

    address: str
    start: int
    stop: int
    concurrency: int


@dataclass
class StepPart:
    """Which part of a step an activity takes. With no shares and no visits, all of it."""

    queue: str
    shares: list[Share] = field(default_factory=list)
    """One for each fan-out on the way down."""
    visits: list[str] = field(default_factory=list)
    """Nested steps that belong to this queue."""
    width: int = WIDTH
    room: int = ROOM
    inherited: Log = field(default_factory=list)
    log: Log = field(default_factory=list)
    waiting: list[str] = field(default_factory=list)
    """Questions that came up in the parts that it sent elsewhere."""
    faults: dict[str, Failure] = field(default_factory=dict)
    """What those parts failed with, to be raised at these addresses."""


@dataclass
class Job:
    number: int
    terms: RunSettings
    log: Log
    part: StepPart
    answers: dict[str, str]
    spent: Usage
    seconds: float | None
    by: str | None = None
    offers: dict[str, Signal] = field(default_factory=dict)
    """The signal for each question that waits for one. No other wait may take it, on whichever worker."""
    woken_at: float = 0.0


@dataclass
class Checkpoint:
    """What a running activity has recorded since its last one."""

    job: int
    index: int
    log: Log
    usage: Usage


@dataclass
class JobResult:
    outcome: Literal["step", "paused", "failed", "interrupted"]
    """A part that has done its share, or needs others to go on, is `paused` with no questions."""
    log: Log
    """Replaces the part's."""
    usage: Usage
    run_log: Log | None = None
    """Replaces the run's, if that had grown too long."""
    hand_off: list[str] = field(default_factory=list)
    """The next agent, and the outcome."""
    questions: list[str] = field(default_factory=list)
    fault: Failure | None = None
    faults: dict[str, Failure] = field(default_factory=dict)
    shares: list[Share] = field(default_factory=list)
    for_shares: Log = field(default_factory=list)
    """The step's records from before the fan-out."""
    lanes: int = 0
    """How many of the shares may run at once."""
    visits: dict[str, list[str]] = field(default_factory=dict)
    """Nested steps, by the queue that they need."""
    waits: dict[str, Wait] = field(default_factory=dict)
    taken: list[str] = field(default_factory=list)
    """The ids of the signals that it has taken."""
    slept: float = 0.0
