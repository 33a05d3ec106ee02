"""All the state of a run. Agents and routers hold none, so one flock serves many runs at once."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

from flock.engine.declare.definition import Definition
from flock.engine.declare.field import MISSING
from flock.engine.llm.history import Turn
from flock.engine.run.state import State
from flock.errors import LimitError
from flock.events import Event, Listener
from flock.handoff import HandOffRequest
from flock.limits import Budget
from flock.messages import Usage
from flock.results import Effect, Failure, Question, Result, Reusable, Run, Status, Step

if TYPE_CHECKING:
    from flock.engine.declare.agent import AnyAgent
    from flock.engine.run.active_step import ActiveStep

MAX_DEPTH = 32
T = TypeVar("T")


class Runtime(Protocol):
    """Where steps happen. The loop itself does no I/O and reads no clock."""

    async def step(self, scope: Scope, agent: AnyAgent, arrival: HandOffRequest) -> Step: ...

    async def spread(
        self, active: ActiveStep, address: str, count: int, item: Callable[[int], Awaitable[T]], concurrency: int | None
    ) -> Sequence[T]:
        """The results of a fan-out whose item `n` is a call at `address/n`, and so may be made elsewhere."""


class Recorder(Protocol):
    """One run's part of a journal. A record that does not fit the request raises `JournalError`."""

    def find_step(self, scope: Scope, agent: AnyAgent) -> Step | None: ...

    def add_step(self, scope: Scope, step: Step) -> None: ...

    def find_effect(self, wanted: Effect) -> Effect | None: ...

    def add_effect(self, effect: Effect) -> None: ...

    def find_failure(self, address: str) -> Failure | None: ...

    def add_failure(self, failure: Failure) -> None: ...

    def spent_under(self, address: str) -> Usage:
        """What a call had used before the run was resumed."""

    async def secure(self) -> None:
        """Wait until all that was added would survive a crash."""

    def digest(self, request: Any) -> str: ...

    def end(self, run: Run, error: BaseException | None) -> None: ...


class StepCache(Protocol):
    """One run's view of the step cache."""

    async def reuse(
        self,
        active: ActiveStep,
        part: Reusable,
        identity: Mapping[str, Any],
        compute: Callable[[], Awaitable[Any]],
    ) -> Any:
        """An earlier value for the same identity, or else the computed one, which is then kept."""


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
    turns: Sequence[Turn] | None = None
    """The session's earlier turns; None outside a session."""
    identities: dict[Any, Any] = field(default_factory=dict)
    """Each agent's description for the cache, worked out once a run."""
    tracer: Tracer | None = None

    def emit(self, event: Event) -> None:
        for listener in self.listeners:
            listener(event)


class Scope:
    """One pass through the loop: the run itself, or a call made inside one of its steps."""

    __slots__ = ("budget", "caller", "definition", "depth", "input", "outputs", "prefix", "run", "steps", "variables")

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
        self.steps: list[Step] = []
        self.outputs: dict[str, list[dict[str, Any]]] = {}
        if self.depth > MAX_DEPTH:
            raise LimitError(f"Agents call one another more than {MAX_DEPTH} deep.", limit="depth")

    @property
    def next_address(self) -> str:
        return f"{self.prefix}{len(self.steps)}"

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
