"""Strict schemas."""

import copy
import gc
import weakref
from datetime import date
from pathlib import Path
from typing import Annotated, Any, Literal

import jsonschema
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel, ConfigDict, Field, create_model
from support.model_calls import schema_of
from support.servers import fill_schema

from flock.messages import Schema
from flock.models.adapting.schemas import strict_schema, with_root_inlined


class Address(BaseModel):
    city: str


class Tree(BaseModel):
    name: str
    children: list["Tree"] = Field(description="Below this one")
    parent: Annotated["Tree", Field(description="Above this one")] | None = None


class Cat(BaseModel):
    kind: Literal["cat"]


class Dog(BaseModel):
    kind: Literal["dog"]


def strict_of(**fields):
    return strict_schema(schema_of(create_model("Output", **fields)))


def assert_strict(node, root):
    assert not node.keys() & {"default", "oneOf", "allOf", "discriminator", "uniqueItems"}
    if "$ref" in node:
        assert len(node) == 1
        assert root["$defs"][node["$ref"].removeprefix("#/$defs/")]
    if node.get("type") == "object":
        assert node["required"] == list(node["properties"])
        assert node["additionalProperties"] is False
    children = [*node.get("properties", {}).values(), *node.get("$defs", {}).values(), *node.get("anyOf", ())]
    for child in children + ([node["items"]] if "items" in node else []):
        assert_strict(child, root)


def test_defaults_go_and_every_field_is_required():
    assert strict_of(note=(str, "none"), count=(int | None, None)) == {
        "type": "object",
        "properties": {
            "note": {"type": "string"},
            "count": {"anyOf": [{"type": "integer"}, {"type": "null"}]},
        },
        "required": ["note", "count"],
        "additionalProperties": False,
    }


def test_properties_named_like_keywords_survive_in_order():
    names = ["title", "default", "properties", "type", "format", "required", "allOf"]
    assert list(strict_of(**dict.fromkeys(names, str))["properties"]) == names


def test_a_reference_with_a_description_is_inlined():
    strict = strict_of(address=(Address, Field(description="Where to ship")))
    assert strict["properties"]["address"]["description"] == "Where to ship"
    assert strict["properties"]["address"]["required"] == ["city"]
    assert "$defs" not in strict


def test_a_recursive_model_has_its_fields_on_top():
    schema = schema_of(Tree)
    strict = strict_schema(schema)
    assert list(strict["properties"]) == list(with_root_inlined(schema.json)["properties"]) == list(Tree.model_fields)
    assert_strict(strict, strict)
    leaf = {"name": "leaf", "children": [], "parent": None}
    jsonschema.validate({"name": "root", "children": [leaf], "parent": {**leaf, "parent": leaf}}, strict)


@pytest.mark.parametrize("kind", [dict[str, int], dict, list[dict[str, str]], Any, list, tuple[int, str]])
def test_what_strict_mode_cannot_say_has_no_strict_form(kind):
    assert strict_of(extra=kind) is None


def test_an_open_model_has_no_strict_form():
    assert strict_of(__config__=ConfigDict(extra="allow"), name=str) is None


def test_the_result_is_remembered_only_while_the_schema_lives():
    schema = schema_of(Address)
    assert strict_schema(schema) is strict_schema(schema)
    reference = weakref.ref(schema)
    del schema
    gc.collect()
    assert reference() is None


def _model(fields):
    declared = {name: (kind, Field(**options)) for name, (kind, options) in fields.items()}
    return create_model("Node", **declared)


def _models(kinds):
    options = st.sampled_from([{}, {"description": "Words"}, {"default": None}])
    names = st.sampled_from(["a", "title", "default", "items", "enum", "description"])
    return st.dictionaries(names, st.tuples(kinds, options), max_size=4).map(_model)


_PET = Annotated[Cat | Dog, Field(discriminator="kind")]
_KINDS = st.recursive(
    st.sampled_from([str, int, float, bool, date, Path, set[str], Literal["x", "y"], Address, Tree, _PET]),
    lambda inner: inner.map(lambda kind: list[kind]) | inner.map(lambda kind: kind | None) | _models(inner),
    max_leaves=8,
)


@settings(max_examples=80, derandomize=True, deadline=None, database=None)
@given(_models(_KINDS))
def test_any_closed_model_gets_a_strict_schema_whose_values_it_accepts(model):
    original = model.model_json_schema()
    schema = Schema("output", copy.deepcopy(original))
    strict = strict_schema(schema)
    assert schema.json == original
    assert list(strict["properties"]) == list(model.model_fields)
    assert_strict(strict, strict)
    value = fill_schema({"response_format": {"json_schema": {"schema": strict}}})
    jsonschema.validate(value, strict)
    model.model_validate(value)
