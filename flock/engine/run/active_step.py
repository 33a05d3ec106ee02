"""A step in progress."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Coroutine, Iterator, Mapping, Sequence, Set
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from flock.address import ROUTER, Address
from flock.common.threads import acting_task
from flock.engine.declare.field import MISSING
from flock.engine.declare.module import overrides
from flock.engine.run.makers import Maker, named, part_name
from flock.engine.run.pause import Paused
from flock.engine.run.state import State, WatchedState
from flock.engine.run.tasks import CallsUnderWay
from flock.errors import Failure, stops_the_run
from flock.handoff import HandOffRequest
from flock.results import Change, Effect, Note, Reuse, Step, in_order
from flock.trust import Marks, joined

if TYPE_CHECKING:
    from flock.engine.declare.agent import AnyAgent
    from flock.engine.declare.module import FlockModule
    from flock.engine.run.retries import EarlierAttempts
    from flock.engine.run.scope import CacheEntry, Scope

T = TypeVar("T")
THE_STEP = "flock.step"
ALL_VALUES = "flock.state"
INSTRUCTIONS = "instructions"
"""The maker of the calls that an agent's `instructions` function makes."""


class Shortlist(NamedTuple):
    """What a router that is unsure passes on to the next one."""

    likeliest: Mapping[str, Sequence[str]]
    """Agents, each with examples of what it takes."""
    ruled_out: Set[str]


class ActiveStep:
    """A step while it is taken. Nothing in it counts until its scope commits it."""

    outputs: dict[str, Any] | None = None
    additions: HandOffRequest | None = None
    """The hand-off that led to it, if that has added inputs or instructions."""
    shortlist: Shortlist | None = None
    modules: Sequence[tuple[str, FlockModule]] = ()
    """Outermost first, each after the name that its effects are counted under."""
    failures: tuple[tuple[Address, Failure, asyncio.Task[Any] | None], ...] = ()
    """Calls that have failed, each with its task, until the step shows that it has survived them."""
    cut_off: Mapping[str | None, BaseException] = {}
    """The errors, such as a limit's, that have stopped its acting calls half-way, by the call's key."""
    degraded = False
    """True once a call inside it has failed or fallen back, which makes its result unfit for the cache."""
    read_context = False
    """True once its code has looked beyond its inputs, which does the same."""
    read_by_router: Set[str] = frozenset()
    """The names of the values that its router has looked at, with `THE_STEP` and `ALL_VALUES`."""
    collects_failures = False
    """True if its fan-out gives failed items as results, as with `errors_into`."""
    to_cache: tuple[CacheEntry, ...] = ()
    """Replies that are kept once the code that asked for them has accepted them."""
    whole: ActiveStep | None = None
    """For a tool call's branch, the step itself."""
    is_unrepeatable = False
    """True for a tool's call that may change something, and so must not pause unless its author has it do so."""
    origin: Address | None = None
    """For the branch of a call that is tried again, its first attempt."""
    read_names: set[str] | None = None
    """For a tool call's branch, those of the values that it has read."""
    earlier_attempts: EarlierAttempts | None = None
    tool_writes: Sequence[Change] = ()
    """What its tools have written, which stands even if it fails."""
    session_writes: Sequence[str] = ()
    """For a tool call's branch, the session's values that it has set."""
    marks: Marks = {}  # noqa: RUF012
    """Of the untrusted text that it has read. A tool call's branch has those of its step, and its own."""
    joined_marks: Marks = {}  # noqa: RUF012
    """Of what the agents that it has called have given or written."""
    may_meet_marks = False
    """False if it began where nothing can be marked, which spares it the work of following marks."""
    marked_until = 0
    """How many of its writes have their marks."""
    has_followed_up = False
    """True once it has made the call that its run awaits, since a subclass may run the loop again."""
    notes_by_kind: dict[str, Note] | None = None
    calls: CallsUnderWay | None = None
    """Those that its code has made through its context."""
    _makers: dict[str, Maker] | None = None

    def __init__(self, scope: Scope, agent: AnyAgent, address: Address, variables: State) -> None:
        self.scope = scope
        self.agent = agent
        self.address = address
        self.variables = variables
        self.inputs: dict[str, Any] = {}
        self.effects: list[Effect] = []
        self.children: list[Step] = []
        self.cache: list[Reuse] = []
        self.task = scope.task or acting_task()
        self.made_by = scope.made_by
        """Who called its agent, or for a branch, its tool."""

    def lookup(self, name: str) -> Any:
        """The latest value of that exact name, else a named agent's output, else `MISSING`."""
        value = self.variables.get(name, MISSING)
        if value is not MISSING or "." not in name:
            return value
        field = name.removeprefix(f"{self.agent.name}.")
        if self.outputs and field != name and field in self.outputs:
            return self.outputs[field]
        return self.scope.named_output(name)

    @property
    def outermost(self) -> ActiveStep:
        """The run's own step that it is part of."""
        return self.scope.caller.outermost if self.scope.caller else self

    @property
    def is_pure(self) -> bool:
        """A pure agent's promise covers the agents that it calls."""
        return self.agent.pure or bool(self.scope.caller and self.scope.caller.is_pure)

    @property
    def has_model_hooks(self) -> bool:
        return any(overrides(module, "around_model") for _, module in self.modules)

    def read(self, *marks: Marks) -> None:
        """It has read something with these marks."""
        if any(marks):
            self.marks = joined(self.marks, *marks)

    def has_maker(self, name: str) -> bool:
        """Whether the step still has a router or a part of that name."""
        agent = self.agent
        parts = (*dict(self.modules), *dict(named(self.scope.guards)), *(part_name(tool.name) for tool in agent.tools))
        return name in ("", INSTRUCTIONS, *parts) or (name == ROUTER and agent.handoff_router is not None)

    def maker(self, name: str = "") -> Maker:
        """The agent itself, or the router or module of that name."""
        makers = self._makers = self._makers or {}
        return makers.get(name) or makers.setdefault(name, Maker(self, name))

    @property
    def notes(self) -> list[Note]:
        return list(((self.whole or self).notes_by_kind or {}).values())

    def note(self, kind: str, text: str) -> None:
        step = self.whole or self
        step.notes_by_kind = (step.notes_by_kind or {}) | {kind: Note(kind, text)}

    def note_failure(self, address: Address, failure: Failure) -> None:
        self.failures += ((address, failure, acting_task()),)

    def record_failures(self) -> None:
        """The step goes on after them, so a resume must meet them again. One task cannot go on after another's."""
        task = acting_task()
        failures = self.failures
        self.failures = ()
        for address, failure, its_task in failures:
            if task is not its_task and self.task not in (task, its_task) and not _has_ended_well(its_task):
                self.failures += ((address, failure, its_task),)
            elif recorder := self.scope.run.recorder:
                recorder.add_failure(address, failure)

    async def keep_replies(self) -> None:
        entries = self.to_cache
        self.to_cache = ()
        if entries and (cache := self.scope.run.cache):
            await cache.keep(entries)

    def degrade(self) -> None:
        self.degraded = True
        if outer := self.whole or self.scope.caller:
            outer.degrade()

    def branch(self, address: Address, made_by: Maker | None) -> ActiveStep:
        """The same step for one tool call, with an address and writes of its own."""
        branch = ActiveStep(self.scope, self.agent, address, variables := WatchedState(self.variables))
        branch.read_names = variables.read_names
        branch.inputs = self.inputs
        branch.modules = self.modules
        branch.whole = self.whole or self
        branch.task = acting_task()
        branch.made_by = made_by
        branch.marks = self.marks
        branch.effects = self.effects
        branch.children = self.children
        branch.cache = self.cache
        return branch

    def keep_tool_writes(self, delta: Sequence[Change]) -> None:
        if delta:
            self.variables.write(*delta)
            self.tool_writes = [*self.tool_writes, *delta]

    def adopt(self, effects: Sequence[Effect], children: Sequence[Step]) -> None:
        """Take over what was done in a call that has no finished step to show it."""
        self.effects += effects
        self.children += children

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
            sorted(self.children, key=in_order) if self.children else (),
            self.cache or (),
            error,
            0.0,
            0.0,
            list(self.notes_by_kind.values()) if self.notes_by_kind else (),
        )

    def close(self, hand_off: HandOffRequest, error: str | None) -> Step:
        """Its makers refer back to it, which would leave the whole run to the garbage collector."""
        if not (self.calls and self.calls.tasks):
            self._makers = None
        return self.finish(hand_off, error)

    def watching(self, work: Awaitable[T]) -> Coroutine[Any, Any, T]:
        """Do `work` in a task that may be the agent's own, and so must not outlive a failed step."""
        self.calls = self.calls or CallsUnderWay()
        return self.calls.watch(work)

    def raise_pause(self) -> None:
        """Code that has caught a pause, as `gather(return_exceptions=True)` does, has paused all the same."""
        if self.calls and self.calls.pauses:
            raise Paused.joined(self.calls.pauses)

    @contextmanager
    def pausing(self) -> Iterator[None]:
        """The same for the code within it, however that ends, unless it is cancelled."""
        try:
            yield
        except (Exception, BaseExceptionGroup):
            self.raise_pause()
            raise
        self.raise_pause()

    async def give_up(self, error: BaseException) -> None:
        """It has failed. Afterwards it lists all that it has done, also what a resume had not yet come back to."""
        if self.calls:
            await self.calls.stop()
        if (replay := self.scope.run.replay) and not stops_the_run(error):
            effects, children = replay.work_under(self.address)
            steps = {step.address for step in self.children}
            calls = {effect.address.call for effect in self.effects}
            self.adopt(
                [e for e in effects if e.address.call not in calls and steps.isdisjoint(e.address.ancestors())],
                [step for step in children if steps.isdisjoint((step.address, *step.address.ancestors()))],
            )


def _has_ended_well(task: asyncio.Task[Any] | None) -> bool:
    return bool(task and task.done() and not task.cancelled() and task.exception() is None)
