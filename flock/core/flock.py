"""A set of agents, and every way to run it."""

from __future__ import annotations

import copy
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import datetime
from types import MappingProxyType, UnionType
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self, TypedDict, Unpack, overload

from flock import events
from flock.common.files import refuse_empty
from flock.common.names import Owner, owner_key
from flock.common.threads import run_blocking
from flock.common.times import Duration
from flock.core.registry import AgentRegistry
from flock.core.runs.service import Chat, ForkPoint, Input, RunService, Start
from flock.core.runs.streams import Stream, events_of
from flock.engine.check.report import CheckReport
from flock.engine.declare.agent import AnyAgent, FlockAgent
from flock.engine.declare.definition import DEFAULT_NAME, Edits, RunGuard
from flock.engine.declare.module import FlockModule
from flock.engine.declare.signature import Signature
from flock.engine.declare.tool import Tool
from flock.engine.run.scope import Store
from flock.errors import WiringError, shorten
from flock.limits import Limits, checked_limits
from flock.messages import Message, ModelChoice
from flock.results import Drawn, Output, Question, Result

if TYPE_CHECKING:
    from flock.core.batch.options import Deferred
    from flock.core.batch.outcomes import Batch
    from flock.core.runs.answers import What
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

    It holds no run state, so one flock serves any number of runs at once. Each blocking method that runs something has
    an `_async` twin, and works inside a running loop too.

    Args:
        name: What its runs, sessions and batches are stored under.
        model: A `Model` or its name, for the agents that have none. By default `$FLOCK_MODEL`, or the embedded model.
        agents: The first is where a run starts unless told otherwise. Agents that they hold as objects join too.
        limits: The most that each run may spend.
        deps: Your application's own object, which tools and agents find as `context.deps`. It is never stored.
        callables: Functions that routers and YAML files refer to by name.
        check: False starts a run without first following every path for missing inputs.
        journal: A file's path or a `postgresql://` URL, where runs are recorded so that they can be resumed.
        cache: True reuses the steps of earlier runs whose inputs and definitions are the same.
        temporal: A Temporal server's address, to run there.
        modules: Hooks around every agent's work.
        guards: What checks each run's input and final outputs.
        deps_for: Makes `deps` from a run's owner and input, wherever none are given.
        description: What it is for, where it is offered as a tool.
        shares_with: The names of other flocks on its journal whose sessions and batches it may continue.
        after_untrusted: Whether to "ask" a person about, or to "deny", a call that acts after outsiders' text.

    Raises:
        WiringError: A setting cannot work, or two different agents have one name.

    Example:
        >>> model = ScriptedModel([{"text": "Bees dance."}, {"title": "The dance"}])
        >>> write = FlockAgent("write", input="topic", output="text", router="name")
        >>> name = FlockAgent("name", input="text", output="title")
        >>> Flock(model=model, agents=[write, name]).run(input={"topic": "bees"}).title
        'The dance'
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
        """Make this flock one agent of another, with its own agents' names, limits and guards.

        Args:
            start_agent: Where its runs start. By default its first agent.
            name: The agent's name. By default the flock's.
            options: Those of `FlockAgent`, such as `router`.
        """
        from flock.core.nested import NestedFlock

        service = self.run_service
        if self.description is not None:
            options.setdefault("description", self.description)
        return NestedFlock(service.definition, service.start_agent(start_agent), name or self.name, **options)

    def as_tool(self, start_agent: Start = None, **options: Any) -> Tool:
        """Make this flock a tool that a model can call. It takes the arguments of `as_agent`."""
        return self.as_agent(start_agent, **options).as_tool()

    def check(self, start_agent: Start = None, input_fields: Iterable[str] | None = None) -> CheckReport:
        """Find faults before anything runs or is paid for, by following every path through the flock.

        Args:
            start_agent: An agent or its name. By default the flock's first.
            input_fields: The names that a run will supply. By default the start agent's inputs.

        Returns:
            The problems, the warnings, the most model calls that a run can make, and where untrusted text can reach.

        Example:
            >>> write = FlockAgent("write", input="topic", output="text", router="name")
            >>> name = FlockAgent("name", input="txet", output="title")
            >>> len(Flock(agents=[write, name]).check().problems)
            1
        """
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
        """Run the flock from `start_agent` until it finishes or pauses.

        Args:
            start_agent: An agent or its name. By default the flock's first.
            input: The first values of the run, as a dict or a Pydantic object.
            output: A class to fill from the run's values, and to return in place of a `Result`.
            run_id: The id to record it under. By default a new one.
            session: The conversation that this run continues, after any turn of it that is under way.
            messages: The conversation so far, from a caller who keeps it.
            withdraw: True drops a question that the session is waiting on.
            owner: Whose run it is. Sessions, cached steps and memories are never shared between owners.
            deps: In place of the flock's.
            limits: Changes those of the flock's limits that it names.
            cache: In place of the flock's setting.

        Returns:
            The last agent's outputs. `result.run` has the status, the steps, the usage and any open questions.

        Raises:
            WiringError: The check found a fault, so nothing ran.
            FlockError: A step failed, a guard refused or a limit was reached. `error.run` is the run so far.

        Example:
            >>> @agent(output="total")
            ... def add(a: int, b: int) -> int:
            ...     return a + b
            >>> result = Flock(agents=[add]).run(input={"a": 1, "b": 2})
            >>> result.total, result.run.status
            (3, 'finished')
        """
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
        """`run`, to be awaited."""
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
    ) -> Stream[events.Event]:
        """Run the flock, and hear of each step, tool call and piece of text as it happens.

        It takes the arguments of `run`, and raises what that does. Use it with `for` or `async for`. The last event is
        `RunFinished`, whose `result` is what `run` would have returned.

        Example:
            >>> from flock.agents import TextAgent
            >>> from flock.events import TextDelta
            >>> flock = Flock(model=ScriptedModel("Hello."), agents=[TextAgent("greet")])
            >>> [event.text for event in flock.stream(input={"message": "Hi"}) if isinstance(event, TextDelta)]
            ['Hello.']
        """

        async def run(listener: events.Listener) -> Result:
            prepared = self.run_service.prepare(start_agent, input, deps, limits, owner)
            prepared.listeners = [listener]
            prepared.uses_cache = cache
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
        """Run the flock on many rows side by side, and give one `Outcome` for each. A row that fails stops no other.

        Args:
            start_agent: An agent or its name. By default the flock's first.
            inputs: The rows, each the input of one run.
            concurrency: How many rows run at once.
            limits: What the whole batch may spend.
            batch_id: With a journal, the same id skips the finished rows and resumes the others.
            deps: In place of the flock's.
            owner: Whose rows they are.
            ordered: False gives the outcomes as they end.
            deferred: True asks the models through their providers' batch APIs, at half the price and in waves that
                may each take a day. It needs a journal.
            deadline: When to cancel what a deferred batch still has out, and ask it live.

        Example:
            >>> @agent(output="twice")
            ... def double(n: int) -> int:
            ...     return 2 * n
            >>> [outcome.result.twice for outcome in Flock(agents=[double]).run_batch(inputs=[{"n": 1}, {"n": 2}])]
            [2, 4]
        """
        from flock.core.batch.options import Deferred
        from flock.core.batch.rows import batch_of

        options = Deferred.of(deferred, deadline)
        given = inputs, concurrency, limits, batch_id, deps, owner
        return batch_of(self.run_service, start_agent, *given, ordered=ordered, deferred=options)

    def estimate(self, start_agent: Start = None, inputs: Iterable[Input] = (), **options: Any) -> Estimate:
        """What `run_batch` would cost on these rows, before you pay for them.

        Args:
            start_agent: An agent or its name. By default the flock's first.
            inputs: The rows, each the input of one run.
            options: Those of `flock.evaluation.estimate`, such as `sample`, the number of rows to really run.
        """
        return Flock.estimator()(self, start_agent, inputs, **options)

    def resume(self, what: What, answer: Any = None, **options: Unpack[ResumeOptions]) -> Result:
        """Go on after a crash, an error, a limit or a pause, repeating nothing that was recorded.

        Args:
            what: A `Question`, a `Run` or a run's id.
            answer: For that question, or for the one that the `Run` shows. With only an id, give
                `{question.id: answer}` once the run has asked more than one.
            by: Who answers.
            restart_at: Give up the step under way and go on at this agent, which is told what the step's tools did.
            deps: Needed again if the run began with its own.
            limits: New limits, as for a run that has reached one.
            owner: Only this owner's run is found.

        Raises:
            UnknownRunError: There is no such run.
            ConflictError: The question is not open any more, or another process holds the run.
            ResumeError: The flock no longer fits the run.

        Example:
            >>> from flock.agents import HumanAgent
            >>> flock = Flock(agents=[HumanAgent("review", description="Publish it?", input="text", output="ok: bool")])
            >>> (question,) = flock.run(input={"text": "Bees dance."}).run.pending
            >>> flock.resume(question, {"ok": True}).ok
            True
        """
        return run_blocking(self.resume_async(what, answer, **options))

    async def resume_async(self, what: What, answer: Any = None, **options: Unpack[ResumeOptions]) -> Result:
        """`resume`, to be awaited."""
        return await self.run_service.resume(what, answer, **options)

    def stream_resume(self, what: What, answer: Any = None, **options: Unpack[ResumeOptions]) -> Stream[events.Event]:
        """`resume`, as the events of what is still to happen."""
        return Stream(events_of(lambda heard: self.run_service.resume(what, answer, listeners=[heard], **options)))

    def questions(self, *, owner: Owner | None = None, to: str | None = None) -> list[Question]:
        """The questions that its paused runs wait on, oldest first: all, one owner's, or those put `to` the staff."""
        return self.run_service.questions(owner, to)

    def signal(
        self, run_id: str, name: str, value: Any = None, *, key: str | None = None, owner: Owner | None = None
    ) -> None:
        """Give a run what its `context.wait_for(name)` waits for, or will. A server or `wake` then continues it.

        Args:
            run_id: The run that is to get it.
            name: The signal's name.
            value: Its content.
            key: Signals with the same key count once, so a sender may try again.
            owner: Only this owner's run is found.

        Raises:
            InputError: The value does not fit what the run is waiting for.
            ConflictError: The run has ended.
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

        Args:
            run_id: The run to steer.
            text: The message.
            key: Messages with the same key count once, so a sender may try again.
            owner: Only this owner's run is found.
            deps: For the input guards, in place of the flock's.

        Raises:
            GuardError: A guard refused the text.
            ConflictError: The run ended before a model had seen it.
        """
        run_blocking(self.send_async(run_id, text, key=key, owner=owner, deps=deps))

    async def send_async(
        self, run_id: str, text: str, *, key: str | None = None, owner: Owner | None = None, deps: Any = None
    ) -> None:
        """`send`, to be awaited."""
        from flock.core.runs.steering import send_message

        await send_message(self.run_service, run_id, text, key, owner, deps)

    def cancel(self, run_id: str, *, owner: Owner | None = None) -> None:
        """End a running or paused run for good, in whichever process it is. Its caller gets `RunCancelledError`.

        With an `owner`, only that owner's run is found. Raises `UnknownRunError` if there is no such run.
        """
        run_blocking(self.cancel_async(run_id, owner=owner))

    async def cancel_async(self, run_id: str, *, owner: Owner | None = None) -> None:
        """`cancel`, to be awaited."""
        await self.run_service.cancel(run_id, owner=owner)

    def fork(
        self, run_id: str, step: ForkPoint, values: Mapping[str, Any] | None = None, **options: Unpack[ContinueOptions]
    ) -> Result:
        """Try a recorded run again from one of its steps, as a new run that does not pay for the steps before it.

        Args:
            run_id: The run to start from. It stays as it is.
            step: An index into `run.steps` or an agent's name. It may also be one of a step's `children` or `effects`,
                or the address of one, to redo one item of a fan-out, or a tool loop from one of its model calls.
            values: Values to set just before that step.
            options: `deps`, `limits` and `owner`, as for `resume`.

        Raises:
            UnknownRunError: There is no such run.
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
        """A conversation's messages, oldest first, with tool calls, their results, and a turn that is waiting.

        Args:
            session: The conversation's name.
            owner: Whose it is.
        """
        self.run_service.require_own_session(session, owner)
        return self.run_service.journal().messages(session, owner=owner)

    def sessions(self, *, owner: Owner | None = None, limit: int = 50) -> list[SessionSummary]:
        """Its conversations, the one that was used last first.

        Args:
            owner: Only those of this owner and of those beneath it. By default everyone's.
            limit: The most to list.
        """
        return self.run_service.store().latest_sessions(limit, flock=[*self.run_service.names], within=owner_key(owner))

    def forget_session(self, session: str, *, owner: Owner | None = None) -> Removed:
        """Delete a conversation, its runs and all that they stored, and say how much. A turn in flight is cancelled.

        Args:
            session: The conversation's name.
            owner: Whose it is.
        """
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
