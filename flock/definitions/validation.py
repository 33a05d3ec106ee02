"""Holds a document against the schema, and words the first mistake for the person who wrote it."""

from __future__ import annotations

import json
from typing import Any

from jsonschema import Draft7Validator, ValidationError

from flock.common.values import as_list, key_path
from flock.definitions.document import Document
from flock.definitions.kinds import FORMAT
from flock.definitions.schema import json_schema
from flock.definitions.secrets import NO_KEYS
from flock.errors import nearest, shorten

_KINDS = {
    "string": "text",
    "integer": "a whole number",
    "number": "a number",
    "boolean": "true or false",
    "array": "a list",
    "object": "a mapping",
}


def validate(document: Document) -> None:
    data = document.data
    if not isinstance(data, dict) or "format" not in data:
        raise document.error_at(document.line(data), f"a flock's file has `format: {FORMAT}` and a list of `agents`.")
    if type(version := data["format"]) is int and version > FORMAT:
        raise document.error_at(document.line(data, "format"), f"format {version} is for a newer Flock; upgrade it.")
    # A misspelt key is also a missing one, and says more.
    faults = [
        (error.validator == "required", *_worded(error, document))
        for error in Draft7Validator(json_schema()).iter_errors(data)
    ]
    if faults:
        raise document.error_at(*min(faults, key=lambda fault: fault[:2])[1:])


def _worded(error: ValidationError, document: Document) -> tuple[int, str]:
    path = list(error.absolute_path)
    holder = document.data
    for key in path[:-1]:
        holder = holder[key]
    found: Any = error.instance
    if error.validator == "additionalProperties":
        known = error.schema["properties"]  # type: ignore[index]
        key = next(key for key in found if key not in known)
        hint = NO_KEYS if key == "api_key" else nearest(key, known)
        return document.line(found, key), f"{_place(path)} has no key {shorten(key, 60)!r}. {hint}"
    return document.line(holder, path[-1] if path else None), f"{_place(path)} {_cause(error)}"


def _cause(error: ValidationError) -> str:
    found: Any = error.instance
    rule: Any = error.validator_value
    shown = _shown(found)
    match error.validator:
        case "required":
            return f"needs the key {next(key for key in rule if key not in found)!r}."
        case "type":
            kinds = as_list(rule)
            wanted = " or ".join(_KINDS[kind] for kind in kinds if kind != "null")
            quoting = "string" in kinds and found is not None
            return f"must be {wanted}, but is {shown}.{' If that is text, put it in quotes.' * quoting}"
        case "enum":
            return f"cannot be {shown}. {nearest(str(found), rule)}"
        case "const":
            return f"must be the number {rule}, but is {shown}."
        case "minLength":
            return "cannot be empty."
        case "minItems" | "maxItems":
            return f"takes at {'least' if error.validator == 'minItems' else 'most'} {rule} items, not {len(found)}."
    return f"is out of range: {shorten(error.message)}."


def _shown(found: Any) -> str:
    if isinstance(found, list | dict):  # Not quoted, since a key may be inside.
        return "a list" if isinstance(found, list) else "a mapping"
    return "empty" if found in (None, "") else shorten(json.dumps(found, ensure_ascii=False), 60)


def _place(path: list[str | int]) -> str:
    return shorten(key_path(path), 120) or "the flock"
