"""The fields of an answer or a fork, and the values that are typed into them."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel

from flock.display.text import harmless
from flock.errors import InputError
from flock.messages import JsonSchema
from flock.results import Question

_LONGEST_SHOWN = 20_000


class Typed(BaseModel):
    text: str
    is_json: bool = False


@dataclass
class Entry:
    name: str
    is_json: bool
    text: str = ""
    hint: str = ""
    required: bool = False
    choices: Sequence[tuple[str, str]] = ()
    """Each one's JSON and its label."""


def read(values: Mapping[str, Typed]) -> dict[str, Any]:
    read: dict[str, Any] = {}
    for name, typed in values.items():
        try:
            read[name] = json.loads(typed.text) if typed.is_json else typed.text
        except (ValueError, RecursionError) as error:
            raise InputError(f'{name} takes JSON, such as 12, true or ["a", "b"]: {error}') from None
    return read


def answer_entries(question: Question) -> Iterator[Entry]:
    schema = question.schema
    for name, field in schema.get("properties", {}).items():
        kind = _without_null(field, schema)
        choices = [(json.dumps(choice), harmless(choice)) for choice in kind.get("enum", ())]
        if kind.get("type") == "boolean":
            choices = [("true", "Yes"), ("false", "No")]
        is_json = bool(choices) or kind.get("type", "string") != "string" or "anyOf" in kind
        hint = field.get("description") or kind.get("format") or (f"{kind.get('type', 'a value')}, as JSON" * is_json)
        yield Entry(name, is_json, "", hint, name in schema.get("required", ()), choices)


def _without_null(field: JsonSchema, root: JsonSchema) -> JsonSchema:
    options = [option for option in field.get("anyOf", ()) if option.get("type") != "null"]
    field = options[0] if len(options) == 1 else field
    return root.get("$defs", {}).get(field["$ref"].rpartition("/")[2], {}) if "$ref" in field else field


def fork_entries(inputs: Mapping[str, Any]) -> Iterator[Entry]:
    """Only the entries that someone changes are sent, so the others keep their stored values and types."""
    for name, value in inputs.items():
        text = harmless(value)
        if len(text) > _LONGEST_SHOWN:
            yield Entry(name, not isinstance(value, str), "", "Too long to edit here. Left empty, it stays as it is.")
        else:
            yield Entry(name, not isinstance(value, str), text)
