"""Everything in a workflow's memory is text. These are the rules for writing and filling it in."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Mapping
from typing import Any

from pydantic_core import from_json, to_jsonable_python

Value = str | list[str] | None
"""What a reference gives: one text, a whole stack, or nothing."""


def as_item(value: Any) -> str:
    """Text as it is, and anything else as compact JSON with sorted keys."""
    return value if isinstance(value, str) else compact_json(value)


def as_items(value: Any) -> str | list[str]:
    """A list as a stack's items, and anything else as one."""
    return [as_item(item) for item in value] if isinstance(value, list | tuple) else as_item(value)


def compact_json(value: Any) -> str:
    return json.dumps(
        value, ensure_ascii=False, allow_nan=False, sort_keys=True, separators=(",", ":"), default=to_jsonable_python
    )


def parsed(text: str) -> Any:
    """The JSON value in `text`, or None if it holds none."""
    try:
        return from_json(text.encode(), allow_inf_nan=False)
    except ValueError:
        return None


def canonical(text: str) -> str:
    """JSON in its compact form; any other text unchanged."""
    try:
        return compact_json(from_json(text.encode(), allow_inf_nan=False))
    except ValueError:
        return text


def as_number(text: str) -> float | None:
    try:
        number = float(text)
    except ValueError:
        return None
    return number if math.isfinite(number) else None


def render(value: Value) -> str:
    return "".join(f"{item} \n" for item in value) if isinstance(value, list) else value or ""


def fill(template: str, values: Mapping[str, str]) -> str:
    """Replace `{{name}}` and `{name}` in one pass, so that a value is never read as a template."""
    if not values:
        return template
    spellings = {f"{{{name}}}": value for name, value in values.items()}
    spellings |= {f"{{{spelling}}}": value for spelling, value in spellings.items()}
    return re.sub("|".join(map(re.escape, spellings)), lambda found: spellings[found[0]], template)
