"""Records as the JSON text that is stored, and back."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Callable
from typing import Any

from flock.address import Address
from flock.common.json_text import compact_json
from flock.errors import Failure
from flock.journal.format import records
from flock.journal.format.codec import holds_text
from flock.journal.format.older import upgraded_record
from flock.journal.format.records import Record
from flock.limits import Limits
from flock.messages import Usage
from flock.results import Note, Reuse

Body = dict[str, Any]
Row = tuple[str, str, int, str]
"""A stored record: its kind, its address, whether it was copied, and its body."""

_CLASSES: dict[str, type[Record]] = {
    kind.kind: kind
    for kind in vars(records).values()
    if isinstance(kind, type) and issubclass(kind, Record) and "kind" in vars(kind)
}
_KEYS = {
    "reads": "in",
    "outputs": "out",
    "hand_off": "to",
    "started": "at",
    "seconds": "s",
    "is_carried": "carried",
    "is_whole": "whole",
}
"""The fields that are stored under another name."""
_FIELDS = {
    kind: [
        (field.name, _KEYS.get(field.name, field.name), field.default) for field in dataclasses.fields(kind)[2:]
    ]  # A row has the first two.
    for kind in _CLASSES.values()
}
_WHOLE_BODY = ("values", "limits")
"""A field of this name is its record's only one, and is stored in the place of the body."""
_NOT_SEARCHED = {
    "digest",
    "key",
    "written_key",
    "maker",
    "after",
    "asked",
    "call",
    "cache",
    "usage",
    "at",
    "s",
    "in",
    "code",
    "is_error",
    "is_keyed",
}


def _values(instance: Any) -> list[Any]:
    return [getattr(instance, name) for name in instance.__slots__]


def body_of(record: Record) -> Body:
    """Without the fields that have their defaults."""
    values = vars(record)
    fields = _FIELDS[type(record)]
    body = {key: values[name] for name, key, default in fields if values[name] != default}
    for name in body.keys() & _NESTED.keys():
        body[name] = _NESTED[name][0](body[name])
    _, first_key, _ = fields[0]
    return body[first_key] if first_key in _WHOLE_BODY else body


def from_body(kind: str, body: Body, address: str = "", is_copied: int = 0) -> Any:
    """Raises `ValueError`, `TypeError` or `LookupError` unless some release of Flock wrote it."""
    kind, body = upgraded_record(kind, body, address)
    values = {}
    for name, key, _ in _FIELDS[_CLASSES[kind]]:
        if key in _WHOLE_BODY or key in body:
            stored = {**body} if key in _WHOLE_BODY else body[key]
            values[name] = _NESTED[name][1](stored) if name in _NESTED else stored
    return _CLASSES[kind](address=Address(address), is_copied=bool(is_copied), **values)


_NESTED: dict[str, tuple[Callable[[Any], Any], Callable[[Any], Any]]] = {
    "usage": (_values, lambda stored: Usage(*stored)),
    "notes": (lambda notes: list(map(_values, notes)), lambda stored: [Note(*note) for note in stored]),
    "cache": (
        lambda entries: [_values(entry)[:5] + _values(entry.saved) * entry.reused for entry in entries],
        lambda stored: [Reuse(*entry[:4], changed=tuple(entry[4]), saved=Usage(*entry[5:])) for entry in stored],  # type: ignore[misc]
    ),
    "failure": (dataclasses.asdict, lambda stored: Failure(**stored)),
    "limits": (lambda limits: limits.given, lambda stored: Limits(**stored)),
}
"""How the fields that hold our own classes are written and read."""


def to_row(record: Record) -> Row:
    return record.kind, record.address, int(record.is_copied), compact_json(body_of(record)).decode()


def from_row(kind: str, address: str, is_copied: int, text: str) -> Any:
    return from_body(kind, json.loads(text), address, is_copied)


def spelling_of(field: str, value: object = None) -> str:
    """What the text of every record contains that has this field, or this value in it. It narrows a search."""
    return f'"{field}":{"" if value is None else json.dumps(value)}'


def mentions(text: str, wanted: str, blobs: set[str], *, is_record: bool) -> bool:
    """Whether the values in a record's text, or in a run's input, contain a lower-case text or one of these blobs."""
    values = [value for key, value in json.loads(text).items() if not (is_record and key in _NOT_SEARCHED)]
    return holds_text(values, wanted, blobs)
