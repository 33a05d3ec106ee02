"""What counts as a reply's answer, and which endings make it none."""

import json
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.model_calls import ADD, ask, failure_of, isolated  # noqa: F401
from support.providers import SERVERS, MessagesServer, ResponsesServer
from support.servers import OpenAIServer, answer, tool_call

from flock.messages import CallObserver, Request
from flock.models.adapting.content import with_results
from flock.models.wire import WIRES


class Thoughts(list, CallObserver):
    reasoning = list.append


@pytest.fixture(params=[False, True], ids=["whole", "streamed"])
def on_text(request):
    return [].append if request.param else None


@pytest.mark.parametrize("wire", SERVERS)
async def test_think_tags_reach_neither_a_reply_nor_its_stream(wire):
    thoughts, heard = Thoughts(), []
    with SERVERS[wire](["<think>\nHide the margin.\n</think>\n\nIt costs <think> 9."] * 2) as server:
        whole = await server.model().complete(ask())
        streamed = await server.model().complete(ask(observer=thoughts), heard.append)
    assert whole.text == streamed.text == "".join(heard) == "It costs <think> 9."
    assert "".join(thoughts) == "\nHide the margin.\n"


@settings(max_examples=500, derandomize=True, deadline=None, database=None)
@given(
    st.lists(st.sampled_from(["<think>", "</think>", "<", "</thi", "a", " ", "\n"]), max_size=8).map("".join),
    st.lists(st.integers(0, 40), max_size=12),
)
def test_a_stream_says_what_the_whole_reply_would_however_it_is_cut(text, cuts):
    wire, heard = WIRES["chat"], []
    stream = wire.stream(heard.append, [].append)
    for start, end in pairwise([0, *sorted(cuts), None]):
        stream.add({"choices": [{"delta": {"content": text[start:end]}, "finish_reason": "stop"}]})
    whole = wire.read({"choices": [{"message": {"content": text}}]})
    assert wire.read_stream(stream).text == "".join(heard) == whole.text


class Commenting(ResponsesServer):
    """It says what it is about to do before each reply."""

    def _whole(self, body, reply):
        response = super()._whole(body, reply)
        content = [{"type": "output_text", "text": "Checking.", "annotations": []}]
        comment = {"type": "message", "id": "msg_0", "role": "assistant", "phase": "commentary", "content": content}
        response["output"].insert(bool(reply.thinking), comment)
        return response


@pytest.mark.parametrize("thinking", [None, "Hm."])
async def test_commentary_is_no_answer_and_goes_back_to_the_model(thinking):
    heard = []
    with Commenting([answer(tool_call("add", a=1), thinking=thinking), "Two."]) as server:
        first = await server.model().complete(request := ask(tools=[ADD]))
        history = Request(with_results(request.messages, first, "2"), tools=[ADD])
        second = await server.model().complete(history, heard.append)
    assert (first.text, second.text, "".join(heard)) == ("", "Two.", "Two.")
    (comment,) = (item for item in server.requests[1]["input"] if item.get("phase") == "commentary")
    assert "Checking." in json.dumps(comment) and ("id" in comment) == bool(thinking)


@pytest.mark.parametrize(("wire", "reason"), [("chat", "abort"), ("messages", "server_timeout"), ("gemini", "OTHER")])
async def test_after_an_unknown_ending_no_call_is_made(wire, reason, on_text):
    with SERVERS[wire](lambda body: answer(tool_call("add", a=1), finish=reason)) as server:
        error = await failure_of(server.model(), ask(tools=[ADD]), on_text)
    assert reason in str(error) and len(server.requests) == 3 and not error.affects_all


async def test_a_reply_that_broke_its_schema_is_asked_for_again(on_text):
    with MessagesServer([answer(tool_call("add", a=1), finish="schema_enforcement_failed"), "ok"]) as server:
        reply = await server.model().complete(ask(tools=[ADD]), on_text)
    assert (reply.text, reply.tool_calls) == ("ok", ())


@pytest.mark.parametrize("place", [{}, "provider_specific_fields"])
async def test_so_is_one_whose_reason_a_gateway_has_put_aside(place):
    native = {"native_finish_reason": "schema_enforcement_failed"}
    choice = {"message": {"content": "{"}, "finish_reason": "stop", **({place: native} if place else native)}
    with OpenAIServer([answer(None, body=json.dumps({"choices": [choice]})), "ok"]) as server:
        assert (await server.model().complete(ask())).text == "ok"
