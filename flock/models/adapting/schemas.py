"""Rewrites a JSON schema into the subsets that providers accept."""

from __future__ import annotations

import functools
import json
import re
from collections.abc import Callable, Iterator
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
_CLASSES = {r"\d": "0-9", r"\w": "_A-Za-z0-9", r"\s": r" \t-\r"}
_ESCAPE = r"\\."
_BRACKETS_OR_ESCAPE = r"\[(?:\\.|[^\]\\])*\]|\\."
_ANY_VALUE = [*({"type": kind} for kind in ("string", "number", "boolean", "object")), {"type": "array", "items": {}}]
_MOST_INLINED = 500

T = TypeVar("T")


def remembered(derive: Callable[[Schema], T]) -> Callable[[Schema], T]:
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


@remembered
def strict_schema(schema: Schema) -> JsonSchema | None:
    """The strict form, or None if there is none (free-form dicts, tuples, `Any`).

    Every object is closed and all its fields are required, in their order. Checks that strict mode
    lacks, such as `uniqueItems`, are left to validation.
    """
    try:
        return _Rewriter(rewritten(schema.json, _with_plain_pattern)).rewrite_root()
    except _Inexpressible:
        return None


@remembered
def unbounded_strict_schema(schema: Schema) -> JsonSchema | None:
    """The strict form for Anthropic, which takes no recursion, and bounds only as words."""
    strict = strict_schema(schema)
    if strict is None or _is_recursive(strict):
        return None
    return dict(rewritten(strict, lambda node: described(node, _BOUNDS)))


@remembered
def usable_schema(schema: Schema) -> JsonSchema:
    """The schema without what providers refuse even outside strict mode."""
    root: JsonSchema = rewritten(with_root_inlined(schema.json), lambda node: _with_items(_with_plain_pattern(node)))
    return {"properties": {}} | root if root.get("type") == "object" else root


@remembered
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
            return plain({**referent(root, reference), **node}, (*within, reference))
        if "const" in node:
            node["enum"] = [node["const"]]
        node = described(node, {"format", "pattern", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"})
        kept = only(node, {*_KEPT, "required", "default"})
        if options := node.get("anyOf") or node.get("oneOf"):
            kept["anyOf"] = [plain(option, within) for option in options]
        if "properties" in node:
            kept["properties"] = {name: plain(field, within) for name, field in node["properties"].items()}
        if "items" in node:
            kept["items"] = plain(node["items"], within)
        return kept if kept.keys() & {"type", "anyOf", "enum", "properties"} else kept | {"anyOf": _ANY_VALUE}

    return plain(root, ("#",))


@remembered
def schema_text(schema: Schema) -> str:
    return json.dumps(with_root_inlined(schema.json), ensure_ascii=False, separators=(",", ":"))


@remembered
def nested_names(schema: Schema) -> frozenset[str]:
    """The fields of the objects within the outermost."""
    _, *inner = nodes_of(with_root_inlined(schema.json))
    return frozenset(name for node in inner for name in node.get("properties", ()))


def with_root_inlined(schema: JsonSchema) -> JsonSchema:
    """Pydantic writes a recursive model as a bare `$ref`; providers want its properties on top."""
    target = "$ref" in schema and referent(schema, schema["$ref"])
    return target | without(schema, "$ref") if target else schema


def choices(schema: Any, root: JsonSchema, seen: set[str]) -> Iterator[JsonSchema]:
    """The members of a union, with references followed once each."""
    if not isinstance(schema, dict):
        yield {}
    elif reference := schema.get("$ref"):
        if reference not in seen:
            seen.add(reference)
            yield from choices(referent(root, reference), root, seen)
    elif members := schema.get("anyOf") or schema.get("oneOf"):
        for member in members:
            yield from choices(member, root, seen)
    elif isinstance(schema.get("type"), list) and "enum" not in schema:
        yield from (schema | {"type": kind} for kind in schema["type"])
    else:
        yield schema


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
        if name == reference or not (target := referent(self._root, reference)):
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


def nodes_of(node: JsonSchema) -> list[JsonSchema]:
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


def _with_plain_pattern(node: JsonSchema) -> JsonSchema:
    """llama.cpp's grammars have no classes such as `\\d`. What cannot be spelt without them is said in words."""
    if not isinstance(node.get("pattern"), str):
        return node
    pattern = re.sub(_BRACKETS_OR_ESCAPE, _spelt_out, node["pattern"])
    if UNSUPPORTED_REGEX.search(pattern) or re.search(r"\\[DWSpP]", pattern):
        return described(node, {"pattern"})
    return node | {"pattern": pattern}


def _spelt_out(found: re.Match[str]) -> str:
    text = re.sub(_ESCAPE, lambda escape: _CLASSES.get(escape[0], escape[0]), found[0])
    return f"[{text}]" if found[0] in _CLASSES else text


def _with_items(node: JsonSchema) -> JsonSchema:
    """Every array must say what its items are, a tuple too."""
    places = node["items"] if isinstance(node.get("items"), list) else node.get("prefixItems", [])
    if isinstance(node.get("items"), dict) or not (places or "array" in node.get("type", ())):
        return node
    kinds = [kind for at, kind in enumerate(places) if kind not in places[:at]]
    return node | {"items": {"anyOf": kinds} if kinds[1:] else kinds[0] if kinds else {}}


def described(node: JsonSchema, keywords: set[str]) -> JsonSchema:
    """With these keywords moved into the description. The reply is checked against them all the same."""
    moved = ", ".join(f"{key}: {value}" for key, value in node.items() if key in keywords)
    if not moved:
        return node
    description = f"{node.get('description', '')} ({moved})".lstrip()
    return without(node, *keywords) | {"description": description}


def referent(root: JsonSchema, reference: str) -> JsonSchema:
    node: Any = root
    for key in reference.split("/")[1:]:
        node = node.get(key) if isinstance(node, dict) else None
    return node if isinstance(node, dict) else {}


def _is_recursive(root: JsonSchema) -> bool:
    def references(node: JsonSchema) -> set[str]:
        return {inner["$ref"] for inner in nodes_of(node) if "$ref" in inner}

    try:
        TopologicalSorter({name: references(referent(root, name)) for name in references(root)}).prepare()
    except CycleError:
        return True
    return False
