"""What agents, modules, tools and routers see of the run."""

from __future__ import annotations

import inspect
import weakref
from collections.abc import Awaitable, Callable, Coroutine, Generator, Mapping, Sequence
from contextvars import ContextVar
from datetime import datetime
from functools import partial
from types import UnionType
from typing import TYPE_CHECKING, Any, Generic, overload

from pydantic import BaseModel
from typing_extensions import TypeVar

from flock import events
from flock.address import ROUTER
from flock.common.names import owner_of
from flock.common.threads import for_caller, invoke, is_in_thread
from flock.common.times import Duration, moment_of
from flock.engine.declare.definition import Definition
from flock.engine.declare.field import MISSING
from flock.engine.declare.signature import Signature
from flock.engine.llm.conversation import Turn, conversation_of, guarded_conversation
from flock.engine.llm.model_call import MAX_RETRIES, ModelCall
from flock.engine.run import calls, effects, marking
from flock.engine.run.active_step import ALL_VALUES, THE_STEP, ActiveStep, Shortlist
from flock.engine.run.identity import Call, key_of
from flock.engine.run.makers import Maker
from flock.engine.run.scope import Store
from flock.engine.run.state import State, WatchedInputs
from flock.engine.run.strays import LOST_THREAD, possible_callers
from flock.errors import FlockError, InputError
from flock.handoff import HandOffRequest
from flock.limits import Priced
from flock.messages import ChatModel, JsonSchema, Message, ModelChoice, Reply, Request, Schema, Usage
from flock.results import REJECTED, Audience, Effect, Result, Step
from flock.trust import Marks, marked, marks_in, without_marks

if TYPE_CHECKING:
    from flock.engine.declare.agent import AnyAgent
    from flock.engine.declare.tool import Tool

Deps = TypeVar("Deps", default=Any, covariant=True)
T = TypeVar("T")
Shape = TypeVar("Shape", bound=BaseModel)

if TYPE_CHECKING:  # To a type checker, each is both the value and something that gives the value when awaited.

    class _Call(Coroutine[Any, Any, T]):
        def __await__(self) -> Generator[Any, None, T]: ...
        def send(self, value: Any) -> Any: ...
        def throw(self, *error: Any) -> Any: ...
        def close(self) -> None: ...

    class AwaitableResult(Result, _Call[Result]): ...

    class AwaitableReply(Reply[T], _Call[Reply[T]]): ...

    class AwaitableAnswer(dict[str, Any], _Call[dict[str, Any]]): ...


class FlockContext(Generic[Deps]):
    """One step's view of its run. In `FlockContext[Shop]`, `deps` is a `Shop`.

    Writes take effect when the step ends, and not at all if it fails; a tool's stand with its result. Methods
    that wait, such as `call`, `complete` and `ask`, are awaited in an `async def`. A plain `def` gets their results.
    """

    __slots__ = ("_active", "_maker_or_name")

    def __init__(self, active: ActiveStep, maker: Maker | str = "") -> None:
        self._active = active
        self._maker_or_name = maker

    @property
    def _maker(self) -> Maker:
        maker = self._maker_or_name
        return self._active.maker(maker) if isinstance(maker, str) else maker

    def _reading(self, what: str = "") -> ActiveStep:
        """The step, for a look beyond its inputs."""
        if not self._maker_or_name:
            self._active.read_context = True
        elif what and self._maker_or_name == ROUTER:
            self._active.read_by_router = {*self._active.read_by_router, what}
        return self._active

    def _reading_all(self) -> ActiveStep:
        if marking.is_wary(active := self._reading()):
            active.read(marking.marks_of_all(active))
        return active

    def _read(self, messages: Sequence[Message]) -> list[Message]:
        self._active.read(marks_in(messages))
        return list(map(without_marks, messages))

    @property
    def untrusted(self) -> Marks:
        """The untrusted text that this step has read so far, by source. It is empty if there is none."""
        return self._reading().marks

    def distrust(self, source: str, text: str = "") -> None:
        """Say that this step has read text from outsiders, as from a store of your own. All that it makes is marked.

        Args:
            source: The name under which questions and the check show it.
            text: What was read, for the person who is asked.
        """
        self._reading().read(marked(source, text))

    def was_given(self, address: str) -> bool:
        """Whether this web address stood in the input, the history or a tool's result before any model wrote it."""
        from flock.engine.run.given_addresses import was_given

        return was_given(self._reading(), address)

    @property
    def run_id(self) -> str:
        """The id of the run."""
        return self._reading().scope.run.id

    @property
    def deps(self) -> Deps:
        """The application's own object. It is never journaled or prompted."""
        return self._reading().scope.run.deps  # type: ignore[no-any-return]

    @property
    def agent(self) -> AnyAgent:
        """The agent that takes this step, with what the hand-off added to it."""
        return self._active.agent

    @property
    def definition(self) -> Definition:
        """The flock that the step belongs to: its agents, limits and callables."""
        return self._active.scope.definition

    @property
    def step(self) -> Step:
        """This step so far, with its effects, children and notes. A router that reads it answers for those notes."""
        return self._reading(THE_STEP).finish(HandOffRequest(), None)

    @property
    def callers(self) -> list[AnyAgent]:
        """The agents whose calls led to this step, innermost first."""
        return list(self._reading().scope.callers())

    @property
    def run_input(self) -> Mapping[str, Any]:
        """What the run, or the call that this step belongs to, was given."""
        active = self._reading()
        input = self._watched(active.scope.input)
        return marking.ReadInput(active, input) if marking.is_wary(active) else input

    @property
    def turns(self) -> Sequence[Turn] | None:
        """The conversation's earlier turns. None outside one, and for an agent that another one calls."""
        conversation = conversation_of(self._reading())
        return [self._read(turn) for turn in conversation.turns if turn] if conversation else None

    @property
    def called_at(self) -> str:
        """The address at which another agent has called this one. It is empty in the run's own steps."""
        return self._active.scope.next_address.parent

    @property
    def owner(self) -> str | tuple[str, ...] | None:
        """Whose run it is: text, or a tuple for an owner in levels."""
        return owner_of(self._reading().scope.run.owner)

    @property
    def is_evaluation(self) -> bool:
        """Whether the run scores the flock. Whatever learns from runs should not learn from this one."""
        return self._reading().scope.run.is_evaluation

    @property
    def asker(self) -> str:
        """Who holds this context: `agent`, `router`, `tool`, or the class name of a module or a guard."""
        return self._maker.name or ("tool" if self._active.whole else "agent")

    @property
    def store(self) -> Store:
        """Values that outlast the run. They are kept in the journal, or in the flock's memory if it has none."""
        open_store = self._reading().scope.run.open_store
        assert open_store
        return open_store()

    def get_session_value(self, name: str, default: Any = None) -> Any:
        """What this turn or an earlier one of the session has left under that name, or else `default`."""
        from flock.engine.run import session_values

        self._reading()
        return session_values.get_value(self._maker, name, default)

    def set_session_value(self, name: str, value: Any) -> None:
        """Leave plain data for the rest of the session. It counts at once, and stays even if the turn fails."""
        from flock.engine.run import session_values

        self._reading()
        session_values.set_value(self._maker, name, value)

    def note(self, kind: str, text: str) -> None:
        """Add to `step.notes`, in place of any note of that kind."""
        self._active.note(kind, text)

    @property
    def recorded_arrivals(self) -> list[str]:
        """Under `flock.testing.replay`, the agents that this step called, in the order they ended. Otherwise empty."""
        replay = self._active.scope.run.replay
        return list(replay.arrivals(self._active.address)) if replay else []

    def reject(self, reason: str) -> None:
        """Mark the step's answer as not good enough. Streams are told, and it does not become a chat's history.

        The `reason` is kept as the step's note `rejected`.
        """
        active = self._active
        run = self._active.scope.run
        active.note(REJECTED, reason)
        run.emit(events.Discarded(run.id, active.address, active.agent.name, "rule"))

    @property
    def shortlist(self) -> Shortlist | None:
        """What an unsure router leaves for the next one in `a | b`."""
        return self._active.shortlist

    @shortlist.setter
    def shortlist(self, shortlist: Shortlist) -> None:
        self._active.shortlist = shortlist

    def model(self, choice: ModelChoice = None) -> ChatModel:
        """The model of that name; by default the agent's, and else the flock's."""
        return self.definition.model_for(choice or self.agent.model)

    @property
    def idempotency_key(self) -> str:
        """Unique to this step or tool call, and the same again on a resume, or when a retry repeats the call."""
        return f"{self.run_id}:{self._active.origin or self._active.address}"

    @property
    def inputs(self) -> Mapping[str, Any]:
        """The current agent's validated inputs."""
        return self._watched(self._active.inputs)

    def _watched(self, values: Mapping[str, Any]) -> Mapping[str, Any]:
        names = self._active.read_names
        return values if names is None else WatchedInputs(values, names)

    @property
    def history(self) -> Sequence[Step]:
        """The finished steps of this scope."""
        return self._reading_all().scope.steps

    @property
    def messages(self) -> list[Message]:
        """The messages of the session's earlier turns."""
        conversation = guarded_conversation(self._reading())
        return self._read([message for turn in conversation.turns for message in turn]) if conversation else []

    @property
    def given_messages(self) -> list[Message]:
        """Those of them that came from the caller, as `run(messages=)`, and so have passed no guard yet."""
        conversation = conversation_of(self._reading())
        return self.messages if conversation and conversation.is_given else []

    def outputs(self, agent: str | AnyAgent) -> list[dict[str, Any]]:
        """Every round's outputs of one agent, in order."""
        name = agent if isinstance(agent, str) else agent.name
        active: ActiveStep | None = self._reading()
        rounds: list[dict[str, Any]] = []
        while active and not rounds:
            rounds = list(active.scope.outputs.get(name, ()))
            if active.outputs is not None and active.agent.name == name:
                rounds.append(active.outputs)
            active = active.scope.caller
        for field in {field for outputs in rounds for field in outputs}:
            self._active.read(marking.marks_of(self._active, f"{name}.{field}"))
        return rounds

    @property
    def state(self) -> State:
        """The run's values. Assign to change one: a change made in place is not recorded."""
        active = self._reading(ALL_VALUES)
        return marking.ReadState(active) if marking.is_wary(active) else active.variables

    def get_variable(self, name: str, default: Any = None) -> Any:
        """The latest value of that name, else a named agent's output (`triage.team`), else `default`."""
        active = self._reading(name)
        value = active.lookup(name)
        if marks := marking.marks_of(active, name):
            active.read(marks)
        return default if value is MISSING else value

    def set_variable(self, name: str, value: Any) -> None:
        """Write a value of the run, which later agents can take as an input of that name."""
        self._active.variables[name] = value

    def append_variable(self, name: str, item: Any) -> None:
        """Add an item to the list of that name, starting one if needed. Raises `InputError` if it is no list."""
        self._list(name)
        self._keep_lent(name)
        self._active.variables.write(("append", name, item))

    def pop_variable(self, name: str) -> Any:
        """Remove and return the last item of the run's list of that name. Raises `InputError` if it is empty."""
        self.get_variable(name)
        if not (items := self._list(name)):
            raise InputError(f"Agent {self._active.agent.name!r} pops from {name!r}, which is empty.")
        self._keep_lent(name)
        self._active.variables.write(("pop", name, None))
        return items[-1]

    def _keep_lent(self, name: str) -> None:
        """A list that a hand-off lent is not in the scope, where the change will be made again."""
        variables = self._active.variables
        if name in variables.layer and not variables.wrote(name) and name not in (self._active.outputs or ()):
            variables[name] = variables[name]

    def _list(self, name: str) -> list[Any]:
        if not isinstance(items := self._active.variables.get(name, []), list):
            raise InputError(f"{name!r} holds a {type(items).__name__}, not a list.")
        return items

    def call(
        self,
        agent: str | AnyAgent,
        inputs: Mapping[str, Any] | BaseModel | None = None,
        *,
        within: Definition | None = None,
    ) -> AwaitableResult:
        """Run another agent, and those it hands off to, and give its `Result`.

        Args:
            agent: An agent or its name.
            inputs: Its values. It can also read this run's, but what it writes stays with it.
            within: Another flock's definition to run it in, which keeps its own limits.

        Raises:
            FlockError: The called agent failed.

        Example:
            >>> @agent(output="loud")
            ... def shout(text: str) -> str:
            ...     return text.upper()
            >>> @agent(output="greeting")
            ... def greet(name: str, context: FlockContext) -> str:
            ...     return context.call(shout, {"text": f"hello {name}"}).loud
            >>> Flock().run(greet, {"name": "Ada"}).greeting
            'HELLO ADA'
        """
        return self._do(calls.call(self._maker, agent, inputs or {}, nested=within))  # type: ignore[no-any-return]

    def call_all(
        self,
        wanted: Sequence[tuple[str | AnyAgent, Mapping[str, Any]]],
        *,
        concurrency: int | None = None,
        keep_going: bool = False,
        place: Callable[[int], str] | None = None,
    ) -> Awaitable[Sequence[Result | FlockError]]:
        """Run agents side by side, and give their results in order. On Temporal they may be spread over workers.

        Args:
            wanted: Each agent, with its inputs.
            concurrency: How many run at once.
            keep_going: True puts the error of a call that does not finish in the list. Otherwise it is raised.
            place: Gives the words that go before an error's message, from the call's index.
        """
        return self._do(calls.FanOut(self._maker, wanted, concurrency, keep_going, place).results())  # type: ignore[no-any-return]

    @overload
    def complete(
        self,
        messages: str | Sequence[Message],
        schema: type[Shape],
        tools: Sequence[Any] | None = None,
        *,
        model: ModelChoice = None,
        **settings: Any,
    ) -> AwaitableReply[Shape]: ...
    @overload
    def complete(
        self,
        messages: str | Sequence[Message],
        schema: str | JsonSchema | Signature | Schema | UnionType | None = None,
        tools: Sequence[Any] | None = None,
        *,
        model: ModelChoice = None,
        **settings: Any,
    ) -> AwaitableReply[Any]: ...
    def complete(
        self,
        messages: str | Sequence[Message],
        schema: Any = None,
        tools: Sequence[Any] | None = None,
        *,
        model: ModelChoice = None,
        max_retries: int = MAX_RETRIES,
        keep_truncated: bool = False,
        reusable: bool = False,
        template: Any = None,
        **settings: Any,
    ) -> Any:
        """Ask a model from your own code, and give its `Reply`. It is recorded, and counts against the run's limits.

        Args:
            messages: A user's text, or a list of messages in OpenAI's shape.
            schema: The shape of the answer, which is then `reply.parsed`. An invalid reply is asked for again.
            tools: These are offered but not run: the model's wishes are in `reply.tool_calls`.
            model: In place of the agent's.
            max_retries: How often an invalid reply is asked for again.
            keep_truncated: True accepts text that the token limit cut off.
            reusable: True lets the step cache answer an equal request.
            template: What the prompt was made from, by which a cascade knows the task.
            settings: Request parameters, such as `temperature`.

        Raises:
            ModelError: The model could not be reached, or gave no valid reply.
            LimitError: The run may spend no more.

        Example:
            >>> @agent(output="poem")
            ... def rhyme(topic: str, context: FlockContext) -> str:
            ...     return context.complete(f"One line on {topic}.").text
            >>> Flock(model=ScriptedModel("Bees dance.")).run(rhyme, {"topic": "bees"}).poem
            'Bees dance.'
        """
        from flock.engine.declare.tool import as_tool  # Tools take a context, so they import this module.

        if isinstance(messages, str):
            messages = [{"role": "user", "content": messages}]
        if isinstance(schema, dict):
            schema = Schema("Answer", schema)
        elif not isinstance(schema, Signature | Schema | None):
            schema = Signature.of(schema).for_model
        offered = [given if isinstance(given, Schema) else as_tool(given).schema for given in tools or ()]
        if not (self._maker.name or self._active.whole):
            settings = self.agent.sampling | settings
        request = Request(list(messages), None, offered, settings, model, template=template)
        call = ModelCall(self._maker, request, schema, max_retries, keep_truncated, reusable)
        return self._do(call.reply(is_alone=True))

    def ask(
        self,
        question: str,
        schema: str | type[BaseModel] | Signature = "answer: str",
        *,
        inputs: Mapping[str, Any] | None = None,
        to: Audience = "staff",
        expires: Duration | datetime | None = None,
    ) -> AwaitableAnswer:
        """Pause the run until a person answers, and give the answer's fields as a dict.

        On a resume the step starts again from the top, with its calls and answers replayed.

        Args:
            question: What the person is asked.
            schema: The fields of the answer.
            inputs: Values to show with the question.
            to: Whom it asks: "staff" or "customer".
            expires: How long, or until when, it waits.

        Raises:
            TimeoutError: Nobody answered before it expired.
        """
        from flock.engine.run import questions

        due = None if expires is None else moment_of(expires, "expires")
        return self._do(questions.ask(self._maker, question, Signature.of(schema), inputs or {}, to, due))  # type: ignore[no-any-return]

    def sleep(self, until: Duration | datetime) -> Awaitable[None]:
        """Wait for so many seconds, for a `timedelta`, or until a `datetime`.

        Up to a minute, the run stays in its process. Beyond that it pauses, and a server or `flock.wake` continues it.
        """
        from flock.engine.run import waits

        return self._do(waits.sleep(self._maker, moment_of(until, "A sleep's length")))  # type: ignore[no-any-return]

    def wait_for(
        self, name: str, schema: str | type[BaseModel] | Signature = "", *, timeout: Duration | datetime | None = None
    ) -> AwaitableAnswer:
        """The next signal of that name, as a dict that fits `schema`, or None after the `timeout`.

        The run pauses unless `flock.signal` has sent one already. Raises `InputError` if `name` is empty.
        """
        from flock.engine.run import waits

        if not (name and isinstance(name, str)):
            raise InputError(f"A signal is named by text, not {name!r}.")
        due = None if timeout is None else moment_of(timeout, "timeout")
        return self._do(waits.wait_for(self._maker, name, Signature.of(schema), due))  # type: ignore[no-any-return]

    def webhook(self, name: str) -> Any:
        """The path on the flock's server to which anyone may post this run's signals of that name, and no others."""
        from flock.engine.run.webhooks import new_webhook

        store = self.store
        run_id = self.run_id
        return self.recorded("webhook", {"name": name}, lambda: new_webhook(store, run_id, name), read_only=True)

    def call_tool(self, tool: Tool, arguments: str) -> Awaitable[str]:
        """Run a tool on JSON arguments as if a model had asked, except that its failure is raised."""
        from flock.engine.llm.tool_calls import call_tool

        return self._do(call_tool(self._maker, tool, arguments))  # type: ignore[no-any-return]

    def run_tools(self, reply: Reply, tools: Sequence[Tool]) -> Awaitable[list[Message]]:
        """Run the tools that a reply calls. Gives the reply and the results as messages for the next request."""
        from flock.engine.llm.tool_calls import answer_calls

        return self._do(answer_calls(self._maker, reply, {tool.name: tool for tool in tools}))  # type: ignore[no-any-return]

    @overload
    def recorded(
        self, name: str, arguments: Mapping[str, Any], work: Callable[[], Awaitable[T]], *, read_only: bool = False
    ) -> Awaitable[T]: ...
    @overload
    def recorded(
        self, name: str, arguments: Mapping[str, Any], work: Callable[[], Any], *, read_only: bool = False
    ) -> Any: ...
    def recorded(
        self, name: str, arguments: Mapping[str, Any], work: Callable[[], Any], *, read_only: bool = False
    ) -> Any:
        """Do `work` once, and give the same result on a resume. Use it for a new id, the time, or a price.

        Args:
            name: With `arguments`, what a resumed run knows this work by.
            arguments: The values that the work depends on.
            work: A function that takes nothing.
            read_only: True if it changes nothing. Otherwise a person is asked what it has done if a crash cuts it off.
        """
        from flock.engine.run.doubts import at_most_once

        maker = self._maker
        key = key_of(name, arguments)
        call = Call("value", name, key, arguments, key_for=lambda other: key_of(name, other), is_by_code=True)
        effect = Effect(maker.claim(call), "tool", name, arguments, key=key)
        effect.acts = not (read_only or effect.address.is_inside_model)
        guarded = partial(at_most_once, self._active, effect, _as_async(work))

        async def result() -> Any:
            return (await effects.once(maker, call, effect, guarded, self._active)).result

        return self._do(maker.in_turn(effect.address, result))

    def paid(self, model: Priced, work: Callable[[], Awaitable[tuple[T, Usage]]]) -> Awaitable[T]:
        """Do `work` on a model that does not chat, such as an embedder, within the run's limits and on its usage.

        Only what it cost is recorded. Call it inside a tool or `recorded`, so that a resume does not pay again.
        """
        return for_caller(effects.pay(self._active, model, _as_async(work)))  # type: ignore[no-any-return]

    def paid_for_texts(self, model: Priced, texts: Sequence[str], work: Callable[..., Any]) -> Any:
        """`paid`, for async `work` that sends texts to a provider. It gets them as `around_model` hooks leave them."""
        from flock.engine.llm.hooked_texts import pay_for_texts

        return for_caller(pay_for_texts(self._maker, model, texts, work))

    def shared_texts(self, model: Priced, texts: Sequence[str]) -> Awaitable[list[str]]:
        """Texts that belong to no run, as the `around_model` hooks leave them for `model`. Nothing is sent.

        The hooks see each by itself. Raises `ModelError` if one of them fails, holds a text back, pauses, calls a
        model, or looks at its run, such as its owner.
        """
        from flock.engine.llm.hooked_texts import shared_texts

        return for_caller(shared_texts(self._active, model, texts))  # type: ignore[no-any-return]

    def cached(self, key: Mapping[str, Any], work: Callable[[], Any]) -> Awaitable[dict[str, Any]]:
        """With the step cache on, the values that `work` gave for an equal `key`; otherwise it is done.

        The key must hold all that the values depend on, with `inputs` as one of its parts. `step.changed` names the
        parts that differ.
        """
        from flock.engine.run.reuse import reuse_keyed

        return for_caller(reuse_keyed(self._maker, key, _as_async(work)))  # type: ignore[no-any-return]

    def _do(self, work: Coroutine[Any, Any, Any]) -> Any:
        watched = self._active.watching(work)
        weakref.finalize(watched, work.close)  # If it is cancelled before it starts, `work` never starts either.
        return for_caller(watched)


def _as_async(work: Callable[[], Any]) -> Callable[[], Awaitable[Any]]:
    """What a plain `def` hands over may block, and so stays in a thread."""
    is_blocking = is_in_thread()

    async def do() -> Any:
        value = invoke(work) if is_blocking else work()
        return await value if inspect.isawaitable(value) else value

    return do


current_context: ContextVar[FlockContext] = ContextVar("flock_context")


def distrust(source: str, text: str = "", context: FlockContext | None = None) -> None:
    """`context.distrust`, for code that anyone may call. Outside a run it does nothing.

    From a thread that has lost its run, all that may have started the thread are marked, and told nothing more.
    """
    if context := context or current_context.get(None):
        context.distrust(source, text)
    else:
        for active in possible_callers():
            FlockContext(active).distrust(LOST_THREAD)


def sources_read(context: FlockContext | None = None) -> list[str]:
    """The sources of the untrusted text that the calling code has read, or may have, if it has lost its run."""
    if context := context or current_context.get(None):
        return list(context.untrusted)
    return [LOST_THREAD] if any(active.marks for active in possible_callers()) else []
