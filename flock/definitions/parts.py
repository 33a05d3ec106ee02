"""The names under which a file refers to Python objects."""

from __future__ import annotations

import inspect
from collections.abc import Mapping
from itertools import chain, count
from types import MethodType, UnionType
from typing import Any

from flock.errors import WiringError
from flock.extend import FlockAgent, FunctionTool, Tool


class PartNames:
    def __init__(self, given: Mapping[str, Any]) -> None:
        self._given = given
        self.used: dict[str, Any] = {}

    def given(self, part: Any) -> str | None:
        """The caller's name for it. A method or a union is a new object each time, so those are compared."""
        return next((name for name, held in self._given.items() if _same(held, part)), None)

    def name(self, part: Any, known_as: str | None = None) -> str:
        name = self.given(part) or known_as or _own_name(part)
        if not name:
            what = "a lambda" if inspect.isfunction(part) else f"this {type(part).__name__}"
            raise WiringError(f"{what} cannot be written down and has no name. Name it in `parts`.")
        # A factory makes many functions or classes of one name.
        numbered = chain([name], (f"{name}_{number}" for number in count(2)))
        name = next(free for free in numbered if _same(self.used.get(free, self._given.get(free, part)), part))
        self.used[name] = part
        return name


def _same(one: Any, other: Any) -> bool:
    return one is other or (isinstance(one, MethodType | UnionType) and one == other)


def _own_name(part: Any) -> str | None:
    if isinstance(part, FlockAgent) or (isinstance(part, Tool) and not isinstance(part, FunctionTool)):
        return part.name
    # A partial has none: its function's name would stand for the function without the arguments.
    source = part.function if isinstance(part, FunctionTool) else part
    named = inspect.isroutine(source) or inspect.isclass(source)
    return source.__name__ if named and source.__name__.isidentifier() else None
