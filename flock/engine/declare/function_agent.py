"""`@agent`: an agent from a function's type hints."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any, Generic, Unpack, get_origin, overload

from pydantic import BaseModel
from typing_extensions import ParamSpec, TypeVar, get_type_hints, is_typeddict

from flock.common.threads import invoke
from flock.common.values import as_dict
from flock.engine.declare.agent import AgentOptions, Fields, FlockAgent
from flock.engine.declare.definition import Declaration, Definition
from flock.engine.declare.field import MISSING, Field
from flock.engine.declare.parameters import split_context
from flock.engine.declare.signature import Signature, parameters_of
from flock.errors import WiringError
from flock.handoff import HandOffRequest

P = ParamSpec("P", default=...)
R = TypeVar("R", default=Any)


class FunctionOptions(AgentOptions, total=False):
    """The keywords of `@agent`."""

    name: str | None
    input: Fields
    output: Fields


class FunctionAgent(FlockAgent, Generic[P, R]):
    """A function as an agent. It can still be called as that function."""

    def __init__(self, function: Callable[P, R], **options: Any) -> None:
        fields, returns = parameters_of(function)
        fields, self._context_names = split_context(fields)
        self.function = function
        name = options.pop("name", None) or function.__name__
        # A lone parameter that is a Pydantic class stands for its fields, as in `FlockAgent[In, Out]`.
        self._whole = fields[0].name if len(fields) == 1 and _is_record(fields[0].annotation) else None
        self.takes_model = self._whole is not None
        options.setdefault("input", fields[0].annotation if self._whole else Signature(fields))
        options.setdefault("description", inspect.getdoc(function) or "")
        self._single: str | None = None
        self._gives_mapping = returns is MISSING or dict in (returns, get_origin(returns))
        if _is_record(returns) or is_typeddict(returns):
            options.setdefault("output", _fields_of(returns))
        elif returns is not type(None):
            options["output"] = self._outputs(name, returns, options.get("output"))
        super().__init__(name, **options)

    def _outputs(self, name: str, returns: Any, declared: Any) -> Signature:
        if declared is None and self._gives_mapping:
            raise WiringError(
                f"Agent {name!r} does not say what it returns. Add a return type such as `-> str` or a "
                'Pydantic class, or name the outputs with @agent(output="a, b").'
            )
        outputs = Signature.of(declared or name)
        if len(outputs.fields) != 1 or outputs.model:
            return outputs
        (field,) = outputs.fields.values()
        self._single = field.name
        return (
            outputs
            if field.typed or self._gives_mapping
            else Signature([Field(field.name, returns, field.description)])
        )

    async def evaluate(self, inputs: Any) -> Any:
        arguments = {self._whole: inputs} if self._whole else self._arguments(as_dict(inputs))
        value = await invoke(self.function, **arguments, **dict.fromkeys(self._context_names, self.context))
        if self._single is None or isinstance(value, HandOffRequest):
            return value
        named = self._gives_mapping and isinstance(value, dict) and self._single in value
        return value if named else {self._single: value}

    def _arguments(self, values: dict[str, Any]) -> dict[str, Any]:
        """Without the inputs that a hand-off added, which the function has no parameter for."""
        return {name: value for name, value in values.items() if name in self.input_signature.fields}

    def declare_work(self, definition: Definition) -> Declaration:
        return Declaration.of_code(self.function) if self._context_names else Declaration()

    def code(self) -> Callable[..., Any]:
        return self.function

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        return self.function(*args, **kwargs)


def _is_record(kind: Any) -> bool:
    return isinstance(kind, type) and issubclass(kind, BaseModel) and not hasattr(kind, "as_part")


def _fields_of(record: Any) -> Signature:
    if not is_typeddict(record):
        return Signature.of(record)
    hints = get_type_hints(record)
    return Signature(Field(name, hint, optional=name in record.__optional_keys__) for name, hint in hints.items())


@overload
def agent(function: Callable[P, R], /, **options: Unpack[FunctionOptions]) -> FunctionAgent[P, R]: ...
@overload
def agent(**options: Unpack[FunctionOptions]) -> Callable[[Callable[P, R]], FunctionAgent[P, R]]: ...
def agent(function: Callable[..., Any] | None = None, /, **options: Any) -> Any:
    """Make a function an agent; `options` are those of `FlockAgent`.

    Its parameters are the inputs. A returned Pydantic class or TypedDict gives the outputs; any other
    type is one output, named by `output=` or else after the function.

    Example:
        >>> @agent(output="words")
        ... def count(text: str) -> int:
        ...     return len(text.split())
        >>> Flock().run(count, {"text": "Bees dance."}).words
        2
    """
    return FunctionAgent(function, **options) if function else lambda later: FunctionAgent(later, **options)
