"""What agents, modules, tools and routers see of the run."""

from __future__ import annotations

import weakref
from collections.abc import Coroutine, Mapping, MutableMapping, Sequence
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel

from flock.engine import calls, completion, effects
from flock.engine.chat import JsonSchema, Message, Schema
from flock.engine.definition import ModelChoice
from flock.engine.draft import Draft
from flock.engine.errors import InputError
from flock.engine.field import MISSING
from flock.engine.results import Step
from flock.engine.signature import Signature, as_dict
from flock.engine.threads import for_caller

if TYPE_CHECKING:
    from flock.engine.agent import AnyAgent


class FlockContext:
    """One step's view of its run. Writes take effect when the step ends, and not at all if it fails.

    Await `call`, `complete` and `ask` in an `async def`; in a plain `def` they return their result.
    """

    __slots__ = ("draft",)

    def __init__(self, draft: Draft) -> None:
        self.draft = draft
        """The engine's own record of the step; not part of the public interface."""

    @property
    def run_id(self) -> str:
        return self.draft.scope.run.id

    @property
    def deps(self) -> Any:
        """The application's own object. It is never journaled or prompted."""
        return self.draft.scope.run.deps

    @property
    def idempotency_key(self) -> str:
        """Unique to this step or tool call, and the same again on a resume."""
        return f"{self.run_id}:{self.draft.address}"

    @property
    def inputs(self) -> Mapping[str, Any]:
        """The current agent's validated inputs."""
        return self.draft.inputs

    @property
    def history(self) -> Sequence[Step]:
        """The finished steps of this scope."""
        return self.draft.scope.steps

    @property
    def messages(self) -> list[Message]:
        """The messages of the session's earlier turns."""
        return [message for turn in self.draft.scope.run.turns or () for message in turn]

    def outputs(self, agent: str | AnyAgent) -> list[dict[str, Any]]:
        """Every round's outputs of one agent, in order."""
        name = agent if isinstance(agent, str) else agent.name
        draft: Draft | None = self.draft
        rounds: list[dict[str, Any]] = []
        while draft and not rounds:
            rounds = list(draft.scope.outputs.get(name, ()))
            if draft.outputs is not None and draft.agent.name == name:
                rounds.append(draft.outputs)
            draft = draft.scope.caller
        return rounds

    @property
    def state(self) -> MutableMapping[str, Any]:
        """The run's values. Assign to change one: a change made in place is not recorded."""
        return self.draft.variables

    def get_variable(self, name: str, default: Any = None) -> Any:
        """The latest value of that name, else a named agent's output (`triage.team`), else `default`."""
        value = self.draft.lookup(name)
        return default if value is MISSING else value

    def set_variable(self, name: str, value: Any) -> None:
        self.draft.variables[name] = value

    def append_variable(self, name: str, item: Any) -> None:
        """Add to a list, starting one if needed. Only the item is recorded."""
        self._list(name)
        self._keep_lent(name)
        self.draft.variables.write(("append", name, item))

    def pop_variable(self, name: str) -> Any:
        """Remove and return a list's last item."""
        if not (items := self._list(name)):
            raise InputError(f"Agent {self.draft.agent.name!r} pops from {name!r}, which is empty.")
        self._keep_lent(name)
        self.draft.variables.write(("pop", name, None))
        return items[-1]

    def _keep_lent(self, name: str) -> None:
        """A list that a hand-off lent is not in the scope, where the change will be made again."""
        variables = self.draft.variables
        if name in variables.layer and not variables.wrote(name) and name not in (self.draft.outputs or ()):
            variables[name] = variables[name]

    def _list(self, name: str) -> list[Any]:
        if not isinstance(items := self.draft.variables.get(name, []), list):
            raise InputError(f"{name!r} holds a {type(items).__name__}, not a list.")
        return items

    def call(self, agent: str | AnyAgent, inputs: Mapping[str, Any] | BaseModel | None = None) -> Any:
        """Run an agent, and those it hands off to, in a scope that reads this one. Gives a `Result`."""
        return self._do(calls.call(self.draft, agent, as_dict(inputs or {})))

    def complete(
        self,
        messages: str | Sequence[Message],
        schema: str | type[BaseModel] | JsonSchema | None = None,
        tools: Sequence[Any] | None = None,
        *,
        model: ModelChoice = None,
        **settings: Any,
    ) -> Any:
        """Ask the agent's model, within the run's limits. Gives a `Reply`.

        With a schema, an invalid reply is asked for again and the value is `reply.parsed`. Tools are
        offered but not run: the model's wishes are in `reply.tool_calls`.
        """
        from flock.engine.tool import as_tool  # Tools take a context, so they import this module.

        if isinstance(messages, str):
            messages = [{"role": "user", "content": messages}]
        shape: Signature | Schema | None = None
        if schema is not None:
            shape = Schema("Answer", schema) if isinstance(schema, dict) else Signature.of(schema).for_model
        offered = [as_tool(function).schema for function in tools or ()]
        return self._do(completion.complete(self.draft, messages, shape, offered, model, settings))

    def ask(self, question: str, schema: str | type[BaseModel] = "answer: str") -> Any:
        """Pause the run until a person answers. Gives the answer's fields as a dict.

        On a resume the step starts again from the top, with its calls and answers replayed.
        """
        return self._do(effects.ask(self.draft, question, Signature.of(schema), {}, self.draft.next_address(question)))

    def _do(self, work: Coroutine[Any, Any, Any]) -> Any:
        watched = self.draft.watching(work)
        weakref.finalize(watched, work.close)  # If it is cancelled before it starts, `work` never starts either.
        return for_caller(watched)


current_context: ContextVar[FlockContext] = ContextVar("flock_context")
