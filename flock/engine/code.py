"""What a function can reach, read from bytecode so that it works in notebooks too.

The check uses the names that it mentions; the step cache uses its digest.
"""

from __future__ import annotations

import contextlib
import dataclasses
import datetime
import dis
import functools
import hashlib
import inspect
import itertools
import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from decimal import Decimal
from enum import Enum
from pathlib import PurePath
from types import BuiltinFunctionType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from pydantic import BaseModel

from flock.engine.field import MISSING

_PLAIN = str | bytes | int | float | Decimal | Enum | PurePath | datetime.date | datetime.timedelta | None
_MUTATORS = {"append", "extend", "insert", "add", "update", "setdefault", "pop", "remove", "discard", "clear"}


class Code:
    """Follows functions into the application's own helpers, constants and attributes, not into libraries."""

    def __init__(self, *roots: Any) -> None:
        self.names = {"__call__"}
        self._written: set[str] = set()
        self._packages = {_module_of(root).partition(".")[0] for root in roots}
        self._facts: list[tuple[str, str]] = []
        self._seen: dict[int, Any] = {}
        self._holders: list[tuple[Any, set[str]]] = []
        for root in roots:
            self._visit("", root)
        while pending := [(holder, read) for holder, read in self._holders if self.names - read]:
            for holder, read in pending:
                for name in sorted(self.names - read):
                    read.add(name)
                    for value in _attributes(holder, name):
                        self._visit(name, value)

    @property
    def objects(self) -> Iterable[Any]:
        return self._seen.values()

    @property
    def digest(self) -> str:
        """Changes with the code and its constants, but not with a counter or a log that it writes to."""
        facts = [fact for fact in self._facts if fact[0] not in self._written]
        return hashlib.sha256(ascii(facts).encode()).hexdigest()

    def _visit(self, name: str, value: Any) -> None:
        if name in self._written:
            return
        if isinstance(value, _PLAIN):
            self._facts.append((name, repr(value)))
        elif isinstance(value, re.Pattern):
            self._facts.append((name, repr((value.pattern, value.flags))))
        elif id(value) not in self._seen:
            self._seen[id(value)] = value
            named = value if isinstance(value, FunctionType | BuiltinFunctionType | type) else type(value)
            self._facts.append((name, named.__qualname__))
            for label, part in self._parts(name, value):
                self._visit(label, part)

    def _parts(self, name: str, value: Any) -> Iterator[tuple[str, Any]]:
        if isinstance(value, FunctionType):
            yield from self._function_parts(value)
        elif isinstance(value, MethodType):
            yield from (("", value.__func__), ("", value.__self__))
        elif isinstance(value, functools.partial):
            yield from (("", value.func), (name, value.args), (name, value.keywords))
        elif isinstance(value, property):
            yield "", value.fget
        elif isinstance(value, functools.cached_property):
            yield "", value.func
        elif isinstance(value, dict):
            yield from ((name, part) for pair in list(value.items()) for part in pair)
        elif isinstance(value, list | tuple | set | frozenset):
            yield from (
                (name, item) for item in (sorted(value, key=repr) if isinstance(value, set | frozenset) else value)
            )
        else:
            yield from self._object_parts(name, value)

    def _function_parts(self, function: FunctionType) -> Iterator[tuple[str, Any]]:
        if wrapped := getattr(function, "__wrapped__", None):
            yield "", wrapped
        if not self._is_ours(function):
            return
        text, names, written = _read(function.__code__)
        self.names |= names
        self._written |= written
        yield from (("", text), ("", function.__defaults__), ("", function.__kwdefaults__))
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
            try:
                yield name, cell.cell_contents
            except ValueError:  # Not assigned yet.
                continue
        yield from ((name, function.__globals__[name]) for name in sorted(names) if name in function.__globals__)

    def _object_parts(self, name: str, value: Any) -> Iterator[tuple[str, Any]]:
        if isinstance(value, type) and issubclass(value, BaseModel) and self._is_ours(value):
            decorators = value.__pydantic_decorators__
            validators: tuple[Any, ...] = (*decorators.field_validators.values(), *decorators.model_validators.values())
            yield from (("", validator.func) for validator in validators)
        elif isinstance(value, BaseModel) or (dataclasses.is_dataclass(value) and not isinstance(value, type)):
            fields = (
                type(value).model_fields
                if isinstance(value, BaseModel)
                else [f.name for f in dataclasses.fields(value)]
            )
            yield name, [getattr(value, field, None) for field in fields]
        elif _module_of(value).startswith("flock.models") and hasattr(value, "identity") and not callable(value):
            yield name, dict(value.identity())
        elif (wrapped := next(_attributes(value, "__wrapped__"), None)) is not None:
            yield "", value.__wrapped__ if inspect.ismemberdescriptor(wrapped) else wrapped
        if self._is_ours(value):
            self._holders.append((value, set()))

    def _is_ours(self, value: Any) -> bool:
        module = _module_of(value)
        package = module.partition(".")[0]
        if module.startswith(("flock.engine", "flock.models")):
            return False
        file = getattr(sys.modules.get(package), "__file__", None) or ""
        if package in sys.stdlib_module_names and (not file or file.startswith(sys.base_prefix)):
            return False
        return package in self._packages or not (package == "flock" or "-packages" in file)


def _module_of(value: Any) -> str:
    if isinstance(value, ModuleType):
        return value.__name__
    owner = value if isinstance(value, FunctionType | MethodType | type) else type(value)
    return getattr(owner, "__module__", None) or "__main__"


def _attributes(holder: Any, name: str) -> Iterator[Any]:
    """Every definition of an attribute, those that `super()` reaches included, without running any code."""
    classes = holder.__mro__ if isinstance(holder, type) else type(holder).__mro__
    spaces: list[Mapping[str, Any]] = [*map(vars, classes)]
    with contextlib.suppress(Exception):  # A proxy may object to being looked at.
        spaces.insert(0, vars(holder))
    return (value for space in spaces if (value := space.get(name, MISSING)) is not MISSING)


@functools.lru_cache(maxsize=4096)
def _read(code: CodeType) -> tuple[str, frozenset[str], frozenset[str]]:
    """A text that stands for the code, the names that it mentions, and those that it changes."""
    names, written = set(code.co_names), set[str]()
    constants = []
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            text, inner_names, inner_written = _read(constant)
            constant, names, written = text, names | inner_names, written | inner_written
        constants.append(sorted(map(repr, constant)) if isinstance(constant, frozenset) else constant)
    steps = list(dis.get_instructions(code))
    assigned_into = {_start(step) for step in steps if step.opname in ("STORE_SUBSCR", "DELETE_SUBSCR")}
    for step, following in itertools.pairwise(steps):
        if step.opname in ("STORE_GLOBAL", "STORE_ATTR", "STORE_DEREF"):
            written.add(step.argval)
        elif step.opname in ("LOAD_GLOBAL", "LOAD_ATTR", "LOAD_DEREF"):
            mutated = following.opname in ("LOAD_METHOD", "LOAD_ATTR") and following.argval in _MUTATORS
            if mutated or _start(step) in assigned_into:
                written.add(step.argval)
    return repr((code.co_code, code.co_names, constants)), frozenset(names), frozenset(written - set(code.co_cellvars))


def _start(step: dis.Instruction) -> Any:
    return step.positions and (step.positions.lineno, step.positions.col_offset)


def digest_of(*roots: Any) -> str:
    return Code(*roots).digest
