"""JSON schemas as grammars for llguidance, which constrains llama.cpp's decoding."""

from __future__ import annotations

import json
from typing import Any

from flock.messages import JsonSchema
from flock.models.adapting.schemas import UNSUPPORTED_REGEX

GUIDANCE = {
    # With free whitespace a small model can write blank lines until it is cut off.
    "whitespace_flexible": False,
    "item_separator": ", ",
    "key_separator": ": ",
    # Skip keywords that cannot be enforced: a grammar that fails to compile silently constrains nothing.
    "lenient": True,
}

NAMED_SCHEMAS = ("properties", "patternProperties", "$defs", "definitions")
LITERAL_VALUES = ("const", "enum", "default", "examples")


def grammar(*rules: str) -> str:
    """A grammar from rules in Lark's notation, of which one is called `start`.

    `BREAK` is the line break with which some models were trained to begin.
    """
    return "\n".join(["%llguidance {}", *rules, 'BREAK: "\\n"'])


def json_rule(name: str, schema: JsonSchema) -> str:
    return f"{name}: %json {json.dumps(enforceable(schema) | {'x-guidance': GUIDANCE})}"


def enforceable(schema: Any) -> Any:
    """A copy without patterns that would not compile, whose objects admit no invented properties."""
    if isinstance(schema, list):
        return [enforceable(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    copy: JsonSchema = {"additionalProperties": False} if "properties" in schema else {}
    for keyword, value in schema.items():
        if keyword in NAMED_SCHEMAS:
            copy[keyword] = {name: enforceable(item) for name, item in value.items()}
        elif keyword in LITERAL_VALUES:
            copy[keyword] = value
        elif not (keyword == "pattern" and UNSUPPORTED_REGEX.search(value)):
            copy[keyword] = enforceable(value)
    return copy
