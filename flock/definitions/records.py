"""Plain Pydantic classes as a title and a signature string, and back."""

from __future__ import annotations

import operator
import warnings
from collections.abc import Iterable
from functools import reduce
from types import GenericAlias
from typing import Any, Union, get_args, get_origin

import pydantic
from pydantic import BaseModel

from flock.common.types import show_type
from flock.common.values import without_empty
from flock.errors import WiringError
from flock.extend import MISSING, Field, Signature, quote

_ANNOTATORS = {"__annotate__", "__annotate_func__"}
"""What Python 3.14 adds to a class that has annotations."""


def build_record(title: str, fields: str, description: str | None = None) -> type[BaseModel]:
    definitions: dict[str, Any] = {}
    for name, field in Signature.of(fields).fields.items():
        if not name.isidentifier() or name.startswith(("_", "model_")) or name == "Config" or name in dir(BaseModel):
            raise WiringError(f"A class cannot have the field {name!r}. Give the fields as text, without a title.")
        details = pydantic.Field(field.default if field.optional else ..., description=field.description or None)
        definitions[name] = _with_bars(field.annotation), details
    if not title.isidentifier():
        raise WiringError(f"A title is the name of a class, such as Verdict, not {title!r}.")
    return pydantic.create_model(title, __doc__=description, **definitions)


def describe_record(record: type[BaseModel]) -> dict[str, str] | None:
    """None if the class has anything that would be lost: validators, constraints, methods, nested classes."""
    fields = (
        Field(name, info.annotation, info.description or "", MISSING if info.is_required() else info.default)
        for name, info in record.model_fields.items()
    )
    entry = {"title": record.__name__, **without_empty({"description": record.__doc__}), "fields": _text(fields)}
    try:
        with warnings.catch_warnings(action="ignore"):
            return entry if _essence(build_record(**entry)) == _essence(record) else None
    except WiringError:
        return None


def own_members(kind: type) -> set[str]:
    """The names that a class's own body adds, without those that Python gives every class."""
    return {name for name, held in vars(kind).items() if not name.startswith("__") or callable(held)} - _ANNOTATORS


def _text(fields: Iterable[Field]) -> str:
    return ", ".join(
        f"{field.name}: {show_type(field.annotation)}"
        + ("" if field.default is MISSING else f" = {field.default!r}")
        + (f" | {quote(field.description)}" if field.description else "")
        for field in fields
    )


def _essence(record: type[BaseModel]) -> list[Any]:
    """All that two classes must share to count as the same."""
    fields = [(name, info.annotation, info.default, repr(info)) for name, info in record.model_fields.items()]
    spellings = [show_type(info.annotation) for info in record.model_fields.values()]
    return [record.__bases__, record.model_config, own_members(record), fields, spellings]


def _with_bars(annotation: Any) -> Any:
    """Prompts show a type as it was spelled, and a class spells `str | None`, not `Optional[str]`."""
    if get_origin(annotation) is Union:
        return reduce(operator.or_, map(_with_bars, get_args(annotation)))
    if isinstance(annotation, GenericAlias):
        return GenericAlias(get_origin(annotation), tuple(map(_with_bars, get_args(annotation))))
    return annotation
