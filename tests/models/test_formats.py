"""Every wire format does the same things, in requests that its provider accepts."""

import json
import random

import pytest
from support.model_calls import ADD, VERDICT, Verdict, ask, failure_of, isolated  # noqa: F401
from support.providers import SERVERS, MessagesServer, OllamaServer, ResponsesServer, published
from support.servers import KEY, answer, http_error, refusal, tool_call, tool_calls, truncated

from flock import Flock, FlockAgent, tool
from flock.messages import CallObserver, Request, Usage
from flock.testing import ModelTests

IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,iVBORw0KGgo="}}
FILE = {"type": "file", "file": {"filename": "a.pdf", "file_data": "data:application/pdf;base64,JVBERi0="}}
HOSTED = ["chat", "responses", "messages", "gemini"]
REASONING = ["responses", "messages", "ollama"]
every_wire = pytest.mark.parametrize("wire", SERVERS)


@pytest.fixture(params=[False, True], ids=["whole", "streamed"])
def on_text(request):
    return [].append if request.param else None


def turn(*ids, **more):
    calls = [{"id": id, "type": "function", "function": {"name": "add", "arguments": '{"a": 1}'}} for id in ids]
    return {"role": "assistant", "content": None, "tool_calls": calls, **more}


def result(id, content="1"):
    return {"role": "tool", "tool_call_id": id, "content": content}


def said(text, role="user"):
    return {"role": role, "content": text}


@pytest.mark.parametrize("wire", HOSTED)
def test_the_published_types_refuse_a_wrong_request(wire):
    body = {"model": "m", "input": "Hi"} if wire == "responses" else {"model": "m", "messages": [], "max_tokens": 1}
    body = {"contents": []} if wire == "gemini" else body
    assert published(wire).is_valid(body)
    assert not published(wire).is_valid(body | {"tools": [{"type": "function", "nmae": "add"}]})
    assert not published(wire).is_valid(body | {"unheard_of": 1})


@every_wire
async def test_a_typed_reply(wire, on_text):
    with SERVERS[wire]([answer({"label": "é🎉", "score": 1}, usage=(1000, 100))]) as server:
        model = server.model(price=(2, 10), max_tokens=500)
        reply = await model.complete(ask(schema=VERDICT), on_text)
    assert Verdict.model_validate_json(reply.text) == Verdict(label="é🎉", score=1)
    assert reply.usage == Usage(1, 1000, 100, pytest.approx(0.003))
    assert '"score": {"' in json.dumps(server.requests[0])
    assert KEY in str(server.headers[0])


@every_wire
async def test_parallel_calls(wire, on_text):
    with SERVERS[wire]([tool_calls(("add", {"a": 1}), ("add", {"a": 2}))]) as server:
        calls = (await server.model().complete(ask(tools=[ADD]), on_text)).tool_calls
    assert [(call.name, json.loads(call.arguments)) for call in calls] == [("add", {"a": 1}), ("add", {"a": 2})]
    assert calls[0].id != calls[1].id


@pytest.mark.parametrize("wire", HOSTED)
async def test_files_travel_as_files_from_the_user_and_from_a_tool(wire):
    parts = [{"type": "text", "text": "Look."}, IMAGE, FILE]
    with SERVERS[wire](["ok"]) as server:
        await server.model().complete(Request([said(parts), turn("a"), result("a", parts)], tools=[ADD]))
    sent = json.dumps(server.requests[0])
    assert (sent.count('iVBORw0KGgo="'), sent.count('JVBERi0="')) == (2, 2)


@every_wire
async def test_a_model_that_sees_no_image_is_told_of_a_tools_and_fails_on_the_users(wire):
    def script(body):
        return http_error(400, "This model does not support image input.") if "iVBOR" in str(body) else "ok"

    with SERVERS[wire](script) as server:
        await server.model().complete(Request([said("Look."), turn("a"), result("a", [IMAGE])], tools=[ADD]))
        assert "cannot be shown" in str(server.requests[1])
        error = await failure_of(server.model(), Request([said([IMAGE]), turn("a"), result("a")], tools=[ADD]))
    assert "image input" in str(error) and len(server.requests) == 3


async def test_ollama_takes_an_image_and_says_that_it_takes_no_pdf():
    with OllamaServer(["ok"]) as server:
        await server.model().complete(ask([IMAGE]))
        assert "no PDF" in str(await failure_of(server.model(), ask([FILE])))
    assert server.requests[0]["messages"][1]["images"] == ["iVBORw0KGgo="]


@pytest.mark.parametrize("wire", HOSTED)
async def test_truncation_and_refusal(wire, on_text):
    with SERVERS[wire]([truncated("Once upon"), refusal("No.")]) as server:
        assert (await server.model().complete(ask(), on_text)).truncated
        assert (await server.model().complete(ask(), on_text)).refusal == "No."


@every_wire
@pytest.mark.parametrize("cut", ["middle", "clean"])
async def test_a_stream_that_stops_is_retried(wire, cut):
    heard, text = [], "One two three four five six seven"
    with SERVERS[wire]([answer(text, cut=cut), text]) as server:
        reply = await server.model().complete(ask(), heard.append)
    assert (reply.text, "".join(heard), len(server.requests)) == (text, text, 2)


AWKWARD = {
    "a user after a result": [said("Add."), turn("a"), result("a"), said("Thanks.")],
    "repeated ids": [said("Add."), turn("add:0"), result("add:0"), turn("add:0", "add:0"), *[result("add:0")] * 2],
    "empty ids": [said("Add."), turn("", ""), result(""), result("")],
    "a call with no result": [said("Add."), turn("a", "b"), result("a"), said("Well?")],
    "a result with no call": [said("Add."), result("gone"), said("Well?")],
    "empty turns": [said("Hi", "assistant"), said("Add."), said("", "assistant"), said("Well?")],
}


@pytest.mark.parametrize("wire", HOSTED)
@pytest.mark.parametrize("history", AWKWARD)
async def test_any_history_becomes_one_that_is_accepted_and_is_left_as_it_was(wire, history):
    messages, before = AWKWARD[history], json.dumps(AWKWARD[history])
    with SERVERS[wire](["ok"]) as server:
        assert (await server.model().complete(Request(messages))).text == "ok"
    assert json.dumps(messages) == before


def random_history(dice):
    def message():
        ids, text = ["a", "b", "", "functions.add:0", "x" * 80], dice.choice(["Hi", "Hi", "", " ", [IMAGE]])
        made = turn(*dice.choices(ids, k=dice.randint(1, 3)))
        return dice.choice(
            [said(text), said(dice.choice(["So", ""]), "assistant"), made, result(dice.choice(ids), text)]
        )

    return [said("Be brief.", "system"), said("Add."), *(message() for _ in range(dice.randint(0, 8))), said("Well?")]


@pytest.mark.parametrize("wire", HOSTED)
async def test_random_histories_are_accepted(wire):
    dice = random.Random(0)
    with SERVERS[wire](lambda body: "ok") as server:
        model = server.model()
        for number in range(200):
            server.is_typed = number < 10
            assert (await model.complete(Request(random_history(dice), tools=[ADD] * (number % 2)))).text == "ok"


@pytest.mark.parametrize("wire", [*REASONING, "gemini"])
async def test_reasoning_is_streamed_apart_from_the_text(wire):
    class Thoughts(list, CallObserver):
        reasoning = list.append

    thoughts, heard = Thoughts(), []
    with SERVERS[wire]([answer("It is three.", thinking="One and two.")]) as server:
        await server.model(reasoning="low").complete(ask(observer=thoughts), heard.append)
    assert ("".join(thoughts), "".join(heard)) == ("One and two.", "It is three.")


@pytest.mark.parametrize("wire", [*REASONING, "gemini"])
@pytest.mark.parametrize("streamed", [False, True])
def test_reasoning_goes_back_intact_after_a_pause_and_a_resume(wire, streamed, journal):
    @tool(approval=True)
    def pay(amount: int) -> str:
        return "paid"

    def build():
        clerk = FlockAgent("clerk", input="wish", output="done: bool", tools=[pay])
        return Flock(model=server.model(reasoning="high"), agents=[clerk], journal=journal)

    with SERVERS[wire]([answer(tool_call("pay", amount=5), thinking="Five is due."), {"done": True}]) as server:
        start = ("clerk", {"wish": "Pay."})
        paused = list(build().stream(*start))[-1].result if streamed else build().run(*start)
        assert build().resume(paused.run.id, answer=True).done
    body = server.requests[1]
    if wire == "messages":
        thinking, call = body["messages"][1]["content"]
        assert thinking == {"type": "thinking", "thinking": "Five is due.", "signature": "signed"}
        assert call["input"] == {"amount": 5}
    elif wire == "gemini":
        (call,) = body["contents"][1]["parts"]
        assert (call["thoughtSignature"], call["functionCall"]["args"]) == ("signed", {"amount": 5})
    elif wire == "responses":
        reasoning, call, _ = body["input"][-3:]
        assert (reasoning["id"], reasoning["encrypted_content"], call["id"]) == ("rs_1", "signed", "fc_1_0")
    else:
        assert body["messages"][-2]["thinking"] == "Five is due."


@pytest.mark.parametrize("maker", REASONING)
@every_wire
async def test_reasoning_goes_only_to_the_provider_that_made_it(maker, wire):
    with SERVERS[maker]([answer(tool_call("add", a=1), thinking="A secret.")]) as server:
        reply = await server.model(reasoning="low").complete(ask(tools=[ADD]))
    with SERVERS[wire](["ok"]) as server:
        await server.model().complete(Request([said("Add."), turn("a", **reply.extra), result("a")], tools=[ADD]))
    assert ("A secret." in json.dumps(server.requests)) == (maker == wire)


async def test_thinking_blocks_in_a_message_of_release_0_1_go_back_to_claude_alone():
    block = {"type": "thinking", "thinking": "Let me add.", "signature": "signed"}
    request = Request([said("Add."), turn("a", thinking_blocks=[block]), result("a")], tools=[ADD])
    with MessagesServer(["ok"]) as claude, SERVERS["chat"](["ok"]) as groq:
        await claude.model().complete(request)
        await groq.model("groq/m").complete(request)
    assert claude.requests[0]["messages"][1]["content"][0] == block


@pytest.mark.parametrize(("extra", "stored"), [({}, False), ({"store": True}, True)])
async def test_responses_keeps_nothing_at_the_provider_unless_asked(extra, stored):
    with ResponsesServer(["ok"]) as server:
        await server.model(extra=extra).complete(ask())
    assert server.requests[0]["store"] is stored


@pytest.mark.parametrize(
    ("wire", "name", "expected"),
    [
        ("chat", "groq/openai/gpt-oss-120b", {"reasoning_effort": "high"}),
        ("responses", None, {"reasoning": {"effort": "high"}}),
        ("messages", None, {"thinking": {"type": "enabled", "budget_tokens": 16_384}}),
        ("messages", "anthropic/claude-opus-4-6", {"output_config": {"effort": "high"}}),
        ("ollama", None, {"think": True}),
    ],
)
async def test_one_spelling_of_effort(wire, name, expected):
    with SERVERS[wire](["ok"]) as server:
        await server.model(name, reasoning="high").complete(ask())
    assert server.requests[0].items() >= expected.items()


@every_wire
async def test_overload_is_retried_and_a_bad_key_is_not(wire, on_text):
    with SERVERS[wire]([http_error(529, "Overloaded"), http_error(401, f"invalid x-api-key {KEY}")]) as server:
        error = await failure_of(server.model(), on_text=on_text)
    assert (error.status, error.affects_all, KEY in str(error)) == (401, True, False)


def essence(wire, body):
    """What the model reads of a request, without the ways of spelling it that mean the same."""

    def plain(node):
        if isinstance(node, list):
            return [plain(item) for item in node]
        if not isinstance(node, dict):
            return node
        node = {key: plain(value) for key, value in node.items() if value and key not in ("cache_control", "status")}
        if node.get("type") in ("text", "input_text", "output_text"):
            return node["text"]
        if isinstance(node.get("content"), str):
            node["content"] = [node["content"]]
        return {key: value for key, value in node.items() if (key, value) != ("type", "message")}

    tools = [tool.get("function", tool) for tool in body["tools"]]
    turns = plain(body.get("messages") or body["input"])
    system = plain(body.get("system")) or (
        [body["instructions"]] if "instructions" in body else turns.pop(0)["content"]
    )
    return system, turns, [(tool["name"], tool.get("parameters") or tool["input_schema"]) for tool in tools]


@pytest.mark.parametrize("wire", ["chat", "responses", "messages"])
async def test_litellm_sends_and_hears_the_same_conversation(wire, on_text):
    async def converse(prefix):
        script = [answer(tool_calls(("add", {"a": 1}), ("add", {"a": 2})), usage=(90, 9), cached_tokens=40), "It is 3."]
        with SERVERS[wire](script) as server:
            server.is_typed = not prefix
            model = server.model(prefix + server.default_model)
            request = ask([{"type": "text", "text": "Add these."}, FILE], tools=[ADD])
            first = await model.complete(request, on_text)
            ids = [call.id for call in first.tool_calls]
            messages = [*request.messages, turn(*ids, **first.extra), *map(result, ids)]
            second = await model.complete(Request(messages, tools=[ADD]), on_text)
        heard = [(reply.text, reply.tool_calls, reply.usage) for reply in (first, second)]
        return heard, [essence(wire, body) for body in server.requests]

    assert await converse("") == await converse("litellm/")


class TestEachFormatIsAModel(ModelTests):
    @pytest.fixture(autouse=True, params=SERVERS)
    def serve(self, request):
        def script(body):
            return (
                tool_call("add", a=2, b=3)
                if "Use the tool" in str(body) and "sum?" not in str(body)
                else {"text": "Hi"}
            )

        with SERVERS[request.param](script) as self.server:
            yield

    def make_model(self):
        return self.server.model()
