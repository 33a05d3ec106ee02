"""A set of agents, and every way to run it."""

from __future__ import annotations

import os
import warnings
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, overload

from pydantic import BaseModel

from flock.common.threads import run_blocking
from flock.core.batch import Batch, run_rows
from flock.core.launch import Launch, answers_by_id, as_id, new_id
from flock.core.nested import NestedFlock
from flock.core.registry import AgentRegistry
from flock.core.streams import Stream, events_of
from flock.core.typed_output import Output, fill_output
from flock.engine.check.report import CheckReport
from flock.engine.declare.agent import AnyAgent, FlockAgent
from flock.engine.declare.definition import Definition
from flock.engine.declare.signature import Signature, as_dict
from flock.engine.declare.tool import Tool
from flock.errors import InputError, WiringError, nearest, shorten
from flock.events import Event, Listener
from flock.limits import Budget, Limits, require_prices
from flock.messages import ModelChoice
from flock.models import resolve_model
from flock.results import Drawn, Result

if TYPE_CHECKING:
    from flock.journal.store import Store
    from flock.temporal import Temporal

Start = str | AnyAgent | None
Input = Mapping[str, Any] | BaseModel | None


class Flock(Drawn):
    """Holds no run state, so one flock serves any number of runs at once.

    Each blocking method has an `_async` twin with the same arguments, and works inside a running loop.
    `start_agent` is a name or an agent, by default the first.
    """

    def __init__(
        self,
        name: str = "flock",
        *,
        model: ModelChoice = None,
        agents: Iterable[AnyAgent] = (),
        limits: Limits | None = None,
        deps: Any = None,
        callables: Mapping[str, Callable[..., Any]] | None = None,
        check: bool = True,
        journal: str | os.PathLike[str] | None = None,
        cache: bool = False,
        temporal: str | Temporal | None = None,
    ) -> None:
        if journal and not isinstance(journal, str | os.PathLike):
            raise WiringError(f"journal takes the path of a file, not {journal!r}.")
        self.name = name
        self.model = model
        self.limits = _checked(limits) or Limits()
        self.deps = deps
        self.callables = dict(callables or {})
        self.checks_first = check
        self.journal = journal
        self.cache = cache
        self.temporal = temporal
        self._registry = AgentRegistry([agents] if isinstance(agents, FlockAgent) else agents)
        self._journals: dict[str | None, Store] = {}

    @property
    def agents(self) -> Mapping[str, AnyAgent]:
        return MappingProxyType(self._registry.agents)

    def add_agent(self, agent: AnyAgent) -> AnyAgent:
        """Add an agent, in place of any with the same name."""
        self._registry.add(agent)
        return agent

    def as_agent(self, start_agent: Start = None, *, name: str | None = None, **options: Any) -> AnyAgent:
        """This flock as an agent of another. `options` are those of `FlockAgent`."""
        return NestedFlock(self._define, self._start(start_agent), name or self.name, **options)

    def as_tool(self, start_agent: Start = None, **options: Any) -> Tool:
        return self.as_agent(start_agent, **options).as_tool()

    def check(self, start_agent: Start = None, input_fields: Iterable[str] | None = None) -> CheckReport:
        """Follow every path, given the names that a run will supply (by default, the start agent's inputs)."""
        start = self._start(start_agent)
        if isinstance(input_fields, str):
            input_fields = Signature.of(input_fields).fields
        fields = start.required_inputs if input_fields is None else list(input_fields)
        return self._registry.analyse(self._define(), start, fields).report

    @overload
    def run(
        self, start_agent: Start = None, input: Input = None, *, output: type[Output], **options: Any
    ) -> Output: ...
    @overload
    def run(self, start_agent: Start = None, input: Input = None, *, output: None = None, **options: Any) -> Result: ...
    def run(self, start_agent: Start = None, input: Input = None, **options: Any) -> Any:
        """Run to the end and give the last agent's outputs. The options are those of `run_async`."""
        return run_blocking(self.run_async(start_agent, input, **options))

    @overload
    async def run_async(
        self,
        start_agent: Start = None,
        input: Input = None,
        *,
        output: type[Output],
        run_id: str | None = None,
        session: str | None = None,
        deps: Any = None,
        limits: Limits | None = None,
    ) -> Output: ...
    @overload
    async def run_async(
        self,
        start_agent: Start = None,
        input: Input = None,
        *,
        output: None = None,
        run_id: str | None = None,
        session: str | None = None,
        deps: Any = None,
        limits: Limits | None = None,
    ) -> Result: ...
    async def run_async(
        self,
        start_agent: Start = None,
        input: Input = None,
        *,
        output: type[BaseModel] | None = None,
        run_id: str | None = None,
        session: str | None = None,
        deps: Any = None,
        limits: Limits | None = None,
    ) -> Any:
        """`output` fills that class from the run's state instead. `deps` and `limits` replace the flock's.

        `session` continues that conversation, after any turn of it that is under way.
        """
        launch_at = partial(self._launch, input=input, deps=deps, limits=limits, output=output)
        result = await self._begin(launch_at, start_agent, run_id, session)
        return fill_output(output, result) if output else result

    def stream(
        self,
        start_agent: Start = None,
        input: Input = None,
        *,
        run_id: str | None = None,
        session: str | None = None,
        deps: Any = None,
        limits: Limits | None = None,
    ) -> Stream[Event]:
        """The run's events, for `for` or `async for`. The last is `RunFinished`, unless the run raises."""

        async def run(listener: Listener) -> Result:
            def launch_at(start: Start) -> Launch:
                return replace(self._launch(start, input, deps, limits), listeners=[listener], streams_text=True)

            return await self._begin(launch_at, start_agent, run_id, session)

        return Stream(events_of(run))

    def run_batch(
        self,
        start_agent: Start = None,
        inputs: Iterable[Input] = (),
        *,
        concurrency: int = 8,
        limits: Limits | None = None,
        batch_id: str | None = None,
        deps: Any = None,
    ) -> Batch:
        """One outcome a row, in order. `limits` cover the whole batch, on top of each run's own.

        With a journal, the same `batch_id` skips the finished rows and resumes the others.
        """
        if concurrency < 1:
            raise WiringError(f"concurrency is at least 1, not {concurrency}.")
        start, budget = self._start(start_agent), Budget(_checked(limits) or Limits(), "batch")
        own_steps = limits is None or limits.max_steps == Limits().max_steps
        row_limits = None if own_steps else replace(self.limits, max_steps=budget.limits.max_steps)
        if self.checks_first:  # Faults that no row could mend are raised now, once.
            analysis = self._registry.analyse(self._define(), start, ())
            self._registry.analyse(
                self._define(), start, [need.name for need in analysis.needs]
            ).report.raise_problems()
        if budget.limits.max_cost is not None:
            require_prices(self._registry.analyse(self._define(), start, ()).models())
        journal = self._open_journal() if batch_id and self.journal else None
        if journal and batch_id:
            budget.usage = journal.batch_usage(batch_id)

        async def run_row(index: int, row: Input) -> Result:
            launch = self._launch(start, row, deps, row_limits)
            launch.batch = budget
            if not (journal and batch_id):
                return await launch.begin()
            run_id = journal.row_id(batch_id, index, start.name, launch.input)
            if not journal.has(run_id):
                return await launch.begin(run_id, batch_id)
            await self._catch_up(run_id)
            return await self._resume(launch, run_id)

        return Batch(run_rows(inputs, run_row, concurrency, budget), inputs)

    stream_async = stream
    run_batch_async = run_batch

    def resume(self, run_id: str, answer: Any = None, *, limits: Limits | None = None, deps: Any = None) -> Result:
        """Go on after a crash, an error, a limit or a pause, repeating nothing that was recorded.

        `answer` answers the open question; when there are several, it maps their ids to answers.
        """
        return run_blocking(self.resume_async(run_id, answer, limits=limits, deps=deps))

    async def resume_async(
        self, run_id: str, answer: Any = None, *, limits: Limits | None = None, deps: Any = None
    ) -> Result:
        await self._catch_up(run_id := as_id(run_id))
        launch = self._relaunch(run_id, deps, limits)
        if answer is not None:
            launch.answers = answers_by_id(answer, self._open_journal().pending(run_id), run_id)
        return await self._resume(launch, run_id)

    def fork(self, run_id: str, step: int | str, values: Mapping[str, Any] | None = None, **options: Any) -> Result:
        """A new run from just before `step` (an index into `run.steps`, or an agent's name), with `values` set.

        The options are those of `fork_async`.
        """
        return run_blocking(self.fork_async(run_id, step, values, **options))

    async def fork_async(
        self,
        run_id: str,
        step: int | str,
        values: Mapping[str, Any] | None = None,
        *,
        limits: Limits | None = None,
        deps: Any = None,
    ) -> Result:
        if not isinstance(step, int | str):
            raise InputError(f"A step is given by its index or its agent's name, not as a {type(step).__name__}.")
        await self._catch_up(run_id := as_id(run_id))
        old, fork_id = self._relaunch(run_id, deps, limits, list(values or ())), new_id()
        declared = [n for a in self.agents.values() for n in (*a.input_signature.fields, *a.output_signature.fields)]
        for name in (values or {}).keys() - {*declared, *old.input}:
            warnings.warn(f"The fork sets {name!r}, which no agent declares. {nearest(name, declared)}", stacklevel=2)
        self._open_journal().fork(run_id, fork_id, step, values or {}, old.definition)
        return await self._relaunch(fork_id, deps, limits, list(values or ())).resume(fork_id)

    def __repr__(self) -> str:
        return f"Flock({self.name!r}, agents={shorten(repr(list(self.agents)))})"

    def _define(self, limits: Limits | None = None) -> Definition:
        return Definition(
            self.name, self._registry.agents, self.model, _checked(limits) or self.limits, self.callables, resolve_model
        )

    def _start(self, start_agent: Start) -> AnyAgent:
        agents = self._registry.agents
        if start_agent is None:
            if not agents:
                raise WiringError("The flock has no agents. Add one with add_agent.")
            return next(iter(agents.values()))
        if isinstance(start_agent, str):
            return agents.get(start_agent) or self._define().agent(start_agent)
        if agents.get(getattr(start_agent, "name", "")) is not start_agent:
            self.add_agent(start_agent)
        return start_agent

    def _launch(
        self,
        start_agent: Start,
        input: Input,
        deps: Any,
        limits: Limits | None,
        output: type[BaseModel] | None = None,
        also_given: Sequence[str] = (),
    ) -> Launch:
        """Everything that can be refused before a run starts is refused here."""
        start, values = self._start(start_agent), {} if input is None else as_dict(input)
        if not isinstance(values, dict) or not all(isinstance(name, str) for name in values):
            raise InputError(f"A run's input is a dict of `{start.input_signature}`, not {shorten(repr(input))}.")
        definition = self._define(limits)
        analysis = self._registry.analyse(definition, start, [*values, *also_given])
        if self.checks_first:
            analysis.report.raise_problems()
            if output:
                analysis.check_output(output).raise_problems()
        if definition.limits.max_cost is not None:
            require_prices(analysis.models())
        if self.temporal and deps is not None:
            raise WiringError("`deps` cannot travel to Temporal's workers. Give them to the workers' Flock(deps=...).")
        journal = self._open_journal() if self.journal or self.temporal or analysis.may_pause else None
        cache, deps = self._open_journal() if self.cache else None, self.deps if deps is None else deps
        return Launch(definition, start, dict(values), deps, journal, cache, limits, self._cluster())

    def _cluster(self) -> Temporal | None:
        if not self.temporal:
            return None
        from flock.temporal import Temporal

        return Temporal.of(self.temporal)

    async def _catch_up(self, run_id: str) -> None:
        if cluster := self._cluster():
            from flock.temporal.client import catch_up

            await catch_up(cluster, run_id, self._open_journal())

    def _begin(
        self, launch_at: Callable[[Start], Launch], start_agent: Start, run_id: str | None, session: str | None
    ) -> Awaitable[Result]:
        launch = launch_at(start_agent)
        if session is None:
            return launch.begin(run_id)
        from flock.core.sessions import take_turn

        return take_turn(replace(launch, journal=self._open_journal()), launch_at, session, run_id)

    def _relaunch(self, run_id: str, deps: Any, limits: Limits | None, also_given: Sequence[str] = ()) -> Launch:
        journal = self._open_journal()
        start, input, forked_in = journal.beginning(run_id, self._define())
        launch = self._launch(start, input, deps, limits or journal.own_limits(run_id), None, [*forked_in, *also_given])
        return replace(launch, journal=journal, own_limits=limits)

    async def _resume(self, launch: Launch, run_id: str) -> Result:
        ended = self._open_journal().ended_run(run_id, launch.definition)
        return Result(ended) if ended else await launch.resume(run_id)

    def _open_journal(self) -> Store:
        """With no file, paused runs and the step cache are kept in memory."""
        from flock.journal.store import Store

        path = os.fspath(self.journal) if self.journal else None
        return self._journals.get(path) or self._journals.setdefault(path, Store(path))


def _checked(limits: Limits | None) -> Limits | None:
    if limits is not None and not isinstance(limits, Limits):
        raise WiringError(f"limits takes Limits(...), not {limits!r}.")
    return limits
