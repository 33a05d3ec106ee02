"""A typed function, as a model is offered it."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable
from functools import cached_property, update_wrapper
from typing import Any, overload

from flock.common.threads import invoke
from flock.engine.declare.code import Code
from flock.engine.declare.definition import Declaration, Definition
from flock.engine.declare.field import Field, members
from flock.engine.declare.signature import Signature, parameters_of
from flock.engine.run.context import FlockContext
from flock.errors import WiringError
from flock.messages import Schema

_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")


class Tool:
    """The base of all tools: a name, typed parameters and `run`."""

    def __init__(
        self, name: str, description: str, parameters: Signature, *, approval: bool = False, idempotent: bool = False
    ) -> None:
        if not _NAME.fullmatch(name):
            fix = "Name it with tool(function, name=...)."
            raise WiringError(f"A tool's name is up to 64 letters, digits, _ and -, not {name!r}. {fix}")
        self.name = name
        self.description = description
        self.parameters = parameters
        self.approval = approval
        self.idempotent = idempotent

    @cached_property
    def schema(self) -> Schema:
        parameters = {key: value for key, value in self.parameters.schema.json.items() if key != "title"}
        return Schema(self.name, parameters, self.description)

    async def run(self, arguments: dict[str, Any], context: FlockContext) -> Any:
        raise NotImplementedError

    def declare(self, definition: Definition) -> Declaration:
        """What one call may do."""
        return Declaration(may_pause=self.approval)

    def code(self) -> Code:
        return Code(self.run)


class FunctionTool(Tool):
    """Still callable as the function that it was made from."""

    def __init__(
        self, function: Callable[..., Any], name: str | None = None, approval: bool = False, idempotent: bool = False
    ) -> None:
        source = getattr(function, "func", function)
        update_wrapper(self, source, updated=())
        self.function = function
        fields, self._context_names = split_context(parameters_of(function)[0])
        name = name or getattr(source, "__name__", type(source).__name__)
        parameters = Signature(fields, closed=True)
        super().__init__(name, inspect.getdoc(source) or "", parameters, approval=approval, idempotent=idempotent)

    async def run(self, arguments: dict[str, Any], context: FlockContext) -> Any:
        return await invoke(self.function, **arguments, **dict.fromkeys(self._context_names, context))

    def declare(self, definition: Definition) -> Declaration:
        if not self._context_names:
            return super().declare(definition)
        return super().declare(definition) + Declaration.of_code(self.code())

    def code(self) -> Code:
        return Code(self.function)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.function(*args, **kwargs)

    def __get__(self, instance: object, owner: type | None = None) -> FunctionTool:
        """As a method, it is bound like any other."""
        if instance is None:
            return self
        return FunctionTool(self.function.__get__(instance), self.name, self.approval, self.idempotent)


def split_context(fields: list[Field]) -> tuple[list[Field], list[str]]:
    """Parameters that are data, and the names of those that take the run's context."""
    names = [field.name for field in fields if FlockContext in members(field.annotation)]
    return [field for field in fields if field.name not in names], names


@overload
def tool(
    function: Callable[..., Any], /, *, name: str | None = None, approval: bool = False, idempotent: bool = False
) -> FunctionTool: ...
@overload
def tool(
    *, name: str | None = None, approval: bool = False, idempotent: bool = False
) -> Callable[[Callable[..., Any]], FunctionTool]: ...
def tool(
    function: Callable[..., Any] | None = None,
    /,
    *,
    name: str | None = None,
    approval: bool = False,
    idempotent: bool = False,
) -> Any:
    """Mark a tool as needing a person's yes (`approval`), or as safe to repeat after a crash (`idempotent`)."""

    def mark(function: Callable[..., Any]) -> FunctionTool:
        return FunctionTool(function, name, approval, idempotent)

    return mark(function) if function else mark


def as_tool(source: Any) -> Tool:
    """A tool from a function, an agent or a flock."""
    if isinstance(source, Tool):
        return source
    if hasattr(source, "as_tool"):
        return as_tool(source.as_tool())
    if not callable(source):
        raise WiringError(f"A tool is a function, an agent or a flock, not {source!r}.")
    return FunctionTool(source)
