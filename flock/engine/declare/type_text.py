"""Type text such as `list[dict[str, int]] | None`, parsed as syntax and never executed."""

from __future__ import annotations

import ast
import datetime
import warnings
from decimal import Decimal
from typing import Annotated, Any, Literal
from uuid import UUID

from flock.common.types import union
from flock.errors import nearest
from flock.media import PDF, Image
from flock.trust import Trust

MAX_DEPTH = 20
_PLAIN = [str, int, float, bool, bytes, Decimal, UUID, Image, PDF]
_CALENDAR = [datetime.date, datetime.datetime, datetime.time, datetime.timedelta]
_CONTAINERS = {list: 1, set: 1, frozenset: 1, dict: 2, tuple: None}
_NAMES: dict[str, Any] = {
    **{kind.__name__: kind for kind in (*_PLAIN, *_CALENDAR, *_CONTAINERS)},
    "List": list,
    "Set": set,
    "Dict": dict,
    "Tuple": tuple,
    "Any": Any,
    "object": Any,
}


def parse_type(text: str) -> Any:
    """The type that `text` spells. Raises `ValueError` with the reason."""
    return _build(_syntax(text), 0)


def parse_constant(text: str) -> Any:
    try:
        return ast.literal_eval(_syntax(text))
    except (ValueError, TypeError):
        raise ValueError(f"{text.strip()!r} is not a constant; put text in quotes") from None


def _syntax(text: str) -> ast.expr:
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(f"({text}\n)", mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        raise ValueError(f"cannot read {text.strip()!r}") from None


def _build(node: ast.expr, depth: int) -> Any:
    if depth > MAX_DEPTH:
        raise ValueError(f"the type is nested more than {MAX_DEPTH} deep")
    match node:
        case ast.Constant(value=None):
            return type(None)
        case ast.Name(id=name) | ast.Attribute(value=ast.Name(id="typing" | "datetime"), attr=name):
            if name not in _NAMES:
                hint = "For a class of your own, declare the fields with a Pydantic model."
                raise ValueError(f"{name!r} is not a known type. {nearest(name, _NAMES)} {hint}")
            return _NAMES[name]
        case ast.BinOp(left=left, op=ast.BitOr(), right=right):
            return union(_build(left, depth + 1), _build(right, depth + 1))
        case ast.Subscript(value=ast.Name(id=name) | ast.Attribute(attr=name), slice=inner):
            return _generic(name, inner.elts if isinstance(inner, ast.Tuple) else [inner], depth + 1)
    raise ValueError("this is not a type")


def _generic(name: str, nodes: list[ast.expr], depth: int) -> Any:
    if not nodes:
        raise ValueError(f"{name} has empty brackets")
    if name == "Literal":
        choices = tuple(parse_constant(ast.unparse(node)) for node in nodes)
        if not all(isinstance(choice, str | int | None) for choice in choices):
            raise ValueError("Literal takes text, whole numbers, booleans and None")
        return Literal[choices]
    container = _NAMES.get(name)
    if container is tuple and len(nodes) == 2 and getattr(nodes[1], "value", None) is ...:
        return container[_build(nodes[0], depth), ...]
    arguments = tuple(_build(node, depth) for node in nodes)
    if name in Trust.__members__ and len(arguments) == 1:
        return Annotated[arguments[0], Trust[name]]
    if name == "Union":
        return union(*arguments)
    if name == "Optional" and len(arguments) == 1:
        return union(*arguments, None)
    if container is None or _CONTAINERS.get(container, 0) not in (None, len(arguments)):
        raise ValueError(f"{name} does not take {len(arguments)} type(s) in brackets")
    return container[arguments]
