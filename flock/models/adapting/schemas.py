"""Rewrites a JSON schema into the subsets that providers accept."""

from __future__ import annotations

import functools
import json
import re
from collections.abc import Callable
from graphlib import CycleError, TopologicalSorter
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

from flock.common.values import only, without
from flock.messages import JsonSchema, Schema

_FORMATS = {"date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid"}
_KEPT = {
    *("type", "description", "enum", "pattern", "minLength", "maxLength", "minItems", "maxItems"),
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"),
}
# Leaving one of these out would change the shape of the value, not just loosen a check.
_STRUCTURAL = {"allOf", "not", "if", "prefixItems", "patternProperties", "dependentSchemas"}
_HOLD_SCHEMAS = {"items", "prefixItems", "additionalProperties", "propertyNames", "anyOf", "oneOf", "allOf"}
_BOUNDS = _KEPT - {"type", "description", "enum"}
UNSUPPORTED_REGEX = re.compile(r"\(\?(<?[=!]|[>(#]|P=)|\\[1-9bBZ]")
"""Look-around, back-references and the like, which no grammar can enforce."""
_ANY_VALUE = [*({"type": kind} for kind in ("string", "number", "boolean", "object")), {"type": "array", "items": {}}]
_MOST_INLINED = 500

T = TypeVar("T")


def _remembered(derive: Callable[[Schema], T]) -> Callable[[Schema], T]:
    """Derive it once, and keep it for as long as the schema lives."""
    derived: WeakKeyDictionary[Schema, T] = WeakKeyDictionary()

    @functools.wraps(derive)
    def remembering(schema: Schema) -> T:
        try:
            return derived[schema]
        except KeyError:
            return derived.setdefault(schema, derive(schema))

    return remembering


class _Inexpressible(Exception):
    """Strict mode has no way to say this."""


@_remembered
def strict_schema(schema: Schema) -> JsonSchema | None:
    """The strict form, or None if there is none (free-form dicts, tuples, `Any`).

    Every object is closed and all its fields are required, in their order. Checks that strict mode
    lacks, such as `uniqueItems`, are left to validation.
    """
    try:
        return _Rewriter(rewritten(schema.json, _without_look_around)).rewrite_root()
    except _Inexpressible:
        return None


@_remembered
def unbounded_strict_schema(schema: Schema) -> JsonSchema | None:
    """The strict form for Anthropic, which takes no recursion, and bounds only as words."""
    strict = strict_schema(schema)
    if strict is None or _is_recursive(strict):
        return None
    return dict(rewritten(strict, lambda node: _described(node, _BOUNDS)))


@_remembered
def usable_schema(schema: Schema) -> JsonSchema:
    """The schema without what providers refuse even outside strict mode."""
    root = rewritten(with_root_inlined(schema.json), lambda node: _with_items(_without_look_around(node)))
    is_object = root.get("type", "object") == "object" and not root.keys() & {"anyOf", "oneOf", "allOf", "enum"}
    return {"type": "object", "properties": {}, **root} if is_object else dict(root)


@_remembered
def plain_schema(schema: Schema) -> JsonSchema:
    """The schema in the few words that every provider knows: no references, no tuples, and a type for everything."""
    root = usable_schema(schema)
    inlined = 0

    def plain(node: Any, within: tuple[str, ...]) -> JsonSchema:
        nonlocal inlined
        node = dict(node) if isinstance(node, dict) else {}
        if len(node.get("allOf", ())) == 1:
            return plain({**node.pop("allOf")[0], **node}, within)
        if reference := node.pop("$ref", None):
            inlined += 1
            if reference in within or inlined > _MOST_INLINED:
                about = f"Another {reference.rpartition('/')[2].strip('#') or schema.name}, with the same fields."
                return {"type": "object", "description": f"{node.get('description', '')} {about}".strip()}
            return plain({**_target(root, reference), **node}, (*within, reference))
        if "const" in node:
            node["enum"] = [node["const"]]
        node = _described(node, {"format", "pattern", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"})
        kept = only(node, {*_KEPT, "required", "default"})
        if options := node.get("anyOf") or node.get("oneOf"):
            kept["anyOf"] = [plain(option, within) for option in options]
        if "properties" in node:
            kept["properties"] = {name: plain(field, within) for name, field in node["properties"].items()}
        if "items" in node:
            kept["items"] = plain(node["items"], within)
        return kept if kept.keys() & {"type", "anyOf", "enum", "properties"} else kept | {"anyOf": _ANY_VALUE}

    return plain(root, ("#",))


@_remembered
def schema_text(schema: Schema) -> str:
    return json.dumps(with_root_inlined(schema.json), ensure_ascii=False, separators=(",", ":"))


@_remembered
def nested_names(schema: Schema) -> frozenset[str]:
    """The fields of the objects within the outermost."""
    _, *inner = _nodes(with_root_inlined(schema.json))
    return frozenset(name for node in inner for name in node.get("properties", ()))


def with_root_inlined(schema: JsonSchema) -> JsonSchema:
    """Pydantic writes a recursive model as a bare `$ref`; providers want its properties on top."""
    if "$ref" not in schema:
        return schema
    target = schema.get("$defs", {}).get(schema["$ref"].removeprefix("#/$defs/"))
    return {**target, **without(schema, "$ref")} if isinstance(target, dict) else schema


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
            return self._rewrite({**node["allOf"][0], **without(node, "allOf")}, inlining)
        if "$ref" in node:
            return self._reference(node, inlining)
        if node.keys() & _STRUCTURAL:
            raise _Inexpressible

        strict = only(node, _KEPT)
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
        siblings = only(node, _KEPT)
        if siblings and not inlining:
            return self._rewrite({**target, **siblings}, inlining=True)
        if name not in self._definitions:
            self._definitions[name] = {}  # Claimed first, so that a recursive model ends here.
            self._definitions[name] = self._rewrite(target)
        if "description" in siblings:
            return {"description": siblings["description"], "anyOf": [{"$ref": reference}]}
        return {"$ref": reference}


def _nodes(node: JsonSchema) -> list[JsonSchema]:
    """The schema and every schema within it, outermost first."""
    found: list[JsonSchema] = []

    def note(inner: JsonSchema) -> JsonSchema:
        found.append(inner)
        return inner

    rewritten(node, note)
    return found


def rewritten(node: Any, change: Callable[[JsonSchema], JsonSchema]) -> Any:
    """A copy in which the schema and every schema within it has been changed."""
    if isinstance(node, list):
        return [rewritten(item, change) for item in node]
    if not isinstance(node, dict):
        return node
    node = dict(change(node))
    for key in node.keys() & {"properties", "patternProperties", "$defs", "definitions"}:
        node[key] = {name: rewritten(inner, change) for name, inner in node[key].items()}
    for key in node.keys() & _HOLD_SCHEMAS:
        node[key] = rewritten(node[key], change)
    return node


def _without_look_around(node: JsonSchema) -> JsonSchema:
    return _described(node, {"pattern"}) if UNSUPPORTED_REGEX.search(str(node.get("pattern", ""))) else node


def _with_items(node: JsonSchema) -> JsonSchema:
    """Every array must say what its items are, a tuple too."""
    places = node["items"] if isinstance(node.get("items"), list) else node.get("prefixItems", [])
    if isinstance(node.get("items"), dict) or not (places or "array" in node.get("type", ())):
        return node
    kinds = [kind for at, kind in enumerate(places) if kind not in places[:at]]
    return node | {"items": {"anyOf": kinds} if kinds[1:] else kinds[0] if kinds else {}}


def _described(node: JsonSchema, keywords: set[str]) -> JsonSchema:
    """With these keywords moved into the description. The reply is checked against them all the same."""
    moved = ", ".join(f"{key}: {value}" for key, value in node.items() if key in keywords)
    if not moved:
        return node
    description = f"{node.get('description', '')} ({moved})".lstrip()
    return without(node, *keywords) | {"description": description}


def _target(root: JsonSchema, reference: str) -> JsonSchema:
    node: Any = root
    for key in reference.split("/")[1:]:
        node = node.get(key) if isinstance(node, dict) else None
    return node if isinstance(node, dict) else {}


def _is_recursive(root: JsonSchema) -> bool:
    def references(node: JsonSchema) -> set[str]:
        return {inner["$ref"] for inner in _nodes(node) if "$ref" in inner}

    try:
        TopologicalSorter({reference: references(_target(root, reference)) for reference in references(root)}).prepare()
    except CycleError:
        return True
    return False
