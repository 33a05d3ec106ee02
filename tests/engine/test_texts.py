"""Seeded properties of what goes into a prompt and what comes out of a reply."""

import json

from hypothesis import given
from hypothesis import strategies as st

from flock import Flock, FlockAgent, OutputError
from flock.testing import ScriptedModel

PIECES = [*'{}[]":,\\ \n', "{a}", "{b}", "```", "```json\n", "<think>", "</think>", '{"said": "x"}']
TEXTS = st.lists(st.sampled_from(PIECES), max_size=8).map("".join)


def said(reply):
    return Flock(model=ScriptedModel(lambda _: reply)).run(FlockAgent("speaker", output="said")).said


@given(TEXTS, TEXTS)
def test_a_value_in_instructions_is_never_read_as_a_template(a, b):
    model = ScriptedModel([{"said": ""}])
    Flock(model=model).run(FlockAgent("x", description="<{a}|{b}|{c}>", input="a, b", output="said"), {"a": a, "b": b})
    assert f"<{a}|{b}|{{c}}>" in model.requests[0].messages[0]["content"]


@given(TEXTS, st.sampled_from(["%s", "```json\n%s\n```", "<think>{ hm }</think>\n%s"]))
def test_any_text_comes_out_of_a_wrapped_reply_unchanged(text, wrapping):
    assert said(wrapping % json.dumps({"said": text})) == text


@given(TEXTS, st.sampled_from(["Here you are: %s.", "Sure.\n```json\n%s\n```"]))
def test_any_text_comes_out_of_a_sentence_unchanged(text, wrapping):
    assert said(wrapping % json.dumps({"said": text})) == text


@given(TEXTS)
def test_any_reply_gives_its_value_or_an_output_error(reply):
    try:
        assert said(reply) == "x"
    except OutputError as error:
        assert "speaker" in str(error)
