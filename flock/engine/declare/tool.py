"""A typed function, as a model is offered it."""

from __future__ import annotations

import inspect
import itertools
import re
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial, update_wrapper
from typing import TYPE_CHECKING, Any, Concatenate, Generic, TypedDict, Unpack, overload

from typing_extensions import ParamSpec, TypeVar

from flock.common.threads import in_thread, invoke
from flock.common.times import Duration, seconds_in
from flock.common.values import without_empty
from flock.engine.declare.definition import Declaration, Definition
from flock.engine.declare.parameters import Parameters, docstring_of, source_of
from flock.engine.declare.part import Part
from flock.engine.declare.signature import Signature
from flock.engine.run.context import FlockContext, distrust
from flock.errors import WiringError, nearest
from flock.messages import Schema
from flock.results import Audience, audience
from flock.trust import Trust, says

_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")
MAX_CALLS_PER_TURN = 32
MAX_YIELDED = 100_000
P = ParamSpec("P", default=...)
Q = ParamSpec("Q")
R = TypeVar("R", default=Any)
Approval = bool | Callable[..., Any]


class ToolMarks(TypedDict, total=False):
    """The keywords of `@tool`. Each is an attribute of `Tool`, which says what it means."""

    approval: Approval
    approver: Audience
    background: bool
    expires: Duration | None
    idempotent: bool
    read_only: bool
    safe: Approval
    timeout: Duration | None
    untrusted: bool


_MARKS = list(ToolMarks.__annotations__)


class Tool(Part):
    """Something that a model can call: a name, typed parameters and `run`."""

    approval: Approval = False
    """Whether a person must agree to each call, or a function of any of its validated arguments that says so."""
    approver: Audience = "staff"
    """Whom an approval asks."""
    background = False
    """True lets a session's chat go on while an approval waits. The agent tells the outcome in a later turn."""
    expires: Duration | None = None
    """An approval that nobody has given after this long is denied."""
    idempotent = False
    """True if it is safe to repeat after a crash."""
    read_only = False
    """True promises that it changes nothing, and sends nothing to a place of the model's choosing."""
    untrusted = False
    """True if outsiders write its result. After that, a model's calls of tools that act need a person's approval."""
    safe: Approval = False
    """Whether a call needs no approval after untrusted text, or a function of its validated arguments that says so."""
    timeout: Duration | None = None
    """A call is cut off after this long. Unless the tool is idempotent, a person is then asked what it has done."""

    work_methods = ("run",)
    is_internal = False
    """True for the engine's own, which work on the step itself and so are never cached."""
    is_local = False
    """True if it acts only on what the flock keeps, such as a workspace. A retry then runs an equal call again."""
    is_transfer = False
    """True if a call only passes the work on to another agent."""

    def __init__(self, name: str, description: str, parameters: Signature, **marks: Unpack[ToolMarks]) -> None:
        if not _NAME.fullmatch(name):
            fix = "Name it with tool(function, name=...)."
            raise WiringError(f"A tool's name is up to 64 letters, digits, _ and -, not {name!r}. {fix}")
        self.name = name
        self.description = description
        self.parameters = parameters
        self.mark(**marks)

    def mark(self, **marks: Unpack[ToolMarks]) -> None:
        """Set some of the options of `@tool`."""
        for name, value in marks.items():
            if name not in _MARKS:
                raise WiringError(f"A tool has no option {name!r}. {nearest(name, _MARKS)}")
            setattr(self, name, value)
        self.idempotent = self.idempotent or self.read_only
        audience(self.approver, "approver")
        for name in ("expires", "timeout"):
            seconds_in(getattr(self, name) or 0, name)
        for rule in filter(callable, (self.approval, self.safe)):
            self._approval_names(rule)

    @property
    def marks(self) -> dict[str, Any]:
        """The options of `@tool` that it does not leave at their defaults."""
        return {name: getattr(self, name) for name in _MARKS if getattr(self, name) != getattr(Tool, name)}

    @property
    def acts(self) -> bool:
        """Whether a call of it may change something by itself."""
        return not self.read_only

    @property
    def needs_trust(self) -> bool:
        """Whether some call of it needs a person's approval once its model has seen untrusted text."""
        return self.acts and self.safe is not True

    @property
    def gives_no_text(self) -> bool:
        """Whether its result is closed, whatever it has read."""
        return False

    def why_it_cannot_pause(self) -> str | None:
        """A tool that has paused its run starts again from the top, which must not repeat anything."""
        from flock.engine.declare.restarts import used_before_a_pause

        bound = getattr(self.parameters, "bound", ())
        if self.idempotent or not (used := used_before_a_pause(source_of(self.code()), bound)):
            return None
        fix = "Put that work in `context.recorded`, or mark the tool idempotent=True if it is safe to repeat."
        return f"tool {self.name} uses `{used}` before it pauses the run, and would again when that goes on. {fix}"

    @cached_property
    def schema(self) -> Schema:
        """What a model is shown of it."""
        parameters = {key: value for key, value in self.parameters.schema.json.items() if key != "title"}
        return Schema(self.name, parameters, self.description)

    async def run(self, arguments: dict[str, Any], context: FlockContext) -> Any:
        """Do the work on validated arguments, and return what the model is told."""
        raise NotImplementedError

    async def needs_approval(self, arguments: dict[str, Any], context: FlockContext) -> bool:
        """Whether a person must agree to this call."""
        return await self._holds(self.approval, arguments, context)

    async def is_safe(self, arguments: dict[str, Any], context: FlockContext) -> bool:
        """Whether this call needs no approval after untrusted text."""
        return not self.needs_trust or await self._holds(self.safe, arguments, context)

    async def _holds(self, rule: Approval, arguments: dict[str, Any], context: FlockContext) -> bool:
        if not callable(rule):
            return bool(rule)
        fields = self.parameters.fields
        known = dict.fromkeys(fields) | arguments | ({} if "context" in fields else {"context": context})
        return bool(await invoke(rule, **{name: known[name] for name in self._approval_names(rule, arguments)}))

    def members(self) -> Sequence[Tool]:
        """Every tool that an agent gets by being given this one. Any of them may be called, and the check sees all."""
        return (self,)

    async def prepare(self, context: FlockContext) -> str | None:
        """Called before a step's first model call. Any text that it gives goes with that step's inputs."""
        return None

    def remind(self, context: FlockContext) -> Any:
        """Called before each model call, as `def` or `async def`. Any text that it gives ends the prompt."""

    def offered(self, context: FlockContext) -> Sequence[Tool]:
        """The members that the model is shown in its next request."""
        return self.members()

    def declare(self, definition: Definition) -> Declaration:
        """What one call may do; by default, anything."""
        return Declaration.of_code(self.run)

    def code(self) -> Callable[..., Any]:
        """The function that does its work."""
        return self.run

    @property
    def module(self) -> str | None:
        """The name of the module that its code is in."""
        return getattr(source_of(self.code()), "__module__", None)

    def _approval_names(self, approval: Callable[..., Any], given: Iterable[str] = ()) -> list[str]:
        names = list[str]()
        fields = self.parameters.fields
        for name, parameter in inspect.signature(approval).parameters.items():
            if parameter.kind is parameter.VAR_KEYWORD:
                names += [*fields, *given]
            elif name in fields or name == "context":
                names.append(name)
            elif parameter.default is parameter.empty:
                raise WiringError(
                    f"The approval of {self.name} takes {name!r}; the tool does not. {nearest(name, fields)}"
                )
        return names

    def _fingerprint_state(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in ("parameters", "schema")}


@dataclass(frozen=True, eq=False)
class FunctionSchema(Schema):
    """A schema that knows which function it describes."""

    function: Any = field(default=None, repr=False)


class FunctionTool(Tool, Generic[P, R]):
    """A function as a tool. It can still be called as that function."""

    def __init__(self, function: Callable[P, R], name: str | None = None, **marks: Any) -> None:
        source = source_of(function)
        update_wrapper(self, source, updated=())
        self.function = self.__wrapped__ = function
        self.parameters: Parameters = Parameters(function)
        marks = source.marks | without_empty(marks) if isinstance(source, Tool) else marks
        name = name or getattr(source, "__name__", type(source).__name__)
        super().__init__(name, docstring_of(function), self.parameters, **marks)
        if says(self.parameters.returns, Trust.Untrusted):
            self.untrusted = True

    @cached_property
    def schema(self) -> Schema:
        return FunctionSchema(self.name, super().schema.json, self.description, self.function)

    async def run(self, arguments: dict[str, Any], context: FlockContext) -> Any:
        if self.parameters.bound:
            context._active.scope.run.secrets.add_bound(self.parameters.bound)
        positional, named = self.parameters.bind(arguments, context)
        return await _drained(await invoke(self.function, *positional, **named))

    def declare(self, definition: Definition) -> Declaration:
        asks_context = callable(self.approval) and "context" in self._approval_names(self.approval)
        if self.parameters.context_names or asks_context:
            return Declaration.of_code(self.function)
        return Declaration(may_pause=bool(self.approval or (self.timeout and not self.idempotent)))

    def code(self) -> Callable[..., Any]:
        return self.function

    if TYPE_CHECKING:

        def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R: ...

    else:  # Other libraries read these annotations, and know nothing of `P`.

        def __call__(self, *args: Any, **kwargs: Any) -> Any:
            if self.untrusted:
                distrust(self.name)
            return self.function(*args, **kwargs)

    @overload
    def __get__(self, instance: None, owner: type | None = None) -> FunctionTool[P, R]: ...
    @overload
    def __get__(
        self: FunctionTool[Concatenate[Any, Q], R], instance: object, owner: type | None = None
    ) -> FunctionTool[Q, R]: ...
    def __get__(self, instance: object, owner: type | None = None) -> Any:
        """As a method, it is bound like any other."""
        if instance is None:
            return self
        return FunctionTool(self.function.__get__(instance), self.name, **self.marks)


async def _drained(result: Any) -> Any:
    """A generator's items as a list; anything else as it is."""
    if isinstance(result, AsyncIterator):
        items = []
        async for item in result:
            items.append(item)
            if len(items) > MAX_YIELDED:
                break
    elif isinstance(result, Iterator):
        items = await in_thread(lambda: list(itertools.islice(result, MAX_YIELDED + 1)))
    else:
        return result
    if len(items) > MAX_YIELDED:
        raise ValueError(f"the tool yields more than {MAX_YIELDED:,} items")
    return items


@overload
def tool(function: Callable[P, R], /, *, name: str | None = None, **marks: Unpack[ToolMarks]) -> FunctionTool[P, R]: ...
@overload
def tool(*, name: str | None = None, **marks: Unpack[ToolMarks]) -> Callable[[Callable[P, R]], FunctionTool[P, R]]: ...
def tool(function: Callable[..., Any] | None = None, /, *, name: str | None = None, **marks: Any) -> Any:
    """Give a function the options of a tool. One that needs none can go into `tools=` as it is.

    The model is shown the function's name, docstring and typed parameters.

    Args:
        name: In place of the function's.
        approval: Whether a person must agree to each call, or a function of its arguments that says so.
        approver: Whom an approval asks: "staff" or "customer".
        background: True lets a session's chat go on while an approval waits.
        expires: An approval that nobody has given after this long is denied.
        idempotent: True if it is safe to repeat after a crash.
        read_only: True if it changes nothing, and sends nothing to a place of the model's choosing.
        untrusted: True if outsiders write its result.
        safe: Whether a call needs no approval after untrusted text, or a function of its arguments that says so.
        timeout: A call is cut off after this long.

    Raises:
        WiringError: An option is unknown, or the function's type hints cannot be read.

    Example:
        >>> @tool(approval=lambda euros: euros > 100)
        ... def refund(euros: int) -> str:
        ...     return "Paid."
        >>> desk = FlockAgent("desk", input="message", output="reply", tools=[refund])
        >>> model = ScriptedModel([tool_call("refund", euros=900)])
        >>> Flock(model=model).run(desk, {"message": "My money, please."}).run.pending[0].question
        'Allow refund(euros=900)?'
    """
    mark: Callable[[Any], FunctionTool] = partial(FunctionTool, name=name, **marks)
    return mark(function) if function else mark


def all_members(tools: Iterable[Tool]) -> list[Tool]:
    """All that an agent with these tools can call."""
    return [member for tool in tools for member in tool.members()]


def as_tool(source: Any) -> Tool:
    """A tool from a function, an agent or a flock."""
    if isinstance(source, Tool):
        return source
    if hasattr(source, "as_tool"):
        return as_tool(source.as_tool())
    if not callable(source):
        raise WiringError(f"A tool is a function, an agent or a flock, not {source!r}.")
    return FunctionTool(source)
