"""All the state of a run. Agents and routers hold none, so one flock serves many runs at once."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, TypeVar

from flock import events
from flock.address import ROOT, Address
from flock.common.names import Owner
from flock.engine.declare.definition import Definition
from flock.engine.declare.field import MISSING
from flock.engine.llm.conversation import Conversation
from flock.engine.run.recording import Inbox, Recorder, Replay
from flock.engine.run.secrets import Secrets
from flock.engine.run.state import State
from flock.errors import LimitError
from flock.handoff import HandOffRequest
from flock.limits import Budget
from flock.messages import ChatModel, Reply, Usage
from flock.results import Change, Effect, Note, Question, Result, Reusable, Reuse, Run, Status, Step

if TYPE_CHECKING:
    from flock.engine.declare.agent import AnyAgent
    from flock.engine.run.active_step import ActiveStep
    from flock.engine.run.makers import Maker

MAX_DEPTH = 32
_FAILED_CALLS_KEPT = 32
T = TypeVar("T")
RESTARTED = "restarted"


class Items(NamedTuple):
    """The calls of one fan-out."""

    place: Address
    addresses: Sequence[Address]
    """Item `n` is at `place/n`, unless the items have changed since some were recorded."""
    concurrency: int | None


class Runtime(Protocol):
    """Where steps happen. The loop itself does no I/O and reads no clock."""

    async def step(self, scope: Scope, agent: AnyAgent, arrival: HandOffRequest) -> Step: ...

    async def spread(self, active: ActiveStep, items: Items, item: Callable[[int], Awaitable[T]]) -> Sequence[T]:
        """The results of a fan-out. Each item is a call, and so may be made elsewhere."""


@dataclass(slots=True)
class CacheEntry:
    """A place in the step cache, with what it holds or is to hold."""

    reuse: Reuse
    values: dict[str, Any] | None = None
    delta: Sequence[Change] = ()
    """What the work wrote to the run's state."""
    is_known: bool = False
    """True if the work has been done before, even if it left no values."""
    place: Any = None
    """The cache's own notes on where it belongs."""
    usage: Usage = Usage()  # noqa: RUF009
    """What the work would take with no cache."""


class StepCache(Protocol):
    """One run's view of the step cache."""

    async def find(
        self, active: ActiveStep, part: Reusable, key: Mapping[str, Any], about: Mapping[str, Any] | None = None
    ) -> CacheEntry:
        """The next entry for this key that the run has not used. `about` only helps to say what has changed."""

    async def keep(self, entries: Sequence[CacheEntry]) -> None: ...

    async def drop(self, entries: Sequence[Reuse]) -> None: ...


class Store(Protocol):
    """Lasting values of a model, module or tool: JSON under a key, in a named space. It is part of the journal."""

    async def put(
        self,
        space: str,
        key: str,
        value: Any,
        *,
        owner: Owner | None = None,
        shared: bool = False,
        expires: bool = False,
    ) -> None:
        """Keep a value, in place of any under that key. It is deleted with its run, its session or its owner.

        `owner` names another owner than the run's. A `shared` value belongs to no run, so it must hold nobody's text.
        Pruning spares a value unless it `expires`. Raises `RunCancelledError` if the run has been deleted.
        """

    async def update(self, space: str, key: str, value: Any) -> None:
        """Change a value if it is still there. It keeps its number, and belongs to whom it did."""

    async def revision(self) -> str:
        """A text that changes whenever values are deleted with their run, session or owner, or by age.

        Whoever keeps values in memory reads them anew then.
        """

    async def get(self, space: str, key: str) -> Any:
        """The value, or None."""

    async def owner_of(self, space: str, key: str) -> str | None:
        """Whose the value is: empty if it is nobody's, and None if there is no such value."""

    async def read(self, space: str, after: int = 0, limit: int | None = None) -> list[tuple[int, str, Any]]:
        """A space's entries in the order of writing, each as a rising number, its key and its value."""

    async def delete(self, space: str, *keys: str) -> None:
        """Delete these entries."""


class Deferral(Protocol):
    """One run's requests to providers' batch APIs."""

    def for_call(
        self, maker: Maker, address: Address, model: ChatModel, content: object
    ) -> Callable[..., Reply | None] | None:
        """The request's `defer`, which pauses the run until the reply is in. None if the call is to be made live.

        `content` is all that decides the reply.
        """

    def notes_on(self, call: Address) -> list[Note]:
        """There is one if the call was given the reply to a request that has changed since it was sent."""

    def has_reply_in(self, step: Address) -> bool:
        """Whether a reply that has been paid for waits to be taken by that step."""

    def store(self, run: Run) -> None:
        """Keep the requests that the run waits on. It is called in the transaction that pauses or ends the run."""


class Tracer(Protocol):
    """Each method does the work that it is given inside a span. Replayed work never comes here."""

    async def run(self, scope: Scope, work: Awaitable[Result], resumed: bool) -> Result: ...

    async def step(self, scope: Scope, agent: AnyAgent, work: Awaitable[Step]) -> Step: ...

    async def effect(self, active: ActiveStep, effect: Effect, work: Awaitable[T]) -> T: ...


class FollowUp(NamedTuple):
    """A tool call that waits for its approval in a run of its own."""

    address: Address
    agent: str
    input: dict[str, Any]
    key: str
    call: Mapping[str, Any]


@dataclass(slots=True)
class RunState:
    """What all the scopes of one run share."""

    id: str
    runtime: Runtime
    deps: Any = None
    recorder: Recorder | None = None
    replay: Replay | None = None
    """None for a new run, of which nothing can be on record."""
    cache: StepCache | None = None
    uses_cache: bool | None = None
    """What its caller said, if that is not left to the flock."""
    listeners: Sequence[events.Listener] = ()
    streams_text: bool = False
    streams_guarded: bool = False
    """True if only an answer's text streams, and only once the output guards have passed it."""
    answers: dict[str, Any] = field(default_factory=dict)
    """Answers given to `resume`, by question id, until their questions come up."""
    answered_by: str | None = None
    inbox: Inbox | None = None
    deferral: Deferral | None = None
    woken_at: float = 0.0
    """A time by which its recorded waits count as due, if that is later than the clock's."""
    session_values: dict[str, Any] = field(default_factory=dict)
    """Those that this run has set. All of its steps and tools see them at once."""
    conversation: Conversation | None = None
    """The earlier turns of its session, or the caller's messages."""
    owner: str | None = None
    is_evaluation: bool = False
    open_store: Callable[[], Store] | None = None
    open_follow_up: Callable[[FollowUp], Awaitable[bool]] | None = None
    """Set for a session's turn. It says whether the call is new."""
    notes: tuple[Note, ...] = ()
    """For the next step to carry."""
    tracer: Tracer | None = None
    failed_calls: tuple[tuple[Exception, Effect], ...] = ()
    """The latest model and tool calls that raised, each after its error, to tell which of them ended the run."""
    also_returned: Sequence[str] = ()
    """The names of the values that its caller takes besides the last outputs, as with `run(output=)`."""
    forked_in: Sequence[str] = ()
    """The names that a fork has set, until the guards have seen them."""
    secrets: Secrets = field(init=False)

    def __post_init__(self) -> None:
        self.secrets = Secrets(self.deps)

    def emit(self, event: events.Event) -> None:
        for listener in self.listeners:
            listener(event)

    def note_failure(self, error: Exception, call: Effect) -> None:
        self.failed_calls = (*self.failed_calls[-_FAILED_CALLS_KEPT:], (error, call))

    def commit(self, *, may_wait: bool) -> Awaitable[None] | None:
        """Store what was recorded. With `may_wait` it is held back for as long as a resume could still be refused."""
        if not self.recorder or (may_wait and self.replay and self.replay.may_be_refused):
            return None
        return self.recorder.commit()


class Scope:
    """One pass through the loop: the run itself, or a call made inside one of its steps."""

    __slots__ = (
        *("budget", "caller", "definition", "depth", "guards", "input", "made_by", "outputs", "_prefix", "run"),
        *("steps", "task", "untrusted", "variables"),
    )

    def __init__(
        self,
        run: RunState,
        definition: Definition,
        budget: Budget,
        input: Mapping[str, Any],
        made_by: Maker | None = None,
        address: Address = ROOT,
    ) -> None:
        self.run = run
        self.definition = definition
        self.budget = budget
        self.input = input
        self.made_by = made_by
        """Who made the call that this scope is."""
        self.caller = caller = made_by.active if made_by else None
        self._prefix = f"{address}/" if address else ""
        self.depth: int = caller.scope.depth + 1 if caller else 0
        self.variables = State(dict(input), caller.variables if caller else None, starts_scope=True)
        self.guards = () if caller and definition.guards is caller.scope.definition.guards else definition.guards
        self.untrusted: frozenset[str] = definition.untrusted
        """The names that its flock, or that of a caller, declares as `Untrusted`."""
        if caller and caller.scope.untrusted:
            self.untrusted |= caller.scope.untrusted
        self.task: asyncio.Task[Any] | None = None
        """The task that takes its steps, which would cost each of them a system call to find."""
        self.steps: list[Step] = []
        self.outputs: dict[str, list[dict[str, Any]]] = {}
        if self.depth > MAX_DEPTH:
            raise LimitError(f"Agents call one another more than {MAX_DEPTH} deep.", limit="depth")

    @property
    def next_address(self) -> Address:
        return Address(f"{self._prefix}{len(self.steps)}")

    @property
    def is_at_start(self) -> bool:
        """True until a step has been taken. One that a restart gave up does not count."""
        return all(any(note.kind == RESTARTED for note in step.notes) for step in self.steps)

    def callers(self) -> Iterator[AnyAgent]:
        scope = self
        while scope.caller:
            yield scope.caller.agent
            scope = scope.caller.scope

    def commit(self, step: Step) -> None:
        self.variables.layer.update(step.outputs)
        if step.delta:
            self.variables.apply(step.delta)
        self.steps.append(step)
        if step.error is None:
            self.outputs.setdefault(step.agent, []).append(step.outputs)

    def named_output(self, name: str) -> Any:
        """The latest value of `agent.field`, here or in a calling scope; else `MISSING`."""
        for at, character in enumerate(name):
            if character == "." and (rounds := self.outputs.get(name[:at])):
                for outputs in reversed(rounds):
                    if name[at + 1 :] in outputs:
                        return outputs[name[at + 1 :]]
        return self.caller.scope.named_output(name) if self.caller else MISSING

    def snapshot(self, status: Status, pending: Sequence[Question] = ()) -> Run:
        usage = sum((step.usage for step in self.steps), Usage()) if self.caller else self.budget.usage
        return Run(self.run.id, status, self.steps, self.variables.snapshot(), usage, pending)
