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
from flock.engine.declare.field import MISSING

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
    is_local: bool = False
    """See `Tool.is_local`."""
    is_by_code: bool = False
    """True if code takes its result. Unlike a model, that cannot be told in words that the result is unknown."""


REPLY = Call("reply")


def key_of(*parts: Any) -> str:
    """A digest by which a resumed run knows a call again. Equal values give the same one."""
    return hashlib.sha256(_dumps(canonical(parts)).encode()).hexdigest()[:32]


def canonical(value: Any, depth: int = 0) -> Any:
    """Plain data that is equal for equal values. An object that has no JSON form counts by its class alone."""
    kind = type(value)
    depth = depth + 1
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
    if isinstance(value, BaseModel) or _is_dataclass(value):
        return [kind.__name__, canonical(given_fields(value), depth)]
    if isinstance(value, bytes):
        return hashlib.sha256(value).hexdigest()
    if isinstance(value, Decimal):
        return str(value.normalize() if len(value.as_tuple().digits) < 28 else value)
    if isinstance(value, datetime) and value.tzinfo:
        value = value.astimezone(UTC)
    return as_json(value, is_public=not is_table(value))


def given_fields(instance: Any) -> dict[str, Any]:
    """Without those that have their default, and the ids and times that a factory has filled in."""
    filled = instance.model_fields_set if isinstance(instance, BaseModel) else None
    return {
        name: value
        for name, (value, default) in _fields(instance).items()
        if not is_default(value, default) and (filled is None or name in filled or _holds_something(value))
    }


def _holds_something(value: Any) -> bool:
    """What a factory has made may have been added to since."""
    is_container = isinstance(value, list | dict | set | deque)
    return bool(value) if is_container else isinstance(value, BaseModel) or _is_dataclass(value)


def as_written(valid: Any, written: Any) -> Any:
    """A validated value, without what defaults, factories and validators have added to the JSON that it came from."""
    if isinstance(valid, list | tuple) and isinstance(written, list) and len(valid) == len(written):
        return list(map(as_written, valid, written))
    if isinstance(valid, dict) and isinstance(written, dict) and valid.keys() >= written.keys():
        return {name: as_written(valid[name], written[name]) for name in written}
    if isinstance(written, dict) and (isinstance(valid, BaseModel) or _is_dataclass(valid)):
        return [type(valid).__name__, written_fields(_fields(valid), written)]
    return valid


def written_fields(fields: Mapping[str, tuple[Any, Any]], written: Mapping[str, Any]) -> dict[str, Any]:
    """`fields` has each one's value and default. What was written under another name counts as it was written."""
    known = {name: fields.get(name, (written[name], MISSING)) for name in written}
    return {name: as_written(pair[0], written[name]) for name, pair in known.items() if not is_default(*pair)}


def _fields(instance: Any) -> dict[str, tuple[Any, Any]]:
    """Each one's value and default."""
    if not isinstance(instance, BaseModel):
        return {f.name: (getattr(instance, f.name, None), f.default) for f in dataclasses.fields(instance)}
    fields = {name: (getattr(instance, name), info.default) for name, info in type(instance).model_fields.items()}
    return fields | {name: (value, MISSING) for name, value in (instance.model_extra or {}).items()}


def _is_dataclass(value: Any) -> bool:
    return dataclasses.is_dataclass(value) and not isinstance(value, type)


def is_default(value: Any, default: Any) -> bool:
    return value is default or (
        not is_table(value) and isinstance(value, bool) == isinstance(default, bool) and value == default
    )
