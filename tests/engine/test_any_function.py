"""Any function is a tool, and any value reaches the model whole."""

import csv
import dataclasses
import functools
import io
import itertools
import json
import sqlite3
import textwrap
from pathlib import Path
from types import MappingProxyType
from typing import Annotated, NotRequired, Unpack

import numpy as np
import pandas as pd
import PIL.Image
import pytest
from pydantic import BaseModel, Field, RootModel
from typing_extensions import Doc, TypedDict

from flock import Flock, FlockAgent, FlockContext, Image, WiringError, tool
from flock.testing import ScriptedModel, replay, tool_call

KEY = "made-up-key-5f3a9c71"


def use(function, *argument_sets, **options):
    """The schema that the model is offered, and what it is told of a call with each set of arguments."""
    clerk = FlockAgent("clerk", input="question", output="answer", tools=[function])
    calls = [tool_call(clerk.tools[0].name, **arguments) for arguments in argument_sets]
    model = ScriptedModel([*calls, {"answer": "done"}])
    Flock(model=model, **options).run(clerk, {"question": "Go on."})
    last = model.requests[-1]
    return last.tools[0], [message["content"] for message in last.messages if message["role"] == "tool"]


def told(value):
    return use(tool(lambda: value, name="look"), {})[1][0]


def tide(harbour: str, api_key: str) -> str:
    """The next high tide."""
    return f"{harbour} {api_key == KEY}"


def open_tide(harbour: str, **options) -> str:
    """The next high tide."""
    return tide(harbour, options["api_key"])


def key_first(api_key: str, harbour: str) -> str:
    """The next high tide."""
    return tide(harbour, api_key)


def logged(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs)

    return wrapper


class Station:
    def read(self, harbour: str, api_key: str) -> str:
        """The next high tide."""
        return tide(harbour, api_key)

    keyed = functools.partialmethod(read, api_key=KEY)


BOUND = {
    "by name": functools.partial(tide, api_key=KEY),
    "by position": functools.partial(key_first, KEY),
    "into kwargs": functools.partial(open_tide, api_key=KEY),
    "renamed": functools.update_wrapper(functools.partial(tide, api_key=KEY), tide),
    "renamed, by position": functools.update_wrapper(functools.partial(key_first, KEY), key_first),
    "decorated": logged(functools.update_wrapper(functools.partial(tide, api_key=KEY), tide)),
    "of a tool": functools.partial(tool(tide), api_key=KEY),
    "within a tool": tool(tool(functools.partial(tide, api_key=KEY))),
    "of a method": Station().keyed,
}


@pytest.mark.parametrize("how", BOUND)
def test_a_bound_value_is_neither_shown_nor_replaceable_nor_stored(how, journal):
    schema, results = use(BOUND[how], {"harbour": "North", "api_key": "mine"}, {"harbour": "North"}, journal=journal)
    assert (list(schema.json["properties"]), schema.description) == (["harbour"], "The next high tide.")
    assert "invalid arguments" in results[0] and results[1] == "North True"
    assert not any(KEY.encode() in file.read_bytes() for file in journal.parent.rglob("*") if file.is_file())


def test_a_partial_of_a_tool_still_needs_its_approval():
    assert tool(functools.partial(tool(tide, approval=True), api_key=KEY)).approval is True


def test_field_defaults():
    def forecast(
        place: str = Field(description="Where"),
        days: int = Field(3, le=7),
        tags: list[str] = Field(default_factory=list),  # noqa: B008
    ):
        return [place, days, tags]

    schema, results = use(forecast, {"place": "Ely"}, {"place": "Ely", "days": 30}, {})
    assert (schema.json["required"], schema.json["properties"]["place"]["description"]) == (["place"], "Where")
    assert results[0] == '["Ely",3,[]]' and "less than or equal to 7" in results[1] and "place" in results[2]


def test_text_in_annotated_describes_the_parameter():
    def boil(
        seconds: Annotated[int, "How long", Field(gt=0)],
        eggs: Annotated[int, Doc("How many")] | None = None,
        pan: Annotated[str, "A note", Field(description="Which pan")] = "small",
    ): ...

    properties = tool(boil).schema.json["properties"]
    assert [about["description"] for about in properties.values()] == ["How long", "How many", "Which pan"]
    assert properties["seconds"]["exclusiveMinimum"] == 0


def test_a_callable_object_is_described_by_its_call():
    @dataclasses.dataclass
    class Converter:
        key: str = KEY

        async def __call__(self, miles: "float") -> float:
            """Turn miles into kilometres."""
            return miles * 2

    schema, results = use(Converter(), {"miles": 2})
    assert (schema.name, schema.description, results) == ("Converter", "Turn miles into kilometres.", ["4.0"])


POSTPONED = """
    from __future__ import annotations
    from typing import TYPE_CHECKING
    from pydantic import BaseModel
    from flock import tool
    if TYPE_CHECKING:
        from flock import FlockContext
        from nowhere import Area, Shop

    def build():
        class Crate(BaseModel):
            width: int

        @tool
        def marked(crate: Crate, context: FlockContext[Shop]) -> Area:
            return crate.width * bool(context.run_id)

        def closed_over(crate: Crate) -> int:
            return Crate.model_validate(crate).width

        class Depot:
            @tool
            def method(self, crate: Crate) -> Depot:
                return crate.width

        def lost(crate: Crate): ...
        return marked, closed_over, Depot(), lost
"""


def test_postponed_hints_may_name_local_classes():
    exec(textwrap.dedent(POSTPONED), module := {"__name__": __name__})
    marked, closed_over, depot, lost = module["build"]()
    for function in (marked, closed_over, depot.method):
        assert use(function, {"crate": {"width": 6}})[1] == ["6"]
    with pytest.raises(WiringError, match=r"lost cannot be read.*Crate"):
        tool(lost)


def test_every_kind_of_parameter():
    def every(a: int, /, b: int = 2, *rest: int, context: FlockContext, c: int = 3, **more: float):
        return [a, b, rest, c, more, isinstance(context, FlockContext)]

    schema, results = use(every, {"a": 1}, {"a": 1, "rest": [7, 8], "d": 4}, {"a": 1, "d": "x"}, {"a": 1, "context": 1})
    assert (schema.json["required"], schema.json["additionalProperties"]) == (["a"], {"type": "number"})
    assert results[:2] == ["[1,2,[],3,{},true]", '[1,2,[7,8],3,{"d":4.0},true]']
    assert "valid number" in results[2] and "context cannot be set" in results[3]


def test_unpacked_keywords_are_parameters():
    class Options(TypedDict):
        size: int
        colour: NotRequired[str]

    def order(**options: Unpack[Options]):
        return options

    schema, results = use(order, {"size": 2}, {"size": 2, "other": 1})
    assert (list(schema.json["properties"]), schema.json["required"]) == (["size", "colour"], ["size"])
    assert results[0] == '{"size":2}' and "invalid arguments" in results[1]


def test_an_approval_sees_what_goes_into_kwargs():
    seen = []
    use(tool(open_tide, approval=lambda **given: seen.append(given)), {"harbour": "North", "api_key": "x"})
    assert seen == [{"harbour": "North", "api_key": "x"}]


def test_generators_are_drained_unless_endless():
    def steps():
        yield from ("packed", "shipped")

    async def later_steps():
        for step in steps():
            yield step

    async def endless():
        while True:
            yield 1

    assert use(steps, {})[1] == use(later_steps, {})[1] == ['["packed","shipped"]']
    assert "more than 100,000 items" in told(itertools.count()) and "100,000" in use(endless, {})[1][0]


class Parcel(BaseModel):
    weights: list[int]


@pytest.mark.parametrize("parcel", ['{"weights": [5, 7]}', {"weights": "[5, 7]"}, json.dumps({"weights": "[5, 7]"})])
def test_a_list_or_an_object_may_come_as_a_string_and_text_stays_text(parcel):
    def weigh(parcel: Parcel | None, note: str):
        return f"{sum(parcel.weights)} {note!r}"

    _, results = use(weigh, {"parcel": parcel, "note": "[5, 7]"}, {"parcel": "[5,", "note": ""})
    assert results[0] == "12 '[5, 7]'" and "invalid arguments" in results[1]


def test_a_data_frame_arrives_whole_as_a_result_and_as_an_input():
    frame = pd.DataFrame({f"c{n}": ["long, " * 30, *map(str, range(99))] for n in range(30)} | {"x": 1 / 3})
    expected = [list(frame), *([*row[:-1], repr(1 / 3)] for row in frame.to_numpy().tolist())]
    assert list(csv.reader(io.StringIO(told(frame)))) == expected
    model = ScriptedModel([{"answer": "ok"}])
    Flock(model=model).run(FlockAgent("reader", input="table", output="answer"), {"table": frame})
    assert model.requests[0].messages[-1]["content"] == f"table: {told(frame)}"


class Shelf:
    def __init__(self):
        self.items, self.api_key, self._lock, self.itself = {"b", "a"}, KEY, object(), self


def row():
    (database := sqlite3.connect(":memory:")).row_factory = sqlite3.Row
    found = database.execute("SELECT 'rope' AS item, 4 AS count").fetchone()
    database.close()
    return found


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (np.arange(2000), list(range(2000))),
        (
            {"most": np.int64(9), "at": np.datetime64("2030-01-01T00:00", "ns")},
            {"most": 9, "at": "2030-01-01T00:00:00.000000000"},
        ),
        ({"sold": pd.Series({"north": 1, "south": 2}, name="n")}, {"sold": ",n\nnorth,1\nsouth,2\n"}),
        (pd.Index(range(200)), list(range(200))),
        ([row()], [{"item": "rope", "count": 4}]),
        ([MappingProxyType({"a": 1})], [{"a": 1}]),
        (Shelf(), {"items": ["a", "b"], "api_key": "[redacted]", "itself": "<the enclosing Shelf>"}),
        (range(5), "range(0, 5)"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_other_values_arrive_whole(value, expected):
    assert json.loads(told(value)) == expected


def test_pictures_are_attached_wherever_they_are():
    @dataclasses.dataclass
    class Visit:
        place: str
        photos: list

    picture = PIL.Image.new("CMYK", (4, 4))
    picture.save(file := io.BytesIO(), "JPEG")
    text, *parts = told(Visit("gate", [Image(data=file.getvalue()), picture]))
    assert json.loads(text["text"]) == {"place": "gate", "photos": ["[attachment 1]", "[attachment 2]"]}
    assert [part["image_url"]["url"].partition(";")[0] for part in parts] == ["data:image/jpeg", "data:image/png"]


@pytest.mark.parametrize("reply", ['{"root": ["oak"]}', '["oak"]'])
def test_a_root_model_is_one_output(reply, journal):
    trees, model = RootModel[Annotated[list[str], Field(max_length=2)]], ScriptedModel([reply])
    lister = FlockAgent("lister", input="text", output=trees)
    flock = Flock(model=model, agents=[lister], journal=journal)
    result = flock.run("lister", {"text": "Go on."})
    assert dict(result) == dict(flock.resume(result.run.id)) == {"root": ["oak"]}
    assert model.requests[0].schema.json["properties"]["root"]["maxItems"] == 2
    assert Flock(model=ScriptedModel([reply])).run(lister, {"text": "Go on."}, output=trees) == trees(["oak"])


def test_a_recording_from_before_parameters_were_hidden_or_described_still_replays():
    def boil(seconds: Annotated[int, "How long"], eggs: int = Field(2, le=6), api_key: str = "") -> str:
        return "ready"

    cook = FlockAgent("cook", input="wish", output="done: bool", tools=[functools.partial(boil, api_key=KEY)])
    assert replay(Flock(agents=[cook]), Path(__file__).parents[1] / "released/v0_1/stored/bound_tool.json").done
