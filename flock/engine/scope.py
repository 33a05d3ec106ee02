"""All the state of a run. Agents and routers hold none, so one flock serves many runs at once."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Protocol

from flock.engine.chat import Usage
from flock.engine.conversation import Turn
from flock.engine.definition import Definition
from flock.engine.errors import LimitError
from flock.engine.events import Event, Listener
from flock.engine.field import MISSING
from flock.engine.handoff import HandOffRequest
from flock.engine.limits import Budget
from flock.engine.results import Effect, Question, Reusable, Reuse, Run, Status, Step, position
from flock.engine.variables import Variables

if TYPE_CHECKING:
    from flock.engine.agent import AnyAgent

MAX_DEPTH = 32


class Runtime(Protocol):
    """Where steps happen. The loop itself does no I/O and reads no clock."""

    async def step(self, scope: Scope, agent: AnyAgent, arrival: HandOffRequest) -> Step: ...


class Recorder(Protocol):
    """One run's part of a journal. A record that does not fit the request raises `JournalError`."""

    def find_step(self, scope: Scope, agent: AnyAgent) -> Step | None: ...

    def add_step(self, scope: Scope, step: Step) -> None: ...

    def find_effect(self, wanted: Effect) -> Effect | None: ...

    def add_effect(self, effect: Effect) -> None: ...

    def end(self, run: Run, error: BaseException | None) -> None: ...


class StepCache(Protocol):
    """One run's view of the step cache."""

    async def reuse(
        self,
        draft: Draft,
        part: Reusable,
        identity: Mapping[str, Any],
        compute: Callable[[], Awaitable[Any]],
    ) -> Any:
        """An earlier value for the same identity, or else the computed one, which is then kept."""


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
        caller: Draft | None = None,
        address: str = "",
    ) -> None:
        self.run = run
        self.definition = definition
        self.budget = budget
        self.input = input
        self.caller = caller
        self.prefix = f"{address}/" if address else ""
        self.depth: int = caller.scope.depth + 1 if caller else 0
        self.variables = Variables(dict(input), caller.variables if caller else None, starts_scope=True)
        self.steps: list[Step] = []
        self.outputs: dict[str, list[dict[str, Any]]] = {}
        if self.depth > MAX_DEPTH:
            raise LimitError(f"Agents call one another more than {MAX_DEPTH} deep.", limit="depth")

    @property
    def next_address(self) -> str:
        return f"{self.prefix}{len(self.steps)}"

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


class Draft:
    """A step in progress. Nothing in it counts until the scope commits it."""

    __slots__ = (
        "_base",
        "_lanes",
        "address",
        "agent",
        "cache",
        "children",
        "effects",
        "inputs",
        "outputs",
        "scope",
        "variables",
    )

    def __init__(self, scope: Scope, agent: AnyAgent, address: str, variables: Variables) -> None:
        self.scope = scope
        self.agent = agent
        self.address = self._base = address
        self.variables = variables
        self.inputs: dict[str, Any] = {}
        self.outputs: dict[str, Any] | None = None
        self.effects: list[Effect] = []
        self.children: list[Step] = []
        self.cache: list[Reuse] = []
        self._lanes: dict[asyncio.Task[Any] | None, list[int]] = {}

    def lookup(self, name: str) -> Any:
        """The latest value of that exact name, else a named agent's output, else `MISSING`."""
        value = self.variables.get(name, MISSING)
        if value is not MISSING or "." not in name:
            return value
        field = name.removeprefix(f"{self.agent.name}.")
        if self.outputs and field != name and field in self.outputs:
            return self.outputs[field]
        return self.scope.named_output(name)

    def next_address(self) -> str:
        """The position of the next effect. Each task counts for itself, so that timing cannot shift it."""
        lane = self._lanes.setdefault(asyncio.current_task(), [len(self._lanes), -1])
        lane[1] += 1
        return f"{self._base}/{lane[0]}.{lane[1]}" if lane[0] else f"{self._base}/{lane[1]}"

    @contextmanager
    def numbered_apart(self) -> Iterator[None]:
        """Within this, any number of effects take up one position."""
        inner, outer = self.next_address(), (self._base, self._lanes)
        self._base, self._lanes = inner, {}
        try:
            yield
        except BaseException:
            self.stop_tasks()
            raise
        finally:
            self._base, self._lanes = outer

    def branch(self, address: str, variables: Variables | None = None) -> Draft:
        """The same step, counting its effects from another address, and with its own writes if given."""
        branch = Draft(self.scope, self.agent, address, self.variables if variables is None else variables)
        branch.inputs, branch.effects = self.inputs, self.effects
        branch.children, branch.cache = self.children, self.cache
        return branch

    def finish(self, hand_off: HandOffRequest, error: str | None) -> Step:
        # Empty tuples are shared, where empty lists would stay in memory for every step of a long run.
        return Step(
            self.address,
            self.agent.name,
            self.inputs,
            self.outputs or {},
            self.variables.delta or (),
            hand_off,
            self.effects or (),
            sorted(self.children, key=position) if self.children else (),
            self.cache or (),
            error,
        )

    def stop_tasks(self) -> None:
        """Cancel the tasks that the agent's own code started and left behind."""
        for task in self._lanes:
            if task and task is not asyncio.current_task():
                task.cancel()
