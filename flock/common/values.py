"""Any value as text, JSON or an attachment, with nothing left out."""

from __future__ import annotations

import dataclasses
import io
import itertools
import json
import math
import sys
from collections import deque
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from decimal import Decimal
from functools import lru_cache, partial
from typing import Any, TypeVar

from pydantic import BaseModel
from pydantic.fields import FieldInfo
from pydantic_core import PydanticSerializationError, to_json, to_jsonable_python

from flock.common.redaction import is_secret
from flock.media import Image, Media

Items = TypeVar("Items", bound=Sequence[Any])

MAX_OBJECTS = 100_000
_AS_LIST = ("to_dicts", "to_pylist", "tolist", "to_list")
"""How tables and arrays give all that they hold, in Polars, Arrow, NumPy and PyTorch. Their `str` skips the middle."""
_PNG_MODES = ("1", "L", "LA", "I;16", "P", "RGB", "RGBA")


def as_list(given: str | Iterable[str]) -> list[str]:
    """A setting that takes one text or several, as a list."""
    return [given] if isinstance(given, str) else list(given)


def batches(items: Items, size: int) -> list[Items]:
    """The items, or the characters of a text, in slices of that size. The last may be shorter."""
    return [items[start : start + size] for start in range(0, len(items), size)]  # type: ignore[misc]


def keep_latest(held: dict[Any, Any], key: object, value: object, most: int) -> None:
    """Put the value last in `held`, and drop its oldest entry if it then has more than `most`."""
    held.pop(key, None)
    held[key] = value
    if len(held) > most:
        held.pop(next(iter(held)), None)


def key_path(keys: Iterable[str | int]) -> str:
    """The way to a value inside nested data, as in `agents[0].name`."""
    return "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in keys).removeprefix(".")


def only(values: Mapping[str, Any], names: Container[str]) -> dict[str, Any]:
    """The entries that have these names, in their own order."""
    return {name: value for name, value in values.items() if name in names}


def without(values: Mapping[str, Any], *names: str) -> dict[str, Any]:
    """The entries that have none of these names."""
    return {name: value for name, value in values.items() if name not in names}


def without_none(values: Mapping[str, Any]) -> dict[str, Any]:
    """The entries whose value is not None."""
    return {name: value for name, value in values.items() if value is not None}


def without_empty(values: Mapping[str, Any]) -> dict[str, Any]:
    """The entries whose value is true: not None, zero or empty."""
    return {name: value for name, value in values.items() if value}


def as_text(value: Any) -> str:
    """A value as a model is shown it: text as it is, a DataFrame as CSV, anything else as JSON."""
    if isinstance(value, str):
        return value
    if _is_frame(value):
        return _as_csv(value)
    return to_json(as_plain(as_dict(value) if isinstance(value, Mapping) else value)).decode()


def as_plain(value: Any) -> Any:
    """A value in JSON's own types. Sets are sorted, so that it is the same in every process."""
    try:
        return _plain(value, (), itertools.count())
    except (ValueError, RecursionError) as error:
        raise PydanticSerializationError(str(error)) from None


def as_json(value: Any, *, is_public: bool = False) -> Any:
    """Like `as_plain`, for a file or a client: it never fails, and holds nothing that strict JSON lacks.

    With `is_public`, an object that has no JSON form is only named, since nobody chose to show what it holds.
    """
    try:
        plain = _jsonable(value, _type_name) if is_public else as_plain(value)
    except (ValueError, TypeError):
        parts = getattr(value, "__dict__", value) if dataclasses.is_dataclass(value) else value
        if type(parts) is dict:  # One odd part must not cost the others.
            return {str(key): as_json(part, is_public=is_public) for key, part in parts.items()}
        return _type_name(value) if is_public else str(value)
    try:
        json.dumps(plain, allow_nan=False)
    except ValueError:
        return _with_strict_numbers(plain, is_public)
    return plain


def _with_strict_numbers(plain: Any, is_public: bool) -> Any:
    """JSON has no NaN or infinity, and Python neither writes nor reads a number of more than 4,300 digits."""
    if isinstance(plain, dict):
        return {key: _with_strict_numbers(part, is_public) for key, part in plain.items()}
    if isinstance(plain, list):
        return [_with_strict_numbers(part, is_public) for part in plain]
    if isinstance(plain, float) and not math.isfinite(plain):
        return None if is_public else json.dumps(plain)
    if isinstance(plain, int) and Decimal(plain).adjusted() >= sys.get_int_max_str_digits():
        return str(Decimal(plain))
    return plain


def _type_name(value: Any) -> str:
    return f"<{type(value).__name__}>"


def detach(value: Any, files: list[Media]) -> Any:
    """`value` with each file in it moved to `files`."""
    if isinstance(value, (Media, getattr(sys.modules.get("PIL.Image"), "Image", Media))):
        files.append(value if isinstance(value, Media) else _as_image(value))
        return f"[attachment {len(files)}]"
    before = len(files)
    if isinstance(value, Mapping):
        return {key: detach(item, files) for key, item in as_dict(value).items()}
    if isinstance(value, list | tuple | deque):
        return [detach(item, files) for item in value]
    if isinstance(value, BaseModel):
        parts = as_dict(value)
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        parts = {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)}
    else:
        return value
    detached = detach(parts, files)
    return detached if len(files) > before else value


def _plain(value: Any, within: tuple[int, ...], objects: Iterator[int]) -> Any:
    return _with_sets_sorted(value, _jsonable(value, partial(_unknown, within, objects)))


def _jsonable(value: Any, unknown: Callable[[Any], Any]) -> Any:
    return to_jsonable_python(value, fallback=unknown, bytes_mode="base64")


def _unknown(within: tuple[int, ...], objects: Iterator[int], value: Any) -> Any:
    """What stands for a value that Pydantic has no JSON for. `within` holds the ids of the objects around it."""
    if _is_frame(value):
        return _as_csv(value)
    kind: Any = type(value)
    if getattr(getattr(value, "dtype", None), "kind", None) in ("m", "M"):  # As a list, NumPy's times are bare numbers.
        value = value.astype(str)
    if method := next((name for name in _AS_LIST if hasattr(kind, name)), None):
        listed = value if type(value) is str else getattr(value, method)()
        return str(value) if type(listed) is kind else listed
    if hasattr(kind, "keys") and hasattr(kind, "__getitem__") and kind.__str__ is object.__str__:
        return {key: value[key] for key in value.keys()}  # noqa: SIM118  A database's row iterates over its values.
    if kind.__str__ is not object.__str__ or kind.__repr__ is not object.__repr__:
        return str(value)
    if id(value) in within:
        return f"<the enclosing {kind.__name__}>"
    if next(objects) > MAX_OBJECTS:
        raise ValueError(f"the value holds more than {MAX_OBJECTS:,} objects")
    return _plain(_attributes(value), (*within, id(value)), objects) or _type_name(value)


def _attributes(value: Any) -> dict[str, Any]:
    """Its public ones. Nobody chose to show these, so any that is named like a key is masked."""
    slots = (name for base in type(value).__mro__ for name in vars(base).get("__slots__", ()))
    names = [name for name in (*getattr(value, "__dict__", ()), *slots) if name[:1] != "_" and hasattr(value, name)]
    return {name: "[redacted]" if is_secret(name) else getattr(value, name) for name in names}


def is_table(value: Any) -> bool:
    """Whether it is a data frame or an array, which `as_plain` gives whole."""
    return _is_frame(value) or any(hasattr(type(value), method) for method in _AS_LIST)


def _is_frame(value: Any) -> bool:
    return hasattr(type(value), "to_csv") and hasattr(value, "index")


def _as_csv(frame: Any) -> str:
    import numpy as np

    only_counts = frame.index.names == [None] and list(frame.index) == list(range(len(frame)))
    with np.printoptions(threshold=sys.maxsize, floatmode="unique"):  # A cell may hold an array.
        return str(frame.to_csv(index=not only_counts, lineterminator="\n"))


def _as_image(picture: Any) -> Image:
    (picture if picture.mode in _PNG_MODES else picture.convert("RGBA")).save(file := io.BytesIO(), "PNG")
    return Image(data=file.getvalue())


def _with_sets_sorted(value: Any, plain: Any) -> Any:
    if isinstance(value, BaseModel) and value.__pydantic_root_model__:
        value = as_dict(value)["root"]
    if (
        isinstance(plain, list)
        and isinstance(value, list | tuple | deque | set | frozenset)
        and len(value) == len(plain)
    ):
        items = [*map(_with_sets_sorted, value, plain)]
        return sorted(items, key=as_text) if isinstance(value, set | frozenset) else items
    if not isinstance(plain, dict):
        return plain
    if isinstance(value, Mapping):
        parts = dict(zip(plain, value.values(), strict=True)) if len(value) == len(plain) else {}
    else:
        aliases = {info.serialization_alias: name for name, info in getattr(type(value), "model_fields", {}).items()}
        parts = {key: getattr(value, aliases.get(key) or key, None) for key in plain}
    return {key: _with_sets_sorted(parts.get(key), item) for key, item in plain.items()}


def as_dict(values: Any) -> Any:
    """A Pydantic object's fields under the names that a run knows them by; anything else unchanged."""
    if type(values) is dict:
        return values
    if isinstance(values, BaseModel):
        named = {name: getattr(values, attribute) for attribute, name in field_names(type(values)).items()}
        return named | (values.model_extra or {})
    return {name: values[name] for name in values} if isinstance(values, Mapping) else values


@lru_cache(maxsize=4096)
def field_names(model: type[BaseModel]) -> dict[str, str]:
    """What a run calls each attribute of a Pydantic class."""
    return {attribute: field_name(attribute, info) for attribute, info in model.model_fields.items()}


def field_name(attribute: str, info: FieldInfo) -> str:
    """What a run calls a field of a Pydantic class: its alias, the first plain one of several, or its attribute."""
    aliases = getattr(info.validation_alias, "choices", [info.validation_alias])
    return next((alias for alias in aliases if isinstance(alias, str)), attribute)


def parsed(text: str) -> Any:
    """The value that the text spells in JSON, or else the text."""
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text
