"""Event parsing, and the joining of chunks."""

import json
from functools import partial
from itertools import pairwise, product

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from flock.errors import ModelError
from flock.models.wire import WIRES
from flock.models.wire.sse import EventParser

seeded = settings(max_examples=200, derandomize=True, deadline=None, database=None)
lines = st.text(st.characters(codec="utf-8", exclude_characters="\r\n"), max_size=12)


def parse(wire, cuts):
    parser, edges = EventParser(), [0, *sorted(cut % (len(wire) + 1) for cut in cuts), len(wire)]
    return [event for start, end in pairwise(edges) for event in parser.feed(wire[start:end])]


@seeded
@given(
    st.lists(st.lists(lines, min_size=1, max_size=3), max_size=5),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.sampled_from(["", "\ufeff"]),
    st.lists(st.integers(0, 500), max_size=40),
)
def test_events_survive_any_cutting_and_line_ending(events, newline, mark, cuts):
    text = "".join("".join(f"data: {line}\n" for line in event) + ": ping\nid: 1\n\n\n" for event in events)
    wire = (mark + text + "data: unfinished\n").replace("\n", newline).encode()
    assert parse(wire, cuts) == ["\n".join(event) for event in events]


@seeded
@given(st.lists(st.sampled_from([b"data", b":", b" ", b"\r", b"\n", b"\xc3", b"\xa9", b"\xff"])).map(b"".join))
def test_garbage_reads_the_same_whole_or_byte_by_byte(wire):
    assert parse(wire, range(len(wire))) == parse(wire, [])


def streamed(wire, *events):
    stream = wire.stream(None, [].append)
    for event in events:
        stream.add(event)
    stream.has_ended = True
    return wire.read_stream(stream)


_KEYS = """choices message delta content tool_calls function name usage prompt_tokens logprobs error index type
output text id input arguments response item done content_block reasoning_details thinking"""
_TYPES = """text message tool_use function_call reasoning thinking content_block_start content_block_delta text_delta
message_delta response.completed response.output_text.delta response.output_item.done"""
_VALUES = st.recursive(
    st.none() | st.integers(0, 1) | st.sampled_from(_TYPES.split()),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(_KEYS.split()), inner, max_size=3),
    max_leaves=8,
)


@seeded
@given(_VALUES, st.sampled_from(_TYPES.split()))
def test_any_json_gives_a_reply_or_a_model_error(value, kind):
    within = dict.fromkeys(("message", "delta", "content", "output", "response", "content_block"), value)
    for wire, sent in product(WIRES.values(), (value, {"choices": [within], "type": kind, "index": 0, **within})):
        for read in (wire.read, partial(streamed, wire)):
            try:
                assert isinstance(read(sent).text, str)
            except ModelError as error:
                assert str(error)


def calls_in(parts):
    pieces = ({"index": at, "id": id, "function": {"name": name, "arguments": text}} for at, id, name, text in parts)
    return streamed(WIRES["chat"], *({"choices": [{"delta": {"tool_calls": [piece]}}]} for piece in pieces)).tool_calls


@pytest.mark.parametrize(
    "parts",
    [
        [(0, "a", "f", "{"), (1, "b", "g", "["), (0, None, None, "}"), (1, None, None, "]")],
        [(0, "a", "f", "{}"), (0, "b", "g", "[]")],
        [(None, "a", "f", "{"), (None, "a", "f", "}"), (None, "b", "g", "[]")],
        [(None, "a", "f", "{"), (None, "b", "g", "["), (None, "a", None, "}"), (None, "b", None, "]")],
        [(0, "a", "f", "{"), (0, None, None, "}"), (0, "a", "f", "{}"), (1, "b", "g", "[]")],
    ],
    ids=["interleaved", "one index", "no index", "interleaved by id", "repeated whole"],
)
def test_tool_call_deltas_are_joined(parts):
    assert [(call.id, call.name, call.arguments) for call in calls_in(parts)] == [("a", "f", "{}"), ("b", "g", "[]")]


@seeded
@given(
    st.lists(st.tuples(st.sampled_from("fg"), st.text('a{}"\U0001f389', max_size=5)), min_size=1, max_size=4),
    st.sampled_from([None, 0]),
    st.sampled_from([None, ""]),
    st.integers(1, 20),
)
def test_calls_are_kept_apart_without_an_index_or_an_id(made, index, call_id, size):
    made = [(name, json.dumps({"x": text}, ensure_ascii=False)) for name, text in made]
    parts = []
    for name, text in made:
        units = text.replace("\U0001f389", "\ud83c\udf89")  # So that the character can be cut in two.
        parts += [(index, call_id, None if at else name, units[at : at + size]) for at in range(0, len(units), size)]
    calls = calls_in(parts)
    assert [(call.name, call.arguments) for call in calls] == made
    assert len({call.id for call in calls}) == len(made)
