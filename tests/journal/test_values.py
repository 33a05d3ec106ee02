import dataclasses
import datetime as dt
import enum
import json
import pickle
import sqlite3
from decimal import Decimal
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from pydantic import BaseModel, Field, HttpUrl, SecretStr, create_model, field_validator
from support.agents import Py, constant

from flock import Flock, FlockAgent, FlockContext, Image, JournalError, agent
from flock.routers import DefaultRouter, IterativeListGeneratorRouter
from flock.testing import ScriptedModel


@dataclasses.dataclass(frozen=True)
class Point:
    x: int


class Line(BaseModel):
    sku: str = Field(alias="SKU")

    @field_validator("sku")
    @classmethod
    def prefix(cls, sku):
        return f"#{sku}"


class Order(BaseModel):
    class State(enum.Enum):
        OPEN = 1

    state: State
    lines: list[Line]
    at: dt.datetime
    tags: set[Point]
    link: HttpUrl
    photo: Image
    notes: dict[str, Any]


class Placed(BaseModel):
    order: Order


ORDER = Order(
    state=Order.State.OPEN,
    lines=[Line(SKU="a")],
    at=dt.datetime(2030, 10, 27, 2, 30, fold=1, tzinfo=ZoneInfo("Europe/Berlin")),
    tags={Point(1)},
    link="https://example.com/",
    photo=b"\x89PNG\xff" * 1000,
    notes={"id": UUID(int=1), "price": Decimal("1.10"), "$": (b"\xff", None)},
)


def test_declared_values_come_back_with_their_types(journal):
    def build():
        return Flock(agents=[constant("a", Placed, order=ORDER)], journal=journal)

    build().run(run_id="r")
    restored = build().resume("r").order
    assert restored == ORDER and repr(restored) == repr(ORDER)


HASHABLE = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(),
    st.floats(allow_nan=False),
    st.text(st.characters(exclude_categories=())),
    st.sampled_from(["$", "blob", "\ud800" * 3000, 10**30]),
    st.binary(),
    st.decimals(allow_nan=False),
    st.uuids(),
    st.dates(),
    st.datetimes(timezones=st.sampled_from([None, dt.UTC])),
    st.times(),
    st.timedeltas(),
)
VALUES = st.recursive(
    HASHABLE | st.sets(st.integers(0, 7)),
    lambda inner: st.lists(inner) | st.tuples(inner) | st.dictionaries(HASHABLE, inner),
    max_leaves=8,
)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=150)
@given(VALUES)
def test_undeclared_values_come_back_with_their_types(journal, value):
    @agent
    async def keep(x, context: FlockContext) -> Any:
        context.append_variable("log", x)
        return x

    flock = Flock(agents=[keep], journal=journal)
    run = flock.run(input={"x": value}).run
    assert repr(flock.resume(run.id).run.state) == repr({"x": value, "keep": value, "log": [value]})


circular = []
circular.append(circular)


@pytest.mark.parametrize("value", [object(), Point(1), SecretStr("hunter2"), circular, {"deep": [lambda: 1]}], ids=type)
def test_a_value_that_cannot_be_stored_names_its_field(journal, value):
    with pytest.raises(JournalError, match="'a': 'handle' cannot be stored"):
        Flock(journal=journal).run(constant("a", handle=value))
    with pytest.raises(JournalError, match="'given' cannot be stored"):
        Flock(journal=journal).run(constant("a"), {"given": value})


def test_a_renamed_or_changed_class_fails_loudly_and_a_compatible_one_loads(journal):
    def build(name, **fields):
        kind = create_model(name, **fields)
        output = create_model("Output", value=(kind, ...))
        return Flock(agents=[Py("a", output=output, work=lambda _: {"value": {"n": 1}})], journal=journal)

    build("Thing", n=(int, ...)).run(run_id="r")
    assert build("Thing", n=(int, ...), m=(int, 2)).resume("r").value.m == 2
    with pytest.raises(JournalError, match=r"'value'.*Thing"):
        build("Renamed", n=(int, ...)).resume("r")
    with pytest.raises(JournalError, match=r"'value'.*m: Field required"):
        build("Thing", n=(int, ...), m=(int, ...)).resume("r")


@pytest.mark.parametrize("stored", [{"$": "class", "name": "this.s", "v": 1}, {"$": "os.system", "v": "true"}, None])
def test_tampered_records_are_refused_and_import_nothing(tmp_path, stored, capsys):
    journal = tmp_path / "journal.db"
    flock = Flock(agents=[constant("a", n=1)], journal=journal)
    flock.run(run_id="r")
    with sqlite3.connect(journal) as database:
        (body,) = database.execute("SELECT body FROM records WHERE kind = 'step'").fetchone()
        tampered = json.dumps(json.loads(body) | {"out": {"n": stored}}) if stored else pickle.dumps({"n": 1})
        database.execute("UPDATE records SET body = ? WHERE kind = 'step'", [tampered])
    with pytest.raises(JournalError):
        flock.resume("r")
    assert capsys.readouterr().out == ""


@pytest.mark.parametrize("large", ["x" * 100_000, [str(n) for n in range(15_000)]], ids=type)
def test_a_large_value_is_stored_once(tmp_path, large):
    journal = tmp_path / "journal.db"
    again = DefaultRouter(hand_off=lambda context, _: "a" if len(context.history) < 49 else None)
    flock = Flock(agents=[Py("a", "doc", "doc", lambda inputs: inputs, router=again)], journal=journal)
    run = flock.run(input={"doc": large}).run
    sqlite3.connect(journal).execute("PRAGMA wal_checkpoint(TRUNCATE)")
    assert len(run.steps) == 50 and journal.stat().st_size < 310_000
    assert flock.resume(run.id).doc == large


def chatting(journal, turns):
    flock = Flock(model=ScriptedModel(lambda _: {"reply": "r" * 300}), journal=journal)
    for turn in range(turns):
        run = flock.run(FlockAgent("a", input="text", output="reply"), {"text": f"{turn} " * 100}, session="s").run
    assert flock.resume(run.id).run.steps[0].effects[0].request.messages == flock.model.requests[-1].messages


def nested_list(journal, rounds):
    router = IterativeListGeneratorRouter(target_list_field="all", item_output_field="n", max_iterations=rounds)
    inner = Flock(
        agents=[Py("a", "previous_items", "n", lambda i: {"n": f"{len(i['previous_items'])} " * 50}, router=router)]
    )
    flock = Flock(agents=[inner.as_agent()], journal=journal)
    run = flock.run().run
    assert flock.resume(run.id).run.steps[0].children[-1].inputs == run.steps[0].children[-1].inputs


@pytest.mark.parametrize("fill", [chatting, nested_list])
def test_the_journal_grows_in_step_with_the_work(tmp_path, fill):
    def stored(count):
        fill(path := tmp_path / f"{count}.db", count)
        both = "SELECT (SELECT total(length(body)) FROM records) + (SELECT total(length(data)) FROM blobs)"
        return sqlite3.connect(path).execute(both).fetchone()[0]

    assert stored(80) < 2.3 * stored(40)
