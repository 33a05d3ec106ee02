"""A typed agent: what it needs, what it gives, and who decides what follows."""

from __future__ import annotations

import copy
import inspect
import re
from collections import Counter
from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from types import UnionType
from typing import TYPE_CHECKING, Any, Generic, TypedDict, get_args, get_origin

from pydantic import BaseModel
from typing_extensions import TypeVar

from flock.common.threads import invoke
from flock.common.types import union
from flock.common.values import as_dict
from flock.engine.declare.code import names_in
from flock.engine.declare.definition import Declaration, Definition, Edits, Route
from flock.engine.declare.field import MISSING
from flock.engine.declare.module import FlockModule
from flock.engine.declare.router import FlockRouter
from flock.engine.declare.signature import Signature, classes_in
from flock.engine.declare.tool import Tool, all_members, as_tool
from flock.engine.llm.evaluator import DeclarativeEvaluator, Evaluator
from flock.engine.run import calls
from flock.engine.run.context import FlockContext, current_context
from flock.errors import FlockError, WiringError
from flock.handoff import HandOffRequest, name_of
from flock.messages import ModelChoice
from flock.results import finished_outputs

In = TypeVar("In", default=Any)
Out = TypeVar("Out", default=Any)
Fields = str | type[BaseModel] | UnionType | Signature | None
Instructions = str | Callable[[FlockContext], str | Awaitable[str | None] | None]

_DEFINING = {
    *("name", "description", "instructions", "input", "output", "model", "handoff_router", "tools", "modules"),
    *("evaluator", "max_turns", "pure", "version", "handoffs", "cut_inputs"),
}
_NOT_ITS_WORK = {
    *("handoff_router", "tools", "modules", "handoffs", "evaluator", "model", "task_queue", "instructions"),
    *("input", "output", "input_signature", "output_signature", "starting_inputs", "required_inputs"),
}


class AgentOptions(TypedDict, total=False):
    """The keywords that every kind of agent takes, for a subclass's `**options: Unpack[AgentOptions]`."""

    description: str | None
    instructions: Instructions | None
    model: ModelChoice
    router: FlockRouter | str | AnyAgent | None
    handoff_router: FlockRouter | None
    tools: Iterable[Any] | None
    modules: Iterable[FlockModule] | None
    max_turns: int | None
    pure: bool | None
    version: str | int | None
    handoffs: Iterable[str | AnyAgent] | None
    task_queue: str | None
    cut_inputs: bool | None


class FlockAgent(Generic[In, Out]):
    """An agent: typed inputs and outputs, work that turns one into the other, and a router for what follows.

    Without an `evaluate` of its own, a model answers. Each argument may also be a class attribute, or be assigned
    later. `router` may be the next agent, or its name.
    """

    name: str = ""
    description: str = ""
    """The model's instructions. `{name}` is replaced by the input of that name."""
    input: Fields = None
    output: Fields = None
    model: ModelChoice = None
    handoff_router: FlockRouter | None = None
    tools: Sequence[Any] = ()
    modules: Sequence[FlockModule] = ()
    evaluator: Evaluator = DeclarativeEvaluator()
    max_turns: int = 10
    """How many rounds of tool calls the model gets before it must answer."""
    cut_inputs: bool = False
    """True lets inputs that are too long for the model lose their middle, and their files. By default they raise."""
    pure: bool = False
    """True promises that the outputs depend on the inputs alone, so the step cache may reuse them."""
    handoffs: Sequence[str | AnyAgent] = ()
    """Agents that it may pass the work to instead of answering. The router is then not asked."""
    task_queue: str | None = None
    """On Temporal, the queue whose workers take its steps. By default that of its caller, or of the flock."""

    instructions: Instructions | None = None
    """Text, or a function of the context that gives it, which is added to the description in each step."""
    version: str | int | None = None
    """Stands for a pure agent's code and data in the step cache. Change it when they change."""

    takes_model = False
    """Whether `evaluate` gets the input class, as it does in `FlockAgent[In, Out]`, or a dict."""
    asks_people = False
    """Whether it may pause a run, which even a flock with no journal must then be able to resume."""
    open_outputs = False
    """Whether outputs that it does not declare are kept, as those of a nested flock are."""
    only_delegates = False
    """Whether `evaluate` does nothing but call other agents, so that many workers may each go through it."""
    fixed_settings: Collection[str] = ()
    """Those that its signature was made from, or that it has no use for, and that cannot be assigned."""

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        own = vars(cls)
        for base in own.get("__orig_bases__", ()):
            if get_origin(base) is FlockAgent:
                given, returned = (kind if classes_in(kind) else None for kind in get_args(base))
                cls.input, cls.output = own.get("input", given), own.get("output", returned)
                cls.takes_model = given is not None
        if "evaluate" in own:
            cls.only_delegates = own.get("only_delegates", False)
            if "declare_work" not in own and cls.declare_work.__module__.startswith("flock.agents"):
                cls.declare_work = _with_unknown_work(cls.declare_work)  # type: ignore[method-assign]
        if "router" in own:
            cls.handoff_router = own["router"]
            delattr(cls, "router")
        if inspect.isfunction(given := own.get("instructions")) and len(inspect.signature(given).parameters) == 1:
            cls.instructions = staticmethod(given)  # It takes only the context, so it is no method.
        cls.name = (
            own.get("name") or re.sub(r"(?<=[a-z\d])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", cls.__name__).lower()
        )
        if cls.__doc__ and "description" not in own:
            cls.description = inspect.cleandoc(cls.__doc__)

    def __init__(
        self,
        name: str | None = None,
        *,
        description: str | None = None,
        input: Fields = None,
        output: Fields = None,
        model: ModelChoice = None,
        router: FlockRouter | str | AnyAgent | None = None,
        tools: Iterable[Any] | None = None,
        modules: Iterable[FlockModule] | None = None,
        evaluator: Evaluator | None = None,
        max_turns: int | None = None,
        pure: bool | None = None,
        handoffs: Iterable[str | AnyAgent] | None = None,
        handoff_router: FlockRouter | None = None,
        task_queue: str | None = None,
        instructions: Instructions | None = None,
        version: str | int | None = None,
        cut_inputs: bool | None = None,
    ) -> None:
        if router and handoff_router:
            raise WiringError("Give `router` or `handoff_router`, not both; join two routers with `|`.")
        settings = {
            "name": name,
            "description": description,
            "instructions": instructions,
            "input": input,
            "output": output,
            "model": model,
            "handoff_router": router or handoff_router,
            "tools": tools,
            "modules": modules,
            "evaluator": evaluator,
            "max_turns": max_turns,
            "pure": pure,
            "version": version,
            "handoffs": handoffs,
            "task_queue": task_queue,
            "cut_inputs": cut_inputs,
        }
        vars(self).update({key: value for key, value in settings.items() if value is not None})
        self._define()

    if TYPE_CHECKING:

        def evaluate(self, inputs: In) -> Out | Mapping[str, Any] | HandOffRequest | Any:
            """Override it, as `def` or `async def`, to do the work in Python."""

    else:

        async def evaluate(self, inputs):
            """Override it, as `def` or `async def`, to do the work in Python."""
            context = self.context
            return await invoke(self.evaluator.evaluate, context.agent, as_dict(inputs), context)

    @property
    def context(self) -> FlockContext:
        """The context of the run that is calling this agent."""
        if (context := current_context.get(None)) is None:
            raise FlockError(f"Agent {self.name!r} has a context only while a flock runs it.")
        return context

    @property
    def router(self) -> FlockRouter | None:
        """What decides on the next step."""
        return self.handoff_router

    @router.setter
    def router(self, router: FlockRouter | str | AnyAgent | None) -> None:
        self.handoff_router = router  # type: ignore[assignment]

    def add_module(self, module: FlockModule) -> None:
        """Add a module, inside those that it has."""
        self.modules = (*self.modules, module)

    def as_tool(self) -> Tool:
        """This agent as a tool of another."""
        return AgentTool(self)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name!r}: {self.input_signature} -> {self.output_signature}>"

    def __setattr__(self, name: str, value: Any) -> None:
        is_defined = "input_signature" in vars(self)
        if is_defined and name in self.fixed_settings:
            raise WiringError(f"Agent {self.name!r}: `{name}` cannot be assigned. Make a new {type(self).__name__}.")
        before = dict(vars(self)) if is_defined and name in _DEFINING else None
        super().__setattr__(name, value)
        if before is not None:
            Edits.count += 1
            try:
                self._define()
            except WiringError:
                self.__dict__ = before
                raise

    # The rest serves the engine.

    @property
    def model_backed(self) -> bool:
        """Whether its evaluator does the work."""
        return type(self).evaluate is FlockAgent.evaluate

    def _define(self) -> None:
        if not self.name or not isinstance(self.name, str):
            raise WiringError("An agent needs a name: FlockAgent(name=...).")
        try:
            self._check_parts()
            inputs, outputs = Signature.of(self.input), Signature.of(self.output)
            tools = tuple(as_tool(source) for source in self.tools)
        except WiringError as error:
            raise WiringError(f"Agent {self.name!r}: {error}") from None
        if "run" in outputs.fields:
            raise WiringError(f"Agent {self.name!r}: the output name 'run' is taken by `result.run`.")
        if twice := [name for name, count in Counter(tool.name for tool in all_members(tools)).items() if count > 1]:
            raise WiringError(f"Agent {self.name!r} has two tools of one name: {twice}.")
        vars(self)["tools"] = tools
        self.asks_people = type(self).asks_people or any(tool.approval for tool in all_members(tools))
        self.starting_inputs = self.handoff_router.starting_inputs() if self.handoff_router else {}
        self.input_signature = inputs.with_fields(
            replace(field, annotation=union(field.annotation, None))
            for name, field in inputs.fields.items()
            if field.typed and not field.nullable and self.starting_inputs.get(name, MISSING) is None
        )
        self.output_signature = outputs.for_model if self.model_backed else outputs
        self.required_inputs = [n for n, f in inputs.fields.items() if f.required and n not in self.starting_inputs]

    def _check_parts(self) -> None:
        for name in ("tools", "modules", "handoffs"):
            given = getattr(self, name)
            vars(self)[name] = tuple(given) if isinstance(given, Iterable) and not isinstance(given, str) else (given,)
        if isinstance(self.handoff_router, str | FlockAgent):
            vars(self)["handoff_router"] = FlockRouter.leading_to(self.handoff_router)
        parts: list[tuple[Any, type]] = [(module, FlockModule) for module in self.modules]
        parts += [(self.evaluator, Evaluator), (self.description, str)]
        if self.handoff_router is not None:
            parts.append((self.handoff_router, FlockRouter))
        for part, kind in parts:
            if not isinstance(part, kind):
                raise WiringError(f"expected an instance of {kind.__name__}, not {part!r}.")
        if not (isinstance(self.instructions, str | None) or callable(self.instructions)):
            raise WiringError(f"instructions are text or a function of the context, not {self.instructions!r}.")
        if not isinstance(self.version, str | int | None):
            raise WiringError(f"version is text or a whole number, not {self.version!r}.")
        if not isinstance(self.max_turns, int) or self.max_turns < 1:
            raise WiringError(f"max_turns is at least 1, not {self.max_turns!r}.")

    def amended(self, arrival: HandOffRequest) -> AnyAgent:
        """A copy with what a hand-off adds, for one step."""
        outputs = _with_added(self.output_signature, arrival.add_output_fields)
        amended = copy.copy(self)
        vars(amended).update(
            description=f"{self.description}\n\n{arrival.add_description or ''}".strip(),
            input_signature=_with_added(self.input_signature, arrival.add_input_fields),
            output_signature=outputs.for_model if self.model_backed else outputs,
        )
        return amended

    def successors(self) -> Iterable[AnyAgent]:
        """The agents that it hands off to as objects, not by name."""
        given = [target for target in self.handoffs if not isinstance(target, str)]
        return [*given, *(self.handoff_router.successors() if self.handoff_router else ())]

    def declare_work(self, definition: Definition) -> Declaration:
        """What `evaluate` may do. Python code that never mentions the context cannot touch the run."""
        if self.model_backed:
            return self.evaluator.declare(self, definition)
        names = names_in(self.evaluate)
        if "evaluate" in names:  # It may ask the model through `super().evaluate`, any number of times.
            declared = replace(self.evaluator.declare(self, definition), max_calls=None)
        else:
            declared = Declaration()
        if names.isdisjoint(("context", "current_context", "getattr", "self")):
            return declared
        return declared + Declaration.of_code(self.evaluate)

    def declare(self, definition: Definition) -> tuple[Declaration, Declaration]:
        """What one step may do: in its work, modules included, and then in its routing."""
        modules = (*definition.modules, *self.modules)
        work = sum((module.declare() for module in modules), self.declare_work(definition))
        if callable(self.instructions):
            work += Declaration(max_calls=None)
        transfers = [Route(name_of(to), label="transfer", skips_outputs=True) for to in self.handoffs]
        if self.handoff_router is None:
            return work, Declaration(routes=[*transfers, Route(outcome="finish")])
        return work, Declaration(routes=transfers) + self.handoff_router.declare(self, definition)

    def code(self) -> Callable[..., Any]:
        """The function that does its work."""
        return self.evaluate

    def _fingerprint_state(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in _NOT_ITS_WORK}


AnyAgent = FlockAgent[Any, Any]


def _with_unknown_work(inherited: Callable[[Any, Definition], Declaration]) -> Any:
    """What a ready-made agent declares is not all that a subclass with its own `evaluate` may do."""
    return lambda agent, definition: inherited(agent, definition) + Declaration.of_code(agent.evaluate)


@lru_cache(maxsize=1024)
def _with_added(signature: Signature, added: str | None) -> Signature:
    return signature.with_fields(f for f in Signature.of(added).fields.values() if f.name not in signature.fields)


class AgentTool(Tool):
    """An agent, offered to a model as a tool."""

    def __init__(self, agent: AnyAgent) -> None:
        parameters = Signature(agent.input_signature.fields.values(), agent.input_signature.model, closed=True)
        leads_on = agent.handoff_router or agent.handoffs
        only_reads = agent.model_backed and not leads_on and all(tool.read_only for tool in all_members(agent.tools))
        super().__init__(agent.name, agent.description, parameters, idempotent=True, read_only=only_reads)
        self.agent = agent

    @property
    def acts(self) -> bool:
        """An agent's own calls are recorded, but Python code may do more than make calls."""
        return not (self.agent.model_backed or self.agent.only_delegates or self.agent.pure)

    @property
    def module(self) -> str | None:
        return getattr(getattr(self.agent, "function", self.agent.evaluate), "__module__", None)

    async def run(self, arguments: dict[str, Any], context: FlockContext) -> Any:
        result = await context._do(calls.call(context._maker, self.agent, arguments, is_a_tool_call=True))
        return finished_outputs(result)

    def declare(self, definition: Definition) -> Declaration:
        given = {name: field.annotation for name, field in self.parameters.fields.items()}
        return Declaration.of_call(definition, self.agent, given)
