"""What a call is known by. Equal calls have equal keys, wherever they stand and however they were spelled."""

from __future__ import annotations

import dataclasses
import hashlib
import json
from collections import deque
from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any, Literal, NamedTuple

from pydantic import BaseModel

from flock.common.values import as_dict, as_json, is_table

_PLAIN = (str, int, bool, type(None))
_MAX_DEPTH = 100
_dumps = json.JSONEncoder(sort_keys=True, check_circular=False).encode


class Call(NamedTuple):
    """Something that a step asks for, and that a resumed run must be given again."""

    kind: Literal["reply", "model", "tool", "value", "agent", "question"]
    """A `reply` is one of an agent's own loop. Those go by their order, so that an edited prompt still resumes."""
    name: str = ""
    key: str = ""
    request: Any = None
    """What was asked for, for messages and for records that have no key."""
    written_key: str | None = None
    """Of a tool call's arguments before validation, which stay the same when the tool is edited or removed."""
    key_for: Callable[[Mapping[str, Any]], str] | None = None
    """Gives the key that the same tool's call would have with other arguments."""
    is_idempotent: bool = False


REPLY = Call("reply")


def key_of(*parts: Any) -> str:
    return hashlib.sha256(_dumps(canonical(parts)).encode()).hexdigest()[:32]


def canonical(value: Any, depth: int = 0) -> Any:
    """Plain data that is equal for equal values. An object that has no JSON form counts by its class alone."""
    kind, depth = type(value), depth + 1
    if kind in _PLAIN:
        return hex(value) if kind is int and value.bit_length() > 64 else value
    if depth > _MAX_DEPTH:
        return None
    if isinstance(value, float):
        return int(value) if value.is_integer() else float(value)
    if isinstance(value, Mapping):
        return {
            _dumps(canonical(k, depth)) if type(k) is not str else k: canonical(v, depth)
            for k, v in as_dict(value).items()
        }
    if isinstance(value, list | tuple | deque):
        return [canonical(item, depth) for item in value]
    if isinstance(value, set | frozenset):
        return sorted((canonical(item, depth) for item in value), key=_dumps)
    if isinstance(value, BaseModel):
        return canonical(given_fields(value), depth)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return canonical({field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)}, depth)
    if isinstance(value, bytes):
        return hashlib.sha256(value).hexdigest()
    if isinstance(value, Decimal):
        return str(value.normalize() if len(value.as_tuple().digits) < 28 else value)
    if isinstance(value, datetime) and value.tzinfo:
        value = value.astimezone(UTC)
    return as_json(value, is_public=not is_table(value))


def given_fields(model: BaseModel) -> dict[str, Any]:
    """Without the fields that have their default, or that a factory has filled in."""
    given = {}
    for name, info in type(model).model_fields.items():
        if name in model.model_fields_set and not is_default(getattr(model, name), info.default):
            given[name] = getattr(model, name)
    return given | (model.model_extra or {})


def is_default(value: Any, default: Any) -> bool:
    return value is default or (
        not is_table(value) and isinstance(value, bool) == isinstance(default, bool) and value == default
    )
