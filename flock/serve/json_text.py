"""What a client is sent of any value."""

import json
from typing import Any

from flock.common.values import as_json


def json_text(value: Any, **options: Any) -> str:
    """`options` are those of `json.dumps`."""
    return json.dumps(as_json(value, is_public=True), **options)
