"""Structured output: a Pydantic class, or the JSON Schema that a file holds as text."""

from __future__ import annotations

import json
from typing import Any

from pydantic import BaseModel
from pydantic_core import from_json

from flock.errors import shorten
from flock.extend import Signature
from flock.messages import JsonSchema, Schema
from flock.workflows.text import parsed

_GEMINI_TYPES = ("OBJECT", "ARRAY", "STRING", "INTEGER", "NUMBER", "BOOLEAN", "NULL")


def read_schema(given: Any) -> type[BaseModel] | JsonSchema | None:
    if given is None or given == "":
        return None
    if isinstance(given, type) and issubclass(given, BaseModel):
        return given
    import jsonschema

    schema: JsonSchema = _with_standard_types(parsed(given) if isinstance(given, str) else given)
    if not isinstance(schema, dict):
        raise ValueError("it must be a JSON Schema, as text; Ollama's encoded regular expressions are not supported")
    try:
        jsonschema.Draft202012Validator.check_schema(schema)
    except jsonschema.SchemaError as error:
        raise ValueError(f"it is not a valid JSON Schema: {shorten(error.message)}") from None
    return schema


def write_schema(schema: type[BaseModel] | JsonSchema | None) -> str | None:
    if schema is None:
        return None
    return json.dumps(schema if isinstance(schema, dict) else schema.model_json_schema())


def signature_of(schema: type[BaseModel] | JsonSchema) -> Signature:
    return _SchemaSignature(schema) if isinstance(schema, dict) else Signature.of(schema)


class _SchemaSignature(Signature):
    """Lets the engine ask again for a reply that breaks a JSON Schema, as it does for a class."""

    def __init__(self, schema: JsonSchema) -> None:
        import jsonschema
        from referencing import Registry

        super().__init__()
        self.schema = Schema("Answer", schema)
        # With a registry of its own, the validator does not download what a `$ref` names.
        self._validator = jsonschema.Draft202012Validator(schema, registry=Registry())

    def validate_json(self, text: str) -> Any:
        from referencing.exceptions import Unresolvable

        value = from_json(text, allow_inf_nan=False)
        try:
            fault = next(self._validator.iter_errors(value), None)
        except Unresolvable as error:
            raise RuntimeError(f"the schema refers to {error.ref!r}, which it does not contain") from None
        if fault:
            raise ValueError(f"{fault.json_path}: {shorten(fault.message)}")
        return value


def _with_standard_types(node: Any) -> Any:
    if isinstance(node, list):
        return [_with_standard_types(item) for item in node]
    if not isinstance(node, dict):
        return node
    return {
        key: value.lower() if key == "type" and value in _GEMINI_TYPES else _with_standard_types(value)
        for key, value in node.items()
    }
