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
import string
import sys
from collections.abc import Iterable, Iterator, Mapping
from decimal import Decimal
from enum import Enum
from fractions import Fraction
from importlib.util import find_spec
from pathlib import Path, PurePath
from types import BuiltinFunctionType, CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any, NamedTuple, get_args

from pydantic import BaseModel

from flock.engine.declare.field import MISSING

_PLAIN = str | bytes | int | float | Decimal | Enum | PurePath | range | None
_PLAIN_TOO = datetime.date | datetime.time | datetime.timedelta | Fraction | complex
ANNOTATORS = {"__annotate__", "__annotate_func__"}
"""From Python 3.14, a class's annotations are a function of its whole namespace, which is no behaviour of its own."""
_MUTATORS = {"append", "extend", "insert", "add", "update", "setdefault", "pop", "remove", "discard", "clear"}


class Code:
    """Follows functions into the application's own helpers, constants and attributes, not into libraries."""

    def __init__(self, *roots: Any) -> None:
        self.names = {"__call__"}
        self._written: set[str] = set()
        self._imports: set[str] = set()
        self._packages = {_module_of(root).partition(".")[0] for root in roots}
        self._facts: list[tuple[str, str]] = []
        self._seen: dict[int, Any] = {}
        self._holders: list[tuple[Any, set[str]]] = []
        for root in roots:
            self._visit("", root)
        while pending := [(holder, read) for holder, read in self._holders if self.names - read]:
            for holder, read in pending:
                for name in sorted(self.names - read) + ([] if read else _special_methods(holder)):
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
        files = [_own_source(module) for module in sorted(self._imports)]
        return hashlib.sha256(ascii([facts, files]).encode()).hexdigest()

    def mentions(self, text: str) -> bool:
        return any(text in fact for _, fact in self._facts)

    def _visit(self, name: str, value: Any) -> None:
        if name in self._written:
            return
        if isinstance(value, (_PLAIN, _PLAIN_TOO)):
            self._facts.append(
                (name, hex(value) if type(value) is int and value.bit_length() > 10_000 else repr(value))
            )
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
        elif isinstance(value, string.Template | SimpleNamespace):
            yield name, vars(value)
        elif type(value).__module__ in ("typing", "types") and (arguments := get_args(value)):
            yield name, arguments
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
        text, names, written, imports = _read(function.__code__)
        self._imports |= imports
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
            for field in value.model_fields.values():
                yield "", [field.annotation, field.metadata, field.default, field.default_factory]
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


def _special_methods(holder: Any) -> list[str]:
    """A class runs these without any code naming them."""
    spaces = map(vars, holder.__mro__) if isinstance(holder, type) else ()
    names = {n for space in spaces for n, v in space.items() if n.startswith("__") and isinstance(v, FunctionType)}
    return sorted(names - ANNOTATORS)


def _own_source(module: str) -> bytes:
    """A module that is imported inside a function may not be loaded yet, so its file stands for it."""
    package, *inner = module.split(".")
    try:
        spec = None if package in sys.stdlib_module_names or package == "flock" else find_spec(package)
    except (ImportError, ValueError):
        return b""
    if not (spec and spec.origin) or "-packages" in spec.origin:
        return b""
    base = Path(spec.origin).parent.joinpath(*inner)
    files = [base.with_suffix(".py"), base / "__init__.py"] if inner else [Path(spec.origin)]
    return b"".join(file.read_bytes() for file in files if file.is_file())


class _Reading(NamedTuple):
    text: str
    """Stands for the code, whatever its comments and line numbers."""
    names: frozenset[str]
    written: frozenset[str]
    """The names whose values it changes."""
    imports: frozenset[str]


@functools.lru_cache(maxsize=4096)
def _read(code: CodeType) -> _Reading:
    inner = {constant: _read(constant) for constant in code.co_consts if isinstance(constant, CodeType)}
    constants = [
        inner[c].text if isinstance(c, CodeType) else sorted(map(repr, c)) if isinstance(c, frozenset) else c
        for c in code.co_consts
    ]
    steps = list(dis.get_instructions(code))
    written = set() if code.co_name == "__init__" else set(_names_written(steps))
    imports = frozenset(step.argval for step in steps if step.opname == "IMPORT_NAME" and step.argval)
    return _Reading(
        repr((code.co_code, code.co_names, constants)),
        frozenset(code.co_names).union(*(reading.names for reading in inner.values())),
        frozenset(written.union(*(reading.written for reading in inner.values())) - set(code.co_cellvars)),
        imports.union(*(reading.imports for reading in inner.values())),
    )


def _names_written(steps: list[dis.Instruction]) -> Iterator[str]:
    assigned_into = {_start(step) for step in steps if step.opname in ("STORE_SUBSCR", "DELETE_SUBSCR")}
    # An attribute of a local object is no concern of ours, even if it is called like one of our constants.
    lasting = {_start(step) for step in steps if step.opname in ("LOAD_GLOBAL", "LOAD_DEREF") or step.argval == "self"}
    lasting |= {_start(after) for step, after in itertools.pairwise(steps) if step.argrepr.endswith(", self")}
    for step, following in itertools.pairwise(steps):
        if step.opname in ("STORE_GLOBAL", "STORE_DEREF") or (step.opname == "STORE_ATTR" and _start(step) in lasting):
            yield step.argval
        elif step.opname in ("LOAD_GLOBAL", "LOAD_ATTR", "LOAD_DEREF"):
            mutated = following.opname in ("LOAD_METHOD", "LOAD_ATTR") and following.argval in _MUTATORS
            if mutated or _start(step) in assigned_into:
                yield step.argval


def _start(step: dis.Instruction) -> Any:
    return step.positions and (step.positions.lineno, step.positions.col_offset)


def digest_of(*roots: Any) -> str:
    return Code(*roots).digest
