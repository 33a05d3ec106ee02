"""Any value as JSON, so that one odd part does not keep a client from reading a run."""

from __future__ import annotations

import json
import sys
from decimal import Decimal
from typing import Any

from pydantic_core import to_jsonable_python

from flock.core.reading import ServedRun


def json_text(value: Any, **options: Any) -> str:
    """`options` are those of `json.dumps`."""
    plain = _plain(value)
    try:
        return json.dumps(plain, **options)
    except ValueError:
        return json.dumps(_quoting_long_integers(plain), **options)


def _plain(value: Any) -> Any:
    """A part that has no form among JSON's own types is named."""
    try:
        return to_jsonable_python(value, by_alias=True, bytes_mode="base64", inf_nan_mode="null", fallback=_type_name)
    except (ValueError, TypeError):
        parts = vars(value) if isinstance(value, ServedRun) else value
        return {str(key): _plain(part) for key, part in parts.items()} if type(parts) is dict else _type_name(value)


def _type_name(value: Any) -> str:
    return f"<{type(value).__name__}>"


def _quoting_long_integers(value: Any) -> Any:
    """Python neither writes nor reads a number of more than 4,300 digits, so its clients could not take one."""
    if isinstance(value, dict):
        return {key: _quoting_long_integers(part) for key, part in value.items()}
    if isinstance(value, list):
        return list(map(_quoting_long_integers, value))
    if isinstance(value, int) and (number := Decimal(value)).adjusted() >= sys.get_int_max_str_digits():
        return str(number)
    return value
