"""JSON text, written fast."""

from __future__ import annotations

import json
from typing import Any

from pydantic_core import PydanticSerializationError, to_json


def compact_json(value: Any) -> bytes:
    """Plain data as ASCII. Equal data may be spelled otherwise by another version, so take no digest of it."""
    try:
        text = to_json(value)  # Escaping is several times as slow, even where there is nothing to escape.
        return text if text.isascii() else to_json(value, ensure_ascii=True)
    except PydanticSerializationError:  # It is several times as fast, but refuses half a surrogate pair.
        return json.dumps(value, separators=(",", ":")).encode()
