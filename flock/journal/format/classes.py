"""The classes that a flock declares. Stored data can name these and no others, so nothing is ever imported."""

from __future__ import annotations

import dataclasses
import zlib
from collections.abc import Iterable
from enum import Enum
from functools import lru_cache
from typing import Any, get_args, get_origin, get_type_hints

from pydantic import BaseModel
from typing_extensions import is_typeddict

from flock.common.types import show_type
from flock.engine.declare.agent import AnyAgent
from flock.engine.declare.definition import Definition
from flock.engine.declare.signature import Signature
from flock.media import PDF, Image

Classes = dict[str, list[type]]
"""By qualified name. The module is left out, since a file may be `__main__` one day and imported the next."""


def classes_of_flock(definition: Definition) -> Classes:
    found: dict[AnyAgent, None] = {}
    waiting = [(definition, agent) for agent in definition.agents.values()]
    while waiting:
        flock, agent = waiting.pop()
        if agent not in found:
            found[agent] = None
            for part in agent.declare(flock):
                for call in part.children:
                    waiting += [(call.definition, a) for a in call.definition.agents.values() if a not in found]
    return with_classes_of(found, {"Image": [Image], "PDF": [PDF]})


def with_visitors(definition: Definition, known: Classes) -> Classes:
    """A called agent need not be in the flock; its own scope may use its classes."""
    return with_classes_of(getattr(definition.agents, "maps", [{}])[0].values(), known)


def with_classes_of(agents: Iterable[AnyAgent], known: Classes) -> Classes:
    return with_classes_in((s for agent in agents for s in (agent.input_signature, agent.output_signature)), known)


def with_classes_in(signatures: Iterable[Signature | None], known: Classes) -> Classes:
    classes = known
    for signature in filter(None, signatures):
        for kind in _in_signature(signature):
            if kind not in classes.get(kind.__qualname__, ()):
                classes = dict(classes) if classes is known else classes
                classes[kind.__qualname__] = [*classes.get(kind.__qualname__, ()), kind]
    return classes


@lru_cache(maxsize=4096)
def _in_signature(signature: Signature) -> tuple[type, ...]:
    found: dict[Any, None] = {}
    waiting: list[Any] = [signature.model, *(field.annotation for field in signature.fields.values())]
    while waiting:
        annotation = waiting.pop()
        if get_origin(annotation) is not None:
            waiting += [get_origin(annotation), *get_args(annotation)]
        elif isinstance(annotation, Enum):  # A choice of a Literal.
            waiting.append(type(annotation))
        elif hasattr(annotation, "__value__") or hasattr(annotation, "__supertype__"):
            if annotation not in found:
                found[annotation] = None
                waiting.append(getattr(annotation, "__value__", None) or annotation.__supertype__)
        elif isinstance(annotation, type) and annotation.__module__ != "builtins" and annotation not in found:
            found[annotation] = None
            waiting += field_types(annotation).values()
            if issubclass(annotation, BaseModel) and annotation is not BaseModel:
                waiting += annotation.__subclasses__()
    return tuple(kind for kind in found if isinstance(kind, type))


def field_types(kind: type) -> dict[str, Any]:
    if issubclass(kind, BaseModel):
        return {name: field.annotation for name, field in kind.model_fields.items()}
    if not (dataclasses.is_dataclass(kind) or is_typeddict(kind) or hasattr(kind, "_fields")):
        return {}
    try:
        return get_type_hints(kind)
    except NameError:
        return dict(kind.__annotations__)


@lru_cache(maxsize=4096)
def shape_of(kind: Any) -> str:
    """Changes when the class's fields do."""
    fields = [(name, show_type(annotation)) for name, annotation in field_types(kind).items()]
    return f"{zlib.crc32(ascii(fields).encode()):x}"
