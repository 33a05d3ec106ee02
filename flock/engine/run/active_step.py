"""A step in progress, and the addresses of its effects."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Iterator, Mapping, Sequence, Set
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from flock.common.threads import acting_task
from flock.engine.declare.field import MISSING
from flock.engine.run.state import State
from flock.handoff import HandOffRequest
from flock.results import Effect, Failure, Reuse, Step, position

if TYPE_CHECKING:
    from flock.engine.declare.agent import AnyAgent
    from flock.engine.run.scope import Scope

T = TypeVar("T")


class Shortlist(NamedTuple):
    """What a router that is unsure passes on to the next one."""

    likeliest: Mapping[str, Sequence[str]]
    """Agents, each with examples of what it takes."""
    ruled_out: Set[str]


class ActiveStep:
    """Nothing in it counts until its scope commits it."""

    outputs: dict[str, Any] | None = None
    shortlist: Shortlist | None = None
    failures: tuple[Failure, ...] = ()
    """Calls that have failed, until the step shows that it has survived them."""
    degraded = False
    """True once a call inside it has failed or fallen back, which makes its result unfit for the cache."""
    _counts: dict[str, int] | None = None
    _tasks: set[asyncio.Task[Any]] | None = None

    def __init__(self, scope: Scope, agent: AnyAgent, address: str, variables: State) -> None:
        self.scope = scope
        self.agent = agent
        self.address = self._base = address
        self.variables = variables
        self.inputs: dict[str, Any] = {}
        self.effects: list[Effect] = []
        self.children: list[Step] = []
        self.cache: list[Reuse] = []
        self._owner = asyncio.current_task() if scope.run.recorder else None

    def lookup(self, name: str) -> Any:
        """The latest value of that exact name, else a named agent's output, else `MISSING`."""
        value = self.variables.get(name, MISSING)
        if value is not MISSING or "." not in name:
            return value
        field = name.removeprefix(f"{self.agent.name}.")
        if self.outputs and field != name and field in self.outputs:
            return self.outputs[field]
        return self.scope.named_output(name)

    def next_address(self, request: Any = None) -> str:
        """Where the next effect is recorded, which must never depend on timing.

        The step's own effects are numbered in order. Those of tasks that it starts have no fixed order, so
        each is known by its `request`, and by how many of the same came before.
        """
        recorder, series = self.scope.run.recorder, ""
        if recorder:
            self.record_failures()
            if acting_task() is not self._owner:
                series = f"{recorder.digest(request)[:12]}."
        counts = self._counts = self._counts or {}
        counts[series] = counts.get(series, 0) + 1
        return f"{self._base}/{series}{counts[series] - 1}"

    @contextmanager
    def numbered_apart(self) -> Iterator[None]:
        """Within this, any number of effects take up one position."""
        inner, outer = self.next_address(), (self._base, self._counts)
        self._base, self._counts = inner, None
        try:
            yield
        finally:
            self._base, self._counts = outer

    def record_failures(self) -> None:
        """The step goes on after them, so a resume must meet them again to take the same way."""
        failures, self.failures = self.failures, ()
        if recorder := self.scope.run.recorder:
            for failure in failures:
                recorder.add_failure(failure)

    def degrade(self) -> None:
        self.degraded = True
        if self.scope.caller:
            self.scope.caller.degrade()

    def branch(self, address: str, variables: State | None = None) -> ActiveStep:
        """The same step, counting its effects from another address, and with its own writes if given."""
        branch = ActiveStep(self.scope, self.agent, address, self.variables if variables is None else variables)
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

    async def watching(self, work: Awaitable[T]) -> T:
        """Do `work` in a task that may be the agent's own, and so must not outlive a failed step."""
        task, self._tasks = asyncio.current_task(), self._tasks or set()
        assert task
        self._tasks.add(task)
        try:
            return await work
        finally:
            self._tasks.discard(task)

    def stop_tasks(self) -> None:
        for task in self._tasks or ():
            task.cancel()
