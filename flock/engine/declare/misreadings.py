"""Values that Pydantic accepts from JSON, but that no model means: NaN, and digits taken for seconds since 1970."""

from __future__ import annotations

import dataclasses
import math
import re
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from datetime import date, datetime
from decimal import Decimal
from functools import cache
from typing import Any

from pydantic import BaseModel, TypeAdapter, ValidationError
from pydantic_core import from_json

_MAY_NOT_BE_FINITE = re.compile(r"\b(s?nan|inf|infinity)\b|\de\+?\d{3}|\d{309}|\\u00[46]", re.IGNORECASE)
_NUMBER = re.compile(r"\s*-?[\d.]+\s*")


def require_meant(valid: Any, text: str, *, has_dates: bool) -> None:
    """Raises Pydantic's `ValidationError`. NaN would pass every test of the form `amount > 100`."""
    if not (has_dates or _MAY_NOT_BE_FINITE.search(text)):
        return
    misread = set(_moments_in(text)) if has_dates else ()
    for place, value in _leaves(valid):
        if isinstance(value, float | Decimal) and not math.isfinite(value):
            raise _refusal(place, value, "it must be a finite number")
        if isinstance(value, date) and value in misread and value.isoformat()[:10] not in text:
            raise _refusal(place, value, "write a date as YYYY-MM-DD, not as a number")


def _moments_in(text: str) -> Iterator[date]:
    for _, written in _leaves(from_json(text)):
        if type(written) in (int, float) or (isinstance(written, str) and _NUMBER.fullmatch(written)):
            with suppress(ValidationError):
                yield (moment := _as_moment()(written))
                yield moment.date()


@cache
def _as_moment() -> Callable[[Any], datetime]:
    return TypeAdapter(datetime).validate_python


def _leaves(value: Any, place: tuple[str | int, ...] = ()) -> Iterator[tuple[tuple[str | int, ...], Any]]:
    if isinstance(value, BaseModel):
        value = dict(value)
    elif dataclasses.is_dataclass(value):
        value = {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)}
    if isinstance(value, Mapping):
        for name, inner in value.items():
            yield from _leaves(inner, (*place, str(name)))
    elif isinstance(value, list | tuple | set | frozenset | deque):
        for index, inner in enumerate(value):
            yield from _leaves(inner, (*place, index))
    else:
        yield place, value


def _refusal(place: tuple[str | int, ...], value: Any, why: str) -> ValidationError:
    fault: Any = {"type": "value_error", "loc": place, "input": str(value), "ctx": {"error": ValueError(why)}}
    return ValidationError.from_exception_data("Answer", [fault])
