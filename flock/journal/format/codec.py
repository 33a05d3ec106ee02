"""Values to JSON and back, with their types.

JSON's own values stand for themselves. Any other is `{"$": tag, "v": ...}`, from a closed set of tags.
"""

from __future__ import annotations

import base64
import copy
import dataclasses
import datetime as dt
import hashlib
import json
import math
import re
from collections import Counter, OrderedDict, deque
from collections.abc import Callable, Mapping
from contextlib import suppress
from decimal import Decimal
from enum import Enum
from functools import cached_property, partial
from pathlib import Path, PurePath
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo

from pydantic import BaseModel, Secret, SecretBytes, SecretStr, TypeAdapter, ValidationError

from flock.address import Address
from flock.common.types import union, validate_as
from flock.common.values import keep_latest
from flock.errors import JournalError, explain, shorten
from flock.journal.format.classes import Classes, field_types, shape_of
from flock.results import Result, outputs_of

LARGE = 2048
"""A value of this many characters or bytes is stored once, under its digest."""
MAX_DEPTH = 100
_GROWN_KEPT = 64
_BULKY = 20_000
_SIMPLE = {str, int, float, bool, type(None)}

_BLOB = re.compile(rb'"blob":"([0-9a-f]{40})"')
HOLDS_BLOB = '"blob":'
"""What the JSON text of a stored value contains if it refers to a large one."""

Stored = Any
"""A value as `Encoder` gives it: JSON, which only a `Decoder` can make sense of."""

dumps = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode


def _write_moment(value: dt.datetime | dt.time) -> list[Any]:
    return [value.isoformat(), getattr(value.tzinfo, "key", None), value.fold]


def _read_moment(kind: Any, stored: list[Any]) -> Any:
    value = kind.fromisoformat(stored[0]).replace(fold=stored[2])
    return value.replace(tzinfo=ZoneInfo(stored[1])) if stored[1] else value


_SCALARS: dict[type, tuple[Callable[[Any], Any], Callable[[Any], Any]]] = {
    int: (hex, lambda text: int(text, 16)),
    float: (repr, float),
    Decimal: (str, Decimal),
    UUID: (str, UUID),
    Path: (str, Path),
    dt.date: (dt.date.isoformat, dt.date.fromisoformat),
    dt.datetime: (_write_moment, partial(_read_moment, dt.datetime)),
    dt.time: (_write_moment, partial(_read_moment, dt.time)),
    dt.timedelta: (lambda span: [span.days, span.seconds, span.microseconds], lambda parts: dt.timedelta(*parts)),
    bytes: (lambda data: base64.b64encode(data).decode(), base64.b64decode),
}
_COLLECTIONS = (tuple, set, frozenset, deque)
_MAPPINGS = (dict, OrderedDict, Counter)
_BY_TAG = {kind.__name__: kind for kind in (*_SCALARS, *_COLLECTIONS, *_MAPPINGS)}


class Encoder:
    """Encodes the values of one record, and collects the large ones in `blobs`.

    With `classes=None` any model, dataclass or enum is accepted, which is enough for a digest.
    """

    def __init__(self, classes: Classes | None) -> None:
        self.blobs: dict[str, bytes] = {}
        self._classes = classes

    def field(self, name: str, value: Any) -> Any:
        try:
            encoded = self._encode(value, 0)
        except ValueError as error:
            raise JournalError(f"{name!r} cannot be stored in the journal: {error}") from None
        if type(encoded) in (list, dict) and len(text := dumps(encoded)) >= LARGE:
            return self.blob("json", text.encode())
        return encoded

    def fields(self, values: Mapping[str, Any]) -> dict[str, Any]:
        return {name: self.field(name, value) for name, value in values.items()}

    def shown(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """For values that are only ever looked at, so that one which cannot be stored does no harm."""
        encoded = {}
        for name, value in values.items():
            try:
                encoded[name] = self.field(name, value)
            except JournalError:
                encoded[name] = f"<{type(value).__name__}>"
        return encoded

    def whole(self, value: Any) -> Any:
        """Like `field`, but only the large values inside it are stored apart."""
        return self._encode(value, 0)

    def blob(self, form: str, data: bytes) -> dict[str, str]:
        digest = hashlib.sha256(data).hexdigest()[:40]
        self.blobs[digest] = data
        return {"$": form, "blob": digest}

    def _encode(self, value: Any, depth: int) -> Any:
        kind = type(value)
        if kind is str or kind is Address:
            return value if len(value) < LARGE else self.blob("text", value.encode(errors="surrogatepass"))
        if value is None or kind is bool or (kind is int and value.bit_length() < 64):
            return value
        if kind is float and math.isfinite(value):
            return value
        if kind is bytes and len(value) >= LARGE:
            return self.blob("data", value)
        if (depth := depth + 1) > MAX_DEPTH:
            raise ValueError(f"it is nested more than {MAX_DEPTH} deep, or contains itself.")
        if kind is list:
            return [self._encode(item, depth) for item in value]
        if kind is dict and "$" not in value and all(type(key) is str for key in value):
            return {key: self._encode(item, depth) for key, item in value.items()}
        if kind in _MAPPINGS:
            return {"$": kind.__name__, "v": [self._encode(list(pair), depth) for pair in value.items()]}
        if kind in _COLLECTIONS:
            items = [self._encode(item, depth) for item in value]
            if kind is deque and value.maxlen is not None:
                return {"$": "deque", "v": items, "maxlen": value.maxlen}
            return {"$": kind.__name__, "v": sorted(items, key=dumps) if kind in (set, frozenset) else items}
        if (kind := Path if isinstance(value, PurePath) else kind) in _SCALARS:
            return {"$": kind.__name__, "v": _SCALARS[kind][0](value)}
        if kind is Result:
            return self._encode(outputs_of(value), depth)
        if kind.__module__ == "numpy" and getattr(value, "shape", None) == () and value.dtype.kind in "biufUMm":
            is_time = value.dtype.kind in "Mm"
            plain = (
                value.astype("int64").item() if is_time else float(value) if value.dtype.kind == "f" else value.item()
            )
            return {"$": "numpy", "type": value.dtype.str, "v": self._encode(plain, depth)}
        return {"$": "class", "name": kind.__qualname__, **self._instance(value, depth)}

    def _instance(self, value: Any, depth: int) -> dict[str, Any]:
        kind: Any = type(value)
        if isinstance(value, Secret | SecretStr | SecretBytes):
            raise ValueError("it is a secret. Pass secrets in `deps`, which is never stored.")
        if self._classes is not None and kind.__qualname__ not in self._classes:
            raise ValueError(
                f"it holds a {kind.__name__}, which no agent declares as the type of an input or an output. "
                "Declare it, convert it to plain data, or pass it in `deps`."
            )
        if isinstance(value, Enum):
            return {"v": self._encode(value.value, depth)}
        if isinstance(value, BaseModel):
            fields = {name: getattr(value, name) for name in kind.model_fields} | (value.model_extra or {})
            unset = [name for name in fields if name not in value.model_fields_set]
            return {"shape": shape_of(kind), "v": self._encode(fields, depth), **({"unset": unset} if unset else {})}
        if dataclasses.is_dataclass(kind) or hasattr(kind, "_fields"):
            names = getattr(kind, "_fields", None) or [field.name for field in dataclasses.fields(kind)]
            return {"shape": shape_of(kind), "v": self._encode({n: getattr(value, n) for n in names}, depth)}
        try:
            return {"v": TypeAdapter(kind).dump_python(value, mode="json")}
        except Exception:
            raise ValueError(f"a {kind.__name__} has no JSON form. Convert it, or pass it in `deps`.") from None


class Decoder:
    """With `classes=None`, for looking at a run without its flock, instances come back as plain data."""

    _strict = True

    def __init__(self, read_blob: Callable[[str], bytes], classes: Classes | None) -> None:
        self.read_blob = read_blob
        self._classes = classes
        self._texts: dict[str, str] = {}
        self._grown: dict[str, Any] = {}

    @cached_property
    def lenient(self) -> Decoder:
        """For values that are only looked at: a class that is unknown, or has changed, is no error."""
        lenient = Decoder(self.read_blob, self._classes)
        lenient._strict = False
        lenient._texts = self._texts
        return lenient

    def field(self, name: str, stored: Any) -> Any:
        try:
            return self._decode(stored)
        except ValidationError as error:
            cause = f"its class has changed: {explain(error)}"
        except (ValueError, TypeError, LookupError, ArithmeticError, AttributeError) as error:
            cause = shorten(str(error))
        raise JournalError(f"The stored value of {name!r} cannot be restored: {cause}")

    def fields(self, stored: Mapping[str, Any]) -> dict[str, Any]:
        return {name: self.field(name, value) for name, value in stored.items()}

    def _decode(self, stored: Any) -> Any:
        if type(stored) is list:
            return [self._decode(item) for item in stored]
        if type(stored) is not dict:
            return stored
        match stored.get("$"):
            case None:
                return {key: self._decode(item) for key, item in stored.items()}
            case "text":
                if (digest := stored["blob"]) not in self._texts:
                    self._texts[digest] = self.read_blob(digest).decode(errors="surrogatepass")
                return self._texts[digest]
            case "data":
                return self.read_blob(stored["blob"])
            case "json":
                data = self.read_blob(stored["blob"])
                parsed = json.loads(data, object_hook=lambda part: part)  # A hook lets other threads run meanwhile.
                return self._decode(parsed) if b'"$"' in data else parsed
            case "chain":
                runs = []
                while isinstance(stored, dict):
                    runs.append(stored["v"])
                    stored = json.loads(self.read_blob(stored["after"]["blob"]))
                return self._decode([item for run in (stored, *reversed(runs)) for item in run])
            case "joined":
                return [item for part in stored["v"] for item in self._decode(part)]
            case "grown":
                return copy.copy(self._grow(stored))
            case "numpy":
                return _numpy_scalar(stored["type"], self._decode(stored["v"]), bool(self._classes))
            case "deque":
                return deque(self._decode(stored["v"]), stored.get("maxlen"))
            case "class":
                value = self._decode(stored["v"])
                with suppress(*(() if self._strict else (ValueError,))):
                    return self._instance(stored, value)
                return value
        if (kind := _BY_TAG.get(stored["$"])) is None:
            raise ValueError(f"{stored['$']!r} is not a kind of value that Flock stores")
        if kind in _SCALARS:
            return _SCALARS[kind][1](stored["v"])
        items = self._decode(stored["v"])
        if self._classes is None and kind in (set, frozenset) and any(isinstance(item, dict) for item in items):
            return items
        return kind(dict(items) if kind in _MAPPINGS else items)

    def _grow(self, stored: dict[str, str]) -> Any:
        """A value that was stored as an earlier one and what was added to it."""
        additions = []
        digest = stored["blob"]
        while stored["$"] == "grown" and stored["blob"] not in self._grown:
            additions.append(json.loads(self.read_blob(stored["blob"])))
            stored = additions[-1]["after"]
        value = copy.copy(self._grown[stored["blob"]]) if stored["$"] == "grown" else self._decode(stored)
        for addition in reversed(additions):
            if isinstance(added := self._decode(addition["v"]), str):
                value = value[: addition["keep"]] + added
            else:
                value.update(added) if isinstance(added, dict) else value.extend(added)
        keep_latest(self._grown, digest, value, _GROWN_KEPT)
        return value

    def _instance(self, stored: dict[str, Any], value: Any) -> Any:
        if self._classes is None:
            return value
        if not (named := self._classes.get(stored["name"])):
            raise ValueError(f"it is a {stored['name']}, which no agent declares any more")
        kind = next((kind for kind in named if shape_of(kind) == stored.get("shape")), None)
        if kind is None:
            return validate_as(union(*named), value)
        # The same fields as when it was validated; validators that rewrite values must not run twice.
        if issubclass(kind, BaseModel):
            by_alias = {
                getattr(kind.model_fields.get(name), "alias", None) or name: item for name, item in value.items()
            }
            return kind.model_construct(set(value) - set(stored.get("unset", ())), **by_alias)
        if hasattr(kind, "_fields"):
            return kind(**value)
        instance: Any = object.__new__(kind)
        for name in field_types(kind).keys() & value.keys():
            object.__setattr__(instance, name, value[name])
        return instance


def _numpy_scalar(kind: str, value: Any, is_exact: bool) -> Any:
    if not is_exact:
        return value
    import numpy

    return numpy.array(value).astype(kind)[()]


def digest(value: Any, name: str = "value") -> str:
    return hashlib.sha256(dumps(Encoder(None).field(name, value)).encode()).hexdigest()[:32]


def any_digest(request: Any) -> str:
    """Like `digest`, but a part that has no JSON form counts by its type alone."""
    parts = request if isinstance(request, list | tuple) else [request]
    return digest(Encoder(None).shown({str(index): part for index, part in enumerate(parts)}))


def blobs_named_in(text: str | bytes) -> set[str]:
    """The digests of the large values that this JSON text refers to."""
    return {found.decode() for found in _BLOB.findall(text.encode() if isinstance(text, str) else text)}


def holds_text(values: list[Stored], wanted: str, blobs: set[str]) -> bool:
    """Whether any part of them contains that lower-case text, or is one of these large values."""
    for value in values:
        if isinstance(value, dict):
            if isinstance(blob := value.get("blob"), str) and blob in blobs:
                return True
            values += (inner for name, inner in value.items() if name not in ("$", "blob"))
        elif isinstance(value, list):
            values += value
        elif value is not None and wanted in str(value).lower():
            return True
    return False


def is_bulky(values: Mapping[str, Any]) -> bool:
    """Whether they have so many parts that encoding them would hold up an event loop."""
    if _SIMPLE.issuperset(map(type, values.values())):
        return False
    waiting = list[Any]([values])
    room = _BULKY
    while waiting and room > 0:
        parts: Any = vars(value) if isinstance(value := waiting.pop(), BaseModel) else value
        parts = parts.values() if isinstance(parts, dict) else parts if isinstance(parts, list) else ()
        if (room := room - len(parts)) > 0 and not _SIMPLE.issuperset(map(type, parts)):
            waiting += parts
    return room <= 0
