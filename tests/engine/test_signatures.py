import contextlib
from datetime import date
from typing import Any, Literal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from flock import FlockAgent, WiringError


def fields(text):
    declared = FlockAgent("a", input=text).input_signature.fields.values()
    return [(field.name, field.annotation, field.description) for field in declared]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            "topic, n: int | how many, tags: list[str]",
            [("topic", Any, ""), ("n", int, "how many"), ("tags", list[str], "")],
        ),
        ("n: int | None", [("n", int | None, "")]),
        ("n: int | None | how many if any", [("n", int | None, "how many if any")]),
        ("n | int", [("n", Any, "int")]),
        ('n: int | "one, two or three", m', [("n", int, "one, two or three"), ("m", Any, "")]),
        ("who | the user's name, m | it's odd", [("who", Any, "the user's name"), ("m", Any, "it's odd")]),
        ("who: str | the user's name, m | it's odd", [("who", str, "the user's name"), ("m", Any, "it's odd")]),
        ("size | in cm (w, h), m", [("size", Any, "in cm (w, h)"), ("m", Any, "")]),
        ("mood | sad :( mostly, m", [("mood", Any, "sad :( mostly"), ("m", Any, "")]),
        ("x: float | 1 = best | 0 = worst", [("x", float, "1 = best | 0 = worst")]),
        ("flock.assertion_feedback | Optional feedback", [("flock.assertion_feedback", Any, "Optional feedback")]),
        ("\n  day: date,\n  pair: tuple[int, ...],\n", [("day", date, ""), ("pair", tuple[int, ...], "")]),
        (
            "title, kind: Literal['news', 'long, read | x'], tags: list[dict[str, str]]",
            [("title", Any, ""), ("kind", Literal["news", "long, read | x"], ""), ("tags", list[dict[str, str]], "")],
        ),
    ],
)
def test_a_string_declares_fields(text, expected):
    assert fields(text) == expected


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("tags: list[]", "tags"),
        ("tags: dict[str]", "tags"),
        ("n: integer", "'int'"),
        ("n:", "'n'"),
        ("n: __import__('os').getcwd()", "'n'"),
        ("n: Literal[print(1)]", "'n'"),
        ("n: " + "list[" * 500 + "int" + "]" * 500, "'n'"),
        ("a, a", "twice"),
        ("text | short, clear summary", "quotes"),
        ("a" * 200_000, "100,000"),
        ('"\ud83d", b', "surrogate"),
    ],
    ids=lambda value: ascii(value[:30]),
)
def test_a_bad_signature_is_refused_when_the_agent_is_defined(text, named):
    with pytest.raises(WiringError, match=named):
        FlockAgent("a", output=text)


def test_many_unclosed_brackets_hide_no_field():
    assert fields(", ".join(f"f{n} | sad :(" for n in range(200))) == [(f"f{n}", Any, "sad :(") for n in range(200)]


def test_run_is_not_an_output_name():
    with pytest.raises(WiringError, match=r"result\.run"):
        FlockAgent("a", output="run")


TYPES = st.recursive(
    st.sampled_from([("int", int), ("str", str), ("Literal['a,b', '|']", Literal["a,b", "|"])]),
    lambda inner: st.one_of(
        inner.map(lambda t: (f"list[{t[0]}]", list[t[1]])),
        inner.map(lambda t: (f"dict[str, {t[0]}]", dict[str, t[1]])),
        inner.map(lambda t: (f"{t[0]} | None", t[1] | None)),
    ),
    max_leaves=4,
)


@given(st.lists(st.tuples(TYPES, st.text("ab ,|:='([", max_size=12)), min_size=1, max_size=4))
def test_any_types_and_quoted_descriptions_are_read_back(parts):
    text = ", ".join(f'f{i}: {kind[0]} | "{about}"' for i, (kind, about) in enumerate(parts))
    assert fields(text) == [(f"f{i}", kind[1], about) for i, (kind, about) in enumerate(parts)]


@given(st.lists(st.sampled_from([*"a,|:=[]()'\" \n.\\\0", "int", "list", "Literal", "None", "1"]), max_size=14))
def test_any_text_is_read_or_refused(pieces):
    with contextlib.suppress(WiringError):
        assert all(name for name, _, _ in fields("".join(pieces)))
