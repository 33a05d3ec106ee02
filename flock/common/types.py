"""Questions about type annotations."""

from __future__ import annotations

import re
from enum import Enum
from types import UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from pydantic import BaseModel, ConfigDict, TypeAdapter


def union(*members: Any) -> Any:
    """The type that admits any of these."""
    return Union[members]  # noqa: UP007


def validate_as(annotation: Any, value: Any) -> Any:
    """Raises Pydantic's `ValidationError`."""
    holder: Any = tuple  # A bare model would refuse the config.
    adapter = TypeAdapter(holder[annotation], config=ConfigDict(arbitrary_types_allowed=True))
    return adapter.validate_python((value,), by_name=True)[0]


def show_type(annotation: Any) -> str:
    """A type as a person would write it."""
    if isinstance(annotation, type):
        return "None" if annotation is type(None) else annotation.__name__
    return re.sub(r"('[^']*')|(?:[\w<>]+\.)+(?=[A-Za-z_])", lambda found: found[1] or "", repr(annotation))


def members(annotation: Any) -> list[Any]:
    """The alternatives that a type allows, with each choice of a `Literal` apart."""
    origin = get_origin(annotation)
    arguments = get_args(annotation)
    if origin is Annotated:
        return members(arguments[0])
    if origin in (Union, UnionType):
        return [member for argument in arguments for member in members(argument)]
    if origin is Literal:
        return [type(None) if choice is None else Literal[choice] for choice in arguments]
    return [type(None) if annotation is None else annotation]


def converts_by_hand(kind: Any) -> bool:
    """Whether the type has validators or settings of its own, which may accept anything."""
    if get_origin(kind) is Annotated and any(hasattr(note, "func") for note in kind.__metadata__):
        return True
    if not (isinstance(kind, type) and issubclass(kind, BaseModel)):
        return any(map(converts_by_hand, get_args(kind)))
    decorators = kind.__pydantic_decorators__
    config = kind.model_config
    validators: list[Any] = [*decorators.field_validators.values(), *decorators.model_validators.values()]
    return (
        kind.__pydantic_root_model__
        or bool(config.get("from_attributes") or config.get("coerce_numbers_to_str"))
        or any(validator.info.mode != "after" for validator in validators)
        or any(hasattr(note, "func") for field in kind.model_fields.values() for note in field.metadata)
    )


def possible_values(annotation: Any) -> list[Any] | None:
    """All the values of a type, if there are only a few."""
    values: list[Any] = []
    for member in members(annotation):
        if get_origin(member) is Literal:
            values += get_args(member)
        elif member in (bool, type(None)):
            values += [True, False] if member is bool else [None]
        elif isinstance(member, type) and issubclass(member, Enum):
            values += list(member)
        else:
            return None
    return values
