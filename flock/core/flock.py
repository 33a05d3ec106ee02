"""A set of agents, and every way to run it."""

from __future__ import annotations

import copy
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import datetime
from types import MappingProxyType, UnionType
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self, TypedDict, Unpack, overload

from flock.common.files import refuse_empty
from flock.common.names import Owner, owner_key
from flock.common.threads import run_blocking
from flock.common.times import Duration
from flock.core.batch.options import Deferred
from flock.core.batch.outcomes import Batch
from flock.core.batch.rows import batch_of
from flock.core.nested import DEFAULT_NAME, NestedFlock
from flock.core.registry import AgentRegistry
from flock.core.runs.answers import What
from flock.core.runs.service import Chat, ForkPoint, Input, RunService, Start
from flock.core.runs.streams import Stream, events_of
from flock.engine.check.report import CheckReport
from flock.engine.declare.agent import AnyAgent, FlockAgent
from flock.engine.declare.definition import Edits, RunGuard
from flock.engine.declare.module import FlockModule
from flock.engine.declare.signature import Signature
from flock.engine.declare.tool import Tool
from flock.engine.run.scope import Store
from flock.errors import WiringError, shorten
from flock.events import Event, Listener
from flock.limits import Limits, checked_limits
from flock.messages import Message, ModelChoice
from flock.results import Drawn, Output, Question, Result

if TYPE_CHECKING:
    from flock.evaluation import Estimate
    from flock.journal import Removed, SessionSummary
    from flock.temporal import Temporal


class ContinueOptions(TypedDict, total=False):
    """The keywords of `fork`, which `run` and `resume` take too."""

    deps: Any
    limits: Limits | None
    owner: Owner | None


class ResumeOptions(ContinueOptions, total=False):
    """The keywords of `resume`."""

    by: str | None
    restart_at: Start


class RunOptions(ContinueOptions, total=False):
    """The keywords of `run`."""

    run_id: str | None
    session: str | None
    messages: Sequence[Message] | None
    withdraw: bool
    cache: bool | None


class Flock(Drawn):
    """A set of agents, with the model, limits and journal that they run under.

    It holds no run state, so one flock serves any number of runs at once.

    Each blocking method that runs something has an `_async` twin, and works inside a running loop.
    `start_agent` is a name or an agent, by default the first.
    """

    estimator: ClassVar[Callable[[], Callable[..., Estimate]]]
    """Gives the function behind `estimate`, which belongs to a layer above."""
    description: str | None = None
    """What it is for, where it is offered as a tool."""
    modules: Sequence[FlockModule] = ()
    """Those of every agent, outside each agent's own."""
    guards: Sequence[RunGuard] = ()
    """What checks each run's input and final outputs."""
    deps_for: Callable[[str | None, Mapping[str, Any]], Any] | None = None
    """Makes `deps` from a run's owner and input wherever none are given: on a resume, a restart or a worker."""
    after_untrusted: Literal["ask", "deny"] = "ask"
    """What becomes of a call that needs approval only because its model has read untrusted text."""
    shares_with: Sequence[str] = ()
    """The names of other flocks on its journal whose sessions and batches it may read and continue."""

    def __init__(
        self,
        name: str = DEFAULT_NAME,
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
        modules: Iterable[FlockModule] | None = None,
        guards: Iterable[RunGuard] | None = None,
        deps_for: Callable[[str | None, Mapping[str, Any]], Any] | None = None,
        description: str | None = None,
        shares_with: Sequence[str] | None = None,
        after_untrusted: Literal["ask", "deny"] | None = None,
    ) -> None:
        self.name = name
        self.model = model
        self.limits = limits or Limits()
        given = {"description": description, "modules": modules, "guards": guards, "deps_for": deps_for}
        for setting, value in given.items():  # A subclass may have set them.
            setattr(self, setting, getattr(self, setting) if value is None else value)
        self.shares_with = shares_with or self.shares_with
        self.after_untrusted = after_untrusted or self.after_untrusted
        self.deps = deps
        self.callables = dict(callables or {})
        self.checks_first = check
        self.journal = journal
        self.cache = cache
        self.temporal = temporal
        self.run_service = RunService(self, AgentRegistry([agents] if isinstance(agents, FlockAgent) else agents))
        """What servers, commands and workers run it through."""

    def __copy__(self) -> Self:
        other = object.__new__(type(self))
        vars(other).update(vars(self), run_service=RunService(other, self.run_service.registry, self.run_service))
        return other

    def __setattr__(self, name: str, value: Any) -> None:
        """A setting is checked wherever it is given, and holds from the next run on."""
        if name == "modules":
            value = _listed(value, "module", "around_model")
        elif name == "guards":
            value = _listed(value, "guard", "check_input")
        elif name == "shares_with":
            value = _names(value)
        elif name == "limits":
            value = checked_limits(value)
        elif name == "journal" and value and not isinstance(value, str | os.PathLike):
            raise WiringError(f"journal takes the path of a file or a postgresql:// URL, not {value!r}.")
        elif name == "journal":
            refuse_empty("The journal's path", value)
        elif name == "after_untrusted" and value not in ("ask", "deny"):
            raise WiringError(f"after_untrusted is 'ask' or 'deny', not {value!r}.")
        elif name == "deps_for" and not (value is None or callable(value)):
            raise WiringError(f"deps_for is a function of a run's owner and input, not {value!r}.")
        if name in ("modules", "guards") and "run_service" in vars(self):  # A flock around this one is checked anew.
            Edits.count += 1
        super().__setattr__(name, value)

    @property
    def agents(self) -> Mapping[str, AnyAgent]:
        """By name: those that were added, and all that they hand off to or call as objects."""
        return MappingProxyType(self.run_service.registry.agents)

    @property
    def store(self) -> Store:
        """The lasting values of its models, modules and tools, as `context.store` has them."""
        return self.run_service.values()

    def add_agent(self, agent: AnyAgent) -> AnyAgent:
        """Add an agent, in place of any with the same name, also inside fan-outs, routers and lists of tools."""
        self.run_service.registry.add(agent)
        return agent

    def as_agent(self, start_agent: Start = None, *, name: str | None = None, **options: Any) -> AnyAgent:
        """This flock as an agent of another. `options` are those of `FlockAgent`."""
        service = self.run_service
        if self.description is not None:
            options.setdefault("description", self.description)
        return NestedFlock(service.definition, service.start_agent(start_agent), name or self.name, **options)

    def as_tool(self, start_agent: Start = None, **options: Any) -> Tool:
        """This flock as a tool of an agent."""
        return self.as_agent(start_agent, **options).as_tool()

    def check(self, start_agent: Start = None, input_fields: Iterable[str] | None = None) -> CheckReport:
        """Follow every path, given the names that a run will supply (by default, the start agent's inputs)."""
        start = self.run_service.start_agent(start_agent)
        if isinstance(input_fields, str):
            input_fields = Signature.of(input_fields).fields
        fields = start.required_inputs if input_fields is None else list(input_fields)
        return self.run_service.analyse(start, fields).report

    @overload
    def run(
        self, start_agent: Start = None, input: Input = None, *, output: type[Output], **options: Unpack[RunOptions]
    ) -> Output: ...
    @overload
    def run(
        self, start_agent: Start = None, input: Input = None, *, output: UnionType, **options: Unpack[RunOptions]
    ) -> Any: ...
    @overload
    def run(
        self, start_agent: Start = None, input: Input = None, *, output: None = None, **options: Unpack[RunOptions]
    ) -> Result: ...
    def run(self, start_agent: Start = None, input: Input = None, **options: Any) -> Any:
        """Run to the end and give the last agent's outputs. The options are those of `run_async`."""
        return run_blocking(self.run_async(start_agent, input, **options))

    @overload
    async def run_async(
        self, start_agent: Start = None, input: Input = None, *, output: type[Output], **options: Unpack[RunOptions]
    ) -> Output: ...
    @overload
    async def run_async(
        self, start_agent: Start = None, input: Input = None, *, output: UnionType, **options: Unpack[RunOptions]
    ) -> Any: ...
    @overload
    async def run_async(
        self, start_agent: Start = None, input: Input = None, *, output: None = None, **options: Unpack[RunOptions]
    ) -> Result: ...
    async def run_async(
        self,
        start_agent: Start = None,
        input: Input = None,
        *,
        output: Any = None,
        run_id: str | None = None,
        session: str | None = None,
        messages: Sequence[Message] | None = None,
        withdraw: bool = False,
        owner: Owner | None = None,
        deps: Any = None,
        limits: Limits | None = None,
        cache: bool | None = None,
    ) -> Any:
        """`output` fills that class from the run's state instead. `deps`, `limits` and `cache` override the flock's.

        `session` continues that conversation, after any turn of it that is under way; with `withdraw`, a question
        that it waits on is dropped. `messages` are the conversation so far, from a caller who keeps it. `owner` is
        whose run it is: sessions, cached steps and memories are never shared between owners.
        """
        service = self.run_service
        chat = None if session is None and messages is None else Chat(session, messages, withdraw)
        prepared = service.prepare(start_agent, input, deps, limits, owner, output)
        prepared.uses_cache = cache
        result = await service.start(prepared, run_id, chat)
        return result if output is None else result.run.read(output)

    def stream(
        self,
        start_agent: Start = None,
        input: Input = None,
        *,
        run_id: str | None = None,
        session: str | None = None,
        messages: Sequence[Message] | None = None,
        withdraw: bool = False,
        owner: Owner | None = None,
        deps: Any = None,
        limits: Limits | None = None,
        cache: bool | None = None,
    ) -> Stream[Event]:
        """The run's events, for `for` or `async for`. The last is `RunFinished`, unless the run raises."""

        async def run(listener: Listener) -> Result:
            prepared = self.run_service.prepare(start_agent, input, deps, limits, owner)
            prepared.listeners, prepared.uses_cache = [listener], cache
            return await self.run_service.start(prepared, run_id, Chat(session, messages, withdraw))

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
        owner: Owner | None = None,
        ordered: bool = True,
        deferred: bool | Deferred | None = False,
        deadline: Duration | datetime | None = None,
    ) -> Batch:
        """One outcome a row: in order, or with `ordered=False` as they end. `limits` cover the whole batch.

        The same `batch_id` skips the finished rows and resumes the others, wherever they now stand. It needs a journal.
        So does `deferred`, which asks the models through their providers' batch APIs, at half the price and in waves
        that may each take a day. What is still out at the `deadline` is cancelled and asked live.
        """
        options = Deferred.of(deferred, deadline)
        given = inputs, concurrency, limits, batch_id, deps, owner
        return batch_of(self.run_service, start_agent, *given, ordered=ordered, deferred=options)

    def estimate(self, start_agent: Start = None, inputs: Iterable[Input] = (), **options: Any) -> Estimate:
        """What `run_batch` would cost on these rows. The options are those of `flock.evaluation.estimate`."""
        return Flock.estimator()(self, start_agent, inputs, **options)

    def resume(self, what: What, answer: Any = None, **options: Unpack[ResumeOptions]) -> Result:
        """Go on after a crash, an error, a limit or a pause, repeating nothing that was recorded.

        `what` is a `Question`, a `Run` or a run's id, and `answer` is for that question, or the one that this `Run`
        shows. With only an id, give `{question.id: answer}` once the run has asked more than one.

        `by` names who answers. `restart_at` gives up the step under way and goes on at that agent, which is told what
        the step's tools did. A run that began with `deps` needs them again. With an `owner`, only that owner's run is
        found. Raises `ConflictError` if the question is not open any more, and `ResumeError` if the flock no longer
        fits the run.
        """
        return run_blocking(self.resume_async(what, answer, **options))

    async def resume_async(self, what: What, answer: Any = None, **options: Unpack[ResumeOptions]) -> Result:
        """`resume`, to be awaited."""
        return await self.run_service.resume(what, answer, **options)

    def stream_resume(self, what: What, answer: Any = None, **options: Unpack[ResumeOptions]) -> Stream[Event]:
        """`resume`, as the events of what is still to happen."""
        return Stream(events_of(lambda heard: self.run_service.resume(what, answer, listeners=[heard], **options)))

    def questions(self, *, owner: Owner | None = None, to: str | None = None) -> list[Question]:
        """The questions that its paused runs wait on, oldest first: all, one owner's, or those put `to` the staff."""
        return self.run_service.questions(owner, to)

    def signal(
        self, run_id: str, name: str, value: Any = None, *, key: str | None = None, owner: Owner | None = None
    ) -> None:
        """Give a run what its `context.wait_for(name)` waits for, or will. A server or `wake` then continues it.

        A repeated `key` counts once. Raises `InputError` if the value does not fit what the run is waiting for, and
        `ConflictError` if the run has ended.
        """
        run_blocking(self.signal_async(run_id, name, value, key=key, owner=owner))

    async def signal_async(
        self, run_id: str, name: str, value: Any = None, *, key: str | None = None, owner: Owner | None = None
    ) -> None:
        """`signal`, to be awaited."""
        from flock.core.runs.waking import send_signal

        await send_signal(self.run_service, run_id, name, value, key, owner)

    def wake(self, now: datetime | float | None = None) -> list[Result]:
        """Continue the runs whose timer is due, whose signal has come or whose question has expired.

        Gives their results. A server does this by itself.
        A run that cannot go on is a warning. `now` stands for the clock, in tests.
        """
        return run_blocking(self.wake_async(now))

    async def wake_async(self, now: datetime | float | None = None) -> list[Result]:
        """`wake`, to be awaited."""
        from flock.core.runs.waking import wake

        return await wake(self.run_service, now)

    def send(
        self, run_id: str, text: str, *, key: str | None = None, owner: Owner | None = None, deps: Any = None
    ) -> None:
        """Steer a run that is under way, from any process. Its model sees the message before its next call.

        Raises `GuardError` if a guard refuses the text, and `ConflictError` if the run ends before a model has seen it.
        """
        run_blocking(self.send_async(run_id, text, key=key, owner=owner, deps=deps))

    async def send_async(
        self, run_id: str, text: str, *, key: str | None = None, owner: Owner | None = None, deps: Any = None
    ) -> None:
        """`send`, to be awaited."""
        from flock.core.runs.steering import send_message

        await send_message(self.run_service, run_id, text, key, owner, deps)

    def cancel(self, run_id: str, *, owner: Owner | None = None) -> None:
        """End a running or paused run for good, in whichever process it is. Its caller gets `RunCancelledError`."""
        run_blocking(self.cancel_async(run_id, owner=owner))

    async def cancel_async(self, run_id: str, *, owner: Owner | None = None) -> None:
        """`cancel`, to be awaited."""
        await self.run_service.cancel(run_id, owner=owner)

    def fork(
        self, run_id: str, step: ForkPoint, values: Mapping[str, Any] | None = None, **options: Unpack[ContinueOptions]
    ) -> Result:
        """A new run from just before `step`, with `values` set.

        `step` is an index into `run.steps` or an agent's name. It may also be one of a step's `children` or `effects`,
        or the address of one. So a fork can redo one item of a fan-out, or a tool loop from one of its model calls.
        """
        return run_blocking(self.fork_async(run_id, step, values, **options))

    async def fork_async(
        self,
        run_id: str,
        step: ForkPoint,
        values: Mapping[str, Any] | None = None,
        *,
        limits: Limits | None = None,
        deps: Any = None,
        owner: Owner | None = None,
    ) -> Result:
        """`fork`, to be awaited."""
        return await self.run_service.fork(run_id, step, values or {}, limits=limits, deps=deps, owner=owner)

    def messages(self, session: str, *, owner: Owner | None = None) -> list[Message]:
        """A conversation's messages, oldest first, with tool calls, their results, and a turn that is waiting."""
        self.run_service.require_own_session(session, owner)
        return self.run_service.journal().messages(session, owner=owner)

    def sessions(self, *, owner: Owner | None = None, limit: int = 50) -> list[SessionSummary]:
        """Its conversations, the one that was used last first: everyone's, or all within an `owner`."""
        return self.run_service.store().latest_sessions(limit, flock=[*self.run_service.names], within=owner_key(owner))

    def forget_session(self, session: str, *, owner: Owner | None = None) -> Removed:
        """Delete a conversation, its runs and all that they stored, and say how much. A turn in flight is cancelled."""
        from flock.core.runs.forgetting import forget_session

        return forget_session(self.run_service, session, owner)

    def forget_owner(self, owner: Owner) -> Removed:
        """Delete all that any flock has stored for an owner and those beneath it, and cancel their runs in flight."""
        from flock.core.runs.forgetting import forget_owner

        return forget_owner(self.run_service, owner)

    def with_agents(self, agents: Iterable[AnyAgent]) -> Self:
        """A copy that has these agents in place of its own. It shares the journal, even one in memory."""
        other = copy.copy(self)
        other.run_service.registry = self.run_service.registry.with_agents(agents)
        return other

    def __repr__(self) -> str:
        return f"Flock({self.name!r}, agents={shorten(repr(list(self.agents)))})"


def _listed(given: Any, kind: str, method: str) -> tuple[Any, ...]:
    is_several = isinstance(given, Iterable) and not isinstance(given, str)
    parts = tuple(given) if is_several else () if given is None else (given,)
    for part in parts:
        if isinstance(part, type) or not hasattr(part, method):
            raise WiringError(f"Expected a {kind}, not {part!r}.")
    return parts


def _names(given: Any) -> tuple[str, ...]:
    names = tuple(given) if isinstance(given, list | tuple | set) else (given,)
    if not all(isinstance(name, str) for name in names):
        raise WiringError(f"shares_with takes the names of flocks, not {shorten(repr(given))}.")
    return names
