"""Any value as JSON, or as the text of a cell."""

import json
import re
from typing import Any

from flock.common.values import as_json

# Some readers end a line at the first three, and UTF-8 cannot hold a lone surrogate.
_NEEDS_ESCAPE = re.compile(r"[\x85\u2028\u2029\ud800-\udfff]")


def dump(value: Any) -> str:
    return _NEEDS_ESCAPE.sub(lambda found: f"\\u{ord(found[0]):04x}", json.dumps(value, ensure_ascii=False))


def as_text(value: Any) -> str:
    found = as_json(value)
    return "" if found is None else found if isinstance(found, str) else dump(found)
