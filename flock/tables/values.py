"""Any value as JSON, or as the text of a cell."""

import json
import re
from typing import Any

from pydantic_core import to_jsonable_python

# Some readers end a line at the first three, and UTF-8 cannot hold a lone surrogate.
_NEEDS_ESCAPE = re.compile(r"[\x85\u2028\u2029\ud800-\udfff]")


def plain(value: Any) -> Any:
    """The value in JSON's types. A finished result is never lost because it will not serialise."""
    try:
        found = to_jsonable_python(value, bytes_mode="base64", fallback=str)
        # JSON has no NaN or infinity, and a model's own settings can let them through.
        return found if isinstance(found, str) else json.loads(json.dumps(found), parse_constant=str)
    except (ValueError, TypeError):
        return str(value)


def dump(value: Any) -> str:
    return _NEEDS_ESCAPE.sub(lambda found: f"\\u{ord(found[0]):04x}", json.dumps(value, ensure_ascii=False))


def as_text(value: Any) -> str:
    found = plain(value)
    return "" if found is None else found if isinstance(found, str) else dump(found)
