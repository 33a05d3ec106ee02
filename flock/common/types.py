"""Questions about type annotations."""

from __future__ import annotations

import re
from collections.abc import Iterable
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
    text = re.sub(r"('[^']*')|(?:[\w<>]+\.)+(?=[A-Za-z_])", lambda found: found[1] or "", repr(annotation))
    return re.sub(r"Annotated\[((?:(?!Annotated\[).)*?), (Untrusted|Trusted)\]", r"\2[\1]", text)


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


def is_twin(kind: Any, other: Any) -> bool:
    """Whether these are one Pydantic class or enum that was defined twice, as when a notebook's cell is run again."""
    return _shape(kind) is not None and _shape(kind) == _shape(other)


def _shape(kind: Any) -> tuple[str, dict[str, Any]] | None:
    if isinstance(kind, type) and issubclass(kind, BaseModel):
        return kind.__name__, {name: show_type(field.annotation) for name, field in kind.model_fields.items()}
    if isinstance(kind, type) and issubclass(kind, Enum):
        return kind.__name__, {member.name: member.value for member in kind}
    return None


def as_twins(value: Any, classes: Iterable[type]) -> Any:
    """The value, with each instance of a twin of one of these classes made anew as an instance of that class."""
    if type(value) in (list, tuple, set, frozenset):
        return type(value)(as_twins(item, classes) for item in value)
    if type(value) is dict:
        return {as_twins(key, classes): as_twins(item, classes) for key, item in value.items()}
    is_foreign = isinstance(value, BaseModel | Enum) and type(value) not in classes
    twin: Any = next((kind for kind in classes if is_twin(kind, type(value))), None) if is_foreign else None
    if twin is None:
        return value
    if isinstance(value, Enum):
        return twin(value.value)
    fields = as_twins(dict(value), classes)
    return twin.model_validate(fields["root"] if twin.__pydantic_root_model__ else fields, by_name=True)


def classes_within(*annotations: Any) -> list[type]:
    """The classes that these types name, and those that the fields of Pydantic classes do, at any depth."""
    found = list(annotations)
    for kind in found:
        is_model = isinstance(kind, type) and issubclass(kind, BaseModel)
        inner = [field.annotation for field in kind.model_fields.values()] if is_model else get_args(kind)
        found += [one for one in inner if one not in found]
    return [kind for kind in found if isinstance(kind, type)]
