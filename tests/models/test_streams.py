"""Event parsing, and the joining of chunks."""

from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from flock.errors import ModelError
from flock.models.completions import StreamedCompletion, read_completion
from flock.models.sse import EventParser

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


_KEYS = "choices message delta content tool_calls function name usage prompt_tokens logprobs error index type"
_VALUES = st.recursive(
    st.none() | st.integers(0, 1) | st.just("text"),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(_KEYS.split()), inner, max_size=3),
    max_leaves=8,
)


@seeded
@given(_VALUES | _VALUES.map(lambda value: {"choices": [{"message": value, "delta": value}]}))
def test_any_json_gives_a_reply_or_a_model_error(value):
    def streamed(chunk):
        completion = StreamedCompletion(None)
        completion.add(chunk)
        return completion.reply(ended=True)

    for read in (read_completion, streamed):
        try:
            assert isinstance(read(value).text, str)
        except ModelError as error:
            assert str(error)


@pytest.mark.parametrize(
    "parts",
    [
        [(0, "a", "f", "{"), (1, "b", "g", "["), (0, None, None, "}"), (1, None, None, "]")],
        [(0, "a", "f", "{}"), (0, "b", "g", "[]")],
        [(None, "a", "f", "{"), (None, "a", "f", "}"), (None, "b", "g", "[]")],
    ],
    ids=["interleaved", "one index", "no index"],
)
def test_tool_call_deltas_are_joined(parts):
    completion = StreamedCompletion(None)
    for index, call_id, name, arguments in parts:
        call = {"index": index, "id": call_id, "function": {"name": name, "arguments": arguments}}
        completion.add({"choices": [{"delta": {"tool_calls": [call]}}]})
    calls = completion.reply(ended=True).tool_calls
    assert [(call.id, call.name, call.arguments) for call in calls] == [("a", "f", "{}"), ("b", "g", "[]")]
