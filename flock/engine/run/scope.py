"""All the state of a run. Agents and routers hold none, so one flock serves many runs at once."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

from flock.engine.declare.definition import Definition
from flock.engine.declare.field import MISSING
from flock.engine.declare.signature import Signature
from flock.engine.llm.history import Conversation
from flock.engine.run.state import State
from flock.errors import LimitError
from flock.events import Event, Listener
from flock.handoff import HandOffRequest
from flock.limits import Budget
from flock.messages import Usage
from flock.results import Change, Effect, Failure, Note, Question, Result, Reusable, Reuse, Run, Status, Step

if TYPE_CHECKING:
    from flock.engine.declare.agent import AnyAgent
    from flock.engine.run.active_step import ActiveStep

MAX_DEPTH = 32
T = TypeVar("T")
RESTARTED = "restarted"


class Runtime(Protocol):
    """Where steps happen. The loop itself does no I/O and reads no clock."""

    async def step(self, scope: Scope, agent: AnyAgent, arrival: HandOffRequest) -> Step: ...

    async def spread(
        self, active: ActiveStep, address: str, count: int, item: Callable[[int], Awaitable[T]], concurrency: int | None
    ) -> Sequence[T]:
        """The results of a fan-out whose item `n` is a call at `address/n`, and so may be made elsewhere."""


class Recorder(Protocol):
    """One run's part of a journal. A record that does not fit the request raises `ResumeError`."""

    counts_together: bool
    """True for a run that release 0.1 began, in which a step's makers shared one count."""

    def find_step(self, scope: Scope, agent: AnyAgent) -> Step | None: ...

    def add_step(self, scope: Scope, step: Step) -> None: ...

    def find_effect(self, wanted: Effect) -> Effect | None: ...

    def add_effect(self, effect: Effect) -> None: ...

    def find_failure(self, address: str) -> Failure | None: ...

    def add_failure(self, failure: Failure) -> None: ...

    def find_question(self, address: str) -> Question | None:
        """What a person was asked there. Its `inputs` are empty if release 0.1 asked, which showed no defaults."""

    def same_inputs(self, address: str, signature: Signature, inputs: Any) -> Any:
        """The step's inputs as they were first validated, with the defaults that were made then."""

    def has_tool_call(self, address: str) -> bool:
        """Whether a tool was called there, or a person was asked about one."""

    def require_used(self, address: str, maker: str | None = None) -> None:
        """Raise unless every tool call recorded under the address, or only each of that maker, has been met again."""

    def shared_address(self, slot: str, request: Any) -> str | None:
        """Where the request stands, if release 0.1 recorded just that one at this place in the agent's count."""

    def spent_under(self, address: str) -> Usage:
        """What a call had used before the run was resumed."""

    def commit(self, *, may_wait: bool = False) -> Awaitable[None] | None:
        """Store what was added, and give what to await for that, if anything.

        With `may_wait` it is held back for as long as the resume could still be refused.
        """

    async def secure(self) -> None:
        """Wait until all that was added would survive a crash, even where `commit` does not."""

    def digest(self, request: Any) -> str: ...

    def end(self, run: Run, error: BaseException | None) -> Awaitable[None] | None: ...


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


class StepCache(Protocol):
    """One run's view of the step cache."""

    async def find(
        self, active: ActiveStep, part: Reusable, key: Mapping[str, Any], about: Mapping[str, Any] | None = None
    ) -> CacheEntry:
        """The next entry for this key that the run has not used. `about` only helps to say what has changed."""

    async def keep(self, entries: Sequence[CacheEntry]) -> None: ...


class Store(Protocol):
    """Lasting values of a model, module or tool: JSON under a key, in a named space. It is part of the journal."""

    async def put(self, space: str, key: str, value: Any, *, owner: str | None = None) -> None:
        """Keep a value, in place of any under that key. It is deleted with all else of its `owner`."""

    async def get(self, space: str, key: str) -> Any:
        """The value, or None."""

    async def read(self, space: str, after: int = 0, limit: int | None = None) -> list[tuple[int, str, Any]]:
        """A space's entries in the order of writing, each as a rising number, its key and its value."""

    async def delete(self, space: str, *keys: str) -> None:
        """Delete these entries."""


class Tracer(Protocol):
    """Each method does the work that it is given inside a span. Replayed work never comes here."""

    async def run(self, scope: Scope, work: Awaitable[Result], resumed: bool) -> Result: ...

    async def step(self, scope: Scope, agent: AnyAgent, work: Awaitable[Step]) -> Step: ...

    async def effect(self, active: ActiveStep, effect: Effect, work: Awaitable[T]) -> T: ...


@dataclass(slots=True)
class RunState:
    """What all the scopes of one run share."""

    id: str
    runtime: Runtime
    deps: Any = None
    recorder: Recorder | None = None
    cache: StepCache | None = None
    listeners: Sequence[Listener] = ()
    streams_text: bool = False
    answers: dict[str, Any] = field(default_factory=dict)
    """Answers given to `resume`, by question id, until their questions come up."""
    conversation: Conversation | None = None
    """The earlier turns of its session, or the caller's messages."""
    owner: str | None = None
    open_store: Callable[[], Store] | None = None
    is_new: bool = False
    """True if nothing can be on record yet, so that nothing is looked for."""
    notes: tuple[Note, ...] = ()
    """For the next step to carry."""
    tracer: Tracer | None = None

    def emit(self, event: Event) -> None:
        for listener in self.listeners:
            listener(event)


class Scope:
    """One pass through the loop: the run itself, or a call made inside one of its steps."""

    __slots__ = (
        *("budget", "caller", "definition", "depth", "guards", "input", "is_exact", "outputs", "prefix", "run"),
        *("steps", "task", "variables"),
    )

    def __init__(
        self,
        run: RunState,
        definition: Definition,
        budget: Budget,
        input: Mapping[str, Any],
        caller: ActiveStep | None = None,
        address: str = "",
    ) -> None:
        self.run = run
        self.definition = definition
        self.budget = budget
        self.input = input
        self.caller = caller
        self.prefix = f"{address}/" if address else ""
        self.depth: int = caller.scope.depth + 1 if caller else 0
        self.variables = State(dict(input), caller.variables if caller else None, starts_scope=True)
        self.guards = () if caller and definition.guards is caller.scope.definition.guards else definition.guards
        self.is_exact = False
        """Whether a resume must call it with the same inputs again, as Python code must."""
        self.task: asyncio.Task[Any] | None = None
        """The task that takes its steps, which would cost each of them a system call to find."""
        self.steps: list[Step] = []
        self.outputs: dict[str, list[dict[str, Any]]] = {}
        if self.depth > MAX_DEPTH:
            raise LimitError(f"Agents call one another more than {MAX_DEPTH} deep.", limit="depth")

    @property
    def next_address(self) -> str:
        return f"{self.prefix}{len(self.steps)}"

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
