"""Repairs what MCP allows in a tool's arguments, and what providers refuse a whole request for."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from flock.common.redaction import digest
from flock.messages import JsonSchema, Schema, ToolCall
from flock.models.adapting.schemas import choices, described, nodes_of, remembered, with_root_inlined

_UNIONS = ("allOf", "anyOf", "oneOf")
_NOT_IN_A_NAME = r"[^A-Za-z0-9_.-]"


@remembered
def offered_schema(tool: Schema) -> Schema:
    """The tool with one object at the top of its schema, and with names of arguments that every provider takes."""
    text = json.dumps(tool.json)
    for name, alias in _aliases(tool):
        text = text.replace(name, alias)
    return replace(tool, json=_as_one_object(with_root_inlined(json.loads(text))))


def with_own_names(call: ToolCall, tools: Sequence[Schema]) -> ToolCall:
    """The call with the names that its tool knows."""
    for tool in tools:
        for name, alias in _aliases(tool):
            call = replace(call, arguments=call.arguments.replace(alias, name))
    return call


def _as_one_object(root: JsonSchema) -> JsonSchema:
    """With the fields of every branch. Which of them go together is said in words."""
    members = [member for union in _UNIONS for member in root.get(union, ())]
    fields: dict[str, list[Any]] = {}
    for branch in (root, *choices({"anyOf": members}, root, set())):
        for name, field in branch.get("properties", {}).items():
            fields.setdefault(name, []).append(field)
    properties = {name: {"anyOf": kinds} if kinds[1:] else kinds[0] for name, kinds in fields.items()}
    return described(root, {*_UNIONS, "not", "enum"}) | {"type": "object", "properties": properties}


@remembered
def _aliases(tool: Schema) -> list[tuple[str, str]]:
    """Each name that breaks Anthropic's rule, and one that no other text is like, both as JSON."""
    return [
        (json.dumps(name), json.dumps(f"{re.sub(_NOT_IN_A_NAME, '_', name)[:57]}_{digest(name)[:6]}"))
        for node in nodes_of(tool.json)
        for name in node.get("properties", ())
        if len(name) > 64 or re.search(_NOT_IN_A_NAME, name)
    ]
