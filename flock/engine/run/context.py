"""What agents, modules, tools and routers see of the run."""

from __future__ import annotations

import weakref
from collections.abc import Awaitable, Callable, Coroutine, Mapping, Sequence
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, Generic

from pydantic import BaseModel
from typing_extensions import TypeVar

from flock.common.threads import for_caller
from flock.engine.declare.definition import Definition
from flock.engine.declare.field import MISSING
from flock.engine.declare.signature import Signature, as_dict
from flock.engine.llm import completion
from flock.engine.llm.history import Turn, turns_seen_by
from flock.engine.run import calls, effects
from flock.engine.run.active_step import ActiveStep, Shortlist
from flock.engine.run.state import State
from flock.errors import FlockError, InputError
from flock.handoff import HandOffRequest
from flock.messages import ChatModel, JsonSchema, Message, ModelChoice, Reply, Schema
from flock.results import Effect, Result, Step

if TYPE_CHECKING:
    from flock.engine.declare.agent import AnyAgent
    from flock.engine.declare.tool import Tool

Deps = TypeVar("Deps", default=Any, covariant=True)
T = TypeVar("T")


class FlockContext(Generic[Deps]):
    """One step's view of its run. In `FlockContext[Shop]`, `deps` is a `Shop`.

    Writes take effect when the step ends, and not at all if it fails. Await `call`, `complete` and `ask` in an
    `async def`; in a plain `def` they return their result.
    """

    __slots__ = ("_active",)

    def __init__(self, active: ActiveStep) -> None:
        self._active = active

    @property
    def run_id(self) -> str:
        """The id of the run."""
        return self._active.scope.run.id

    @property
    def deps(self) -> Deps:
        """The application's own object. It is never journaled or prompted."""
        return self._active.scope.run.deps  # type: ignore[no-any-return]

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
        """This step so far, with its effects and children."""
        return self._active.finish(HandOffRequest(), None)

    @property
    def callers(self) -> list[AnyAgent]:
        """The agents whose calls led to this step, innermost first."""
        return list(self._active.scope.callers())

    @property
    def run_input(self) -> Mapping[str, Any]:
        """What the run, or the call that this step belongs to, was given."""
        return self._active.scope.input

    @property
    def turns(self) -> Sequence[Turn] | None:
        """The conversation's earlier turns. None outside one, and for an agent that another one calls."""
        return turns_seen_by(self._active)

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
        """Unique to this step or tool call, and the same again on a resume."""
        return f"{self.run_id}:{self._active.address}"

    @property
    def inputs(self) -> Mapping[str, Any]:
        """The current agent's validated inputs."""
        return self._active.inputs

    @property
    def history(self) -> Sequence[Step]:
        """The finished steps of this scope."""
        return self._active.scope.steps

    @property
    def messages(self) -> list[Message]:
        """The messages of the session's earlier turns."""
        return [message for turn in self._active.scope.run.turns or () for message in turn]

    def outputs(self, agent: str | AnyAgent) -> list[dict[str, Any]]:
        """Every round's outputs of one agent, in order."""
        name = agent if isinstance(agent, str) else agent.name
        active: ActiveStep | None = self._active
        rounds: list[dict[str, Any]] = []
        while active and not rounds:
            rounds = list(active.scope.outputs.get(name, ()))
            if active.outputs is not None and active.agent.name == name:
                rounds.append(active.outputs)
            active = active.scope.caller
        return rounds

    @property
    def state(self) -> State:
        """The run's values. Assign to change one: a change made in place is not recorded."""
        return self._active.variables

    def get_variable(self, name: str, default: Any = None) -> Any:
        """The latest value of that name, else a named agent's output (`triage.team`), else `default`."""
        value = self._active.lookup(name)
        return default if value is MISSING else value

    def set_variable(self, name: str, value: Any) -> None:
        """Write a value of the run."""
        self._active.variables[name] = value

    def append_variable(self, name: str, item: Any) -> None:
        """Add to a list, starting one if needed. Only the item is recorded."""
        self._list(name)
        self._keep_lent(name)
        self._active.variables.write(("append", name, item))

    def pop_variable(self, name: str) -> Any:
        """Remove and return a list's last item."""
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
    ) -> Any:
        """Run an agent, and those it hands off to, in a scope that reads this one. Gives a `Result`.

        `within` is another flock to run it in, which keeps its own limits.
        """
        return self._do(calls.call(self._active, agent, as_dict(inputs or {}), nested=within))

    def call_all(
        self,
        wanted: Sequence[tuple[str | AnyAgent, Mapping[str, Any]]],
        *,
        concurrency: int | None = None,
        keep_going: bool = False,
        place: Callable[[int], str] | None = None,
    ) -> Awaitable[Sequence[Result | FlockError]]:
        """Run agents side by side, each on its inputs, and give their results in that order.

        A call that does not finish raises, with `place(index)` before its message. With `keep_going` its error stands
        in the list instead. On Temporal the calls may be spread over workers.
        """
        return calls.call_all(self._active, wanted, concurrency, keep_going, place)

    def complete(
        self,
        messages: str | Sequence[Message],
        schema: str | type[BaseModel] | JsonSchema | Signature | Schema | None = None,
        tools: Sequence[Any] | None = None,
        *,
        model: ModelChoice = None,
        max_retries: int = completion.MAX_RETRIES,
        keep_truncated: bool = False,
        **settings: Any,
    ) -> Any:
        """Ask the agent's model, within the run's limits. Gives a `Reply`.

        With a schema, an invalid reply is asked for again and the value is `reply.parsed`. Tools are offered but not
        run: the model's wishes are in `reply.tool_calls`. `keep_truncated` accepts text that the token limit cut off.
        """
        from flock.engine.declare.tool import as_tool  # Tools take a context, so they import this module.

        if isinstance(messages, str):
            messages = [{"role": "user", "content": messages}]
        if isinstance(schema, dict):
            schema = Schema("Answer", schema)
        elif not isinstance(schema, Signature | Schema | None):
            schema = Signature.of(schema).for_model
        offered = [given if isinstance(given, Schema) else as_tool(given).schema for given in tools or ()]
        asking = completion.complete(
            self._active, messages, schema, offered, model, settings, max_retries, keep_truncated
        )
        return self._do(asking)

    def ask(
        self,
        question: str,
        schema: str | type[BaseModel] | Signature = "answer: str",
        *,
        inputs: Mapping[str, Any] | None = None,
    ) -> Any:
        """Pause the run until a person, who is also shown `inputs`, answers. Gives the answer's fields as a dict.

        On a resume the step starts again from the top, with its calls and answers replayed.
        """
        address = self._active.next_address(question)
        return self._do(effects.ask(self._active, question, Signature.of(schema), inputs or {}, address))

    async def call_tool(self, tool: Tool, arguments: str) -> str:
        """Run a tool on JSON arguments as if a model had asked, except that its failure is raised."""
        from flock.engine.llm.tool_calls import call_tool

        return await call_tool(self._active, tool, arguments)

    async def run_tools(self, reply: Reply, tools: Sequence[Tool]) -> list[Message]:
        """Run the tools that a reply calls. Gives the reply and the results as messages for the next request."""
        from flock.engine.llm.tool_calls import answer_calls

        return await answer_calls(self._active, reply, {tool.name: tool for tool in tools})

    async def recorded(self, name: str, arguments: Mapping[str, Any], work: Callable[[], Awaitable[T]]) -> T:
        """Do `work` and record its result like a tool's, so that a resume gets the same one without doing it."""
        effect = Effect(self._active.next_address([name, *arguments.items()]), "tool", name, arguments)
        return (await effects.perform(self._active, effect, work)).result  # type: ignore[no-any-return]

    async def cached(self, key: Mapping[str, Any], work: Callable[[], Awaitable[dict[str, Any]]]) -> dict[str, Any]:
        """With the step cache on, the values that `work` gave for an equal `key`; otherwise it is done.

        The key must hold all that the values depend on, with `inputs` as one of its parts. `step.changed` names the
        parts that differ.
        """
        cache = self._active.scope.run.cache
        return await (cache.reuse(self._active, "evaluation", key, work) if cache else work())

    def _do(self, work: Coroutine[Any, Any, Any]) -> Any:
        watched = self._active.watching(work)
        weakref.finalize(watched, work.close)  # If it is cancelled before it starts, `work` never starts either.
        return for_caller(watched)


current_context: ContextVar[FlockContext] = ContextVar("flock_context")
