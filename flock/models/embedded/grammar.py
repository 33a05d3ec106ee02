"""JSON schemas as grammars for llguidance, which constrains llama.cpp's decoding."""

from __future__ import annotations

import json

from flock.common.values import without
from flock.messages import JsonSchema
from flock.models.adapting.schemas import UNSUPPORTED_REGEX, rewritten

GUIDANCE = {
    # With free whitespace a small model can write blank lines until it is cut off.
    "whitespace_flexible": False,
    "item_separator": ", ",
    "key_separator": ": ",
    # Skip keywords that cannot be enforced: a grammar that fails to compile silently constrains nothing.
    "lenient": True,
}


def grammar(*rules: str) -> str:
    """A grammar from rules in Lark's notation, of which one is called `start`.

    `BREAK` is the line break with which some models were trained to begin.
    """
    return "\n".join(["%llguidance {}", *rules, 'BREAK: "\\n"'])


def json_rule(name: str, schema: JsonSchema) -> str:
    return f"{name}: %json {json.dumps(rewritten(schema, enforceable) | {'x-guidance': GUIDANCE})}"


def enforceable(node: JsonSchema) -> JsonSchema:
    """One node of a schema, without a pattern that would not compile. An object admits no invented properties."""
    if UNSUPPORTED_REGEX.search(node.get("pattern", "")):
        node = without(node, "pattern")
    return {"additionalProperties": False, **node} if "properties" in node else node
