"""Rewrites a JSON schema into the subset that providers enforce in strict mode."""

from __future__ import annotations

from typing import Any
from weakref import WeakKeyDictionary

from flock.messages import JsonSchema, Schema

_FORMATS = {"date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid"}
_KEPT = {
    *("type", "description", "enum", "pattern", "minLength", "maxLength", "minItems", "maxItems"),
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"),
}
# Leaving one of these out would change the shape of the value, not just loosen a check.
_STRUCTURAL = {"allOf", "not", "if", "prefixItems", "patternProperties", "dependentSchemas"}

_remembered: WeakKeyDictionary[Schema, JsonSchema | None] = WeakKeyDictionary()


class _Inexpressible(Exception):
    """Strict mode has no way to say this."""


def strict_schema(schema: Schema) -> JsonSchema | None:
    """The strict form, or None if there is none (free-form dicts, tuples, `Any`).

    Every object is closed and all its fields are required, in their order. Checks that strict mode
    lacks, such as `uniqueItems`, are left to validation.
    """
    try:
        return _remembered[schema]
    except KeyError:
        try:
            strict = _Rewriter(schema.json).rewrite_root()
        except _Inexpressible:
            strict = None
        _remembered[schema] = strict
        return strict


def with_root_inlined(schema: JsonSchema) -> JsonSchema:
    """Pydantic writes a recursive model as a bare `$ref`; providers want its properties on top."""
    if "$ref" not in schema:
        return schema
    target = schema.get("$defs", {}).get(schema["$ref"].removeprefix("#/$defs/"))
    return {**target, **_without(schema, "$ref")} if isinstance(target, dict) else schema


class _Rewriter:
    def __init__(self, root: JsonSchema) -> None:
        self._root = root
        self._definitions: dict[str, JsonSchema] = {}

    def rewrite_root(self) -> JsonSchema:
        strict = self._rewrite(with_root_inlined(self._root))
        if strict.get("type") != "object":
            raise _Inexpressible
        return {**strict, "$defs": self._definitions} if self._definitions else strict

    def _rewrite(self, node: Any, inlining: bool = False) -> JsonSchema:
        if not isinstance(node, dict):
            raise _Inexpressible
        if len(node.get("allOf", ())) == 1 and isinstance(node["allOf"][0], dict):
            return self._rewrite({**node["allOf"][0], **_without(node, "allOf")}, inlining)
        if "$ref" in node:
            return self._reference(node, inlining)
        if node.keys() & _STRUCTURAL:
            raise _Inexpressible

        strict = {key: value for key, value in node.items() if key in _KEPT}
        if node.get("format") in _FORMATS:
            strict["format"] = node["format"]
        if "const" in node:
            strict["enum"] = [node["const"]]
        if options := node.get("anyOf") or node.get("oneOf"):
            strict["anyOf"] = [self._rewrite(option, inlining) for option in options]
        if not strict.keys() & {"type", "anyOf", "enum"}:
            raise _Inexpressible

        kinds = node["type"] if isinstance(node.get("type"), list) else [node.get("type")]
        if "array" in kinds:
            strict["items"] = self._rewrite(node.get("items"), inlining)
        if "object" in kinds:
            if "properties" not in node or node.get("additionalProperties", False) is not False:
                raise _Inexpressible
            fields = {name: self._rewrite(field, inlining) for name, field in node["properties"].items()}
            strict |= {"properties": fields, "required": list(fields), "additionalProperties": False}
        return strict

    def _reference(self, node: JsonSchema, inlining: bool) -> JsonSchema:
        reference = node["$ref"]
        if reference == "#":
            return {"$ref": reference}
        name = reference.removeprefix("#/$defs/")
        target = self._root.get("$defs", {}).get(name)
        if not isinstance(target, dict):
            raise _Inexpressible
        # A reference may have no sibling, so one with a description is replaced by its target.
        # One level is enough to keep descriptions, and it bounds the size of recursive models.
        siblings = {key: value for key, value in node.items() if key in _KEPT}
        if siblings and not inlining:
            return self._rewrite({**target, **siblings}, inlining=True)
        if name not in self._definitions:
            self._definitions[name] = {}  # Claimed first, so that a recursive model ends here.
            self._definitions[name] = self._rewrite(target)
        if "description" in siblings:
            return {"description": siblings["description"], "anyOf": [{"$ref": reference}]}
        return {"$ref": reference}


def _without(node: JsonSchema, key: str) -> JsonSchema:
    return {name: value for name, value in node.items() if name != key}
