"""A served flock, through the official clients of OpenAI, AG-UI and MCP."""

import asyncio
import json
import signal
from datetime import datetime

import openai
import pytest
from mcp import Client
from support.agents import Py, constant, prompt_of
from support.needs import CLIENTS, need, run_client
from support.served import events, flockctl_serve, running, until

from flock import Flock, FlockAgent, Guard, ModelError, Reply, agent, tool
from flock.agents import TextAgent
from flock.modules import AssertionCheckerModule
from flock.routers import FeedbackRetryRouter
from flock.serve import FlockApp
from flock.testing import ScriptedModel, tool_call

HI = [{"role": "user", "content": "Hi"}]


class Typing(ScriptedModel):
    async def complete(self, request, on_text=None):
        reply = await super().complete(request)
        for start in range(0, len(reply.text), 4) if on_text else ():
            on_text(reply.text[start : start + 4])
            await asyncio.sleep(0)
        return reply


def desk(journal, replies, paid=None, **options):
    @tool(approval=lambda euros: euros > 100)
    def refund(euros: int) -> str:
        paid.append(euros)
        return "Refunded."

    guards = [Guard(input=lambda given: "rude" not in given["message"] or "Be polite.")]
    bot = TextAgent("bot", tools=[refund], **options)
    return FlockApp(Flock("desk", model=Typing(replies), agents=[bot], journal=journal, guards=guards), token="t0ken")


def openai_client(http, key="t0ken"):
    return openai.OpenAI(base_url=str(http.base_url.join("/v1")), api_key=key)


def test_openais_client_lists_the_flock_and_chats_with_it_whole_or_streamed(either_store):
    app = desk(either_store, lambda request: f"I was sent {len(request.messages)} messages.")
    with running(app) as http, openai_client(http) as client:
        assert [model.id for model in client.models.list()] == [client.models.retrieve("desk").id] == ["desk"]
        earlier = [{"role": "system", "content": "Be kind."}, *HI, {"role": "assistant", "content": "Hello."}]
        whole = client.chat.completions.create(model="desk", messages=[*earlier, *HI], temperature=0)
        assert (whole.choices[0].message.content, whole.usage.total_tokens) == ("I was sent 4 messages.", 15)
        with client.chat.completions.stream(
            model="desk", messages=HI, stream_options={"include_usage": True}
        ) as stream:
            deltas = [event.delta for event in stream if event.type == "content.delta" and event.delta]
            final = stream.get_final_completion()
        assert len(deltas) == 6 and "".join(deltas) == final.choices[0].message.content == "I was sent 2 messages."
        assert final.usage.completion_tokens == 5


def test_a_reply_that_a_rule_may_reject_is_not_streamed_until_it_stands(journal):
    checked = {
        "modules": [AssertionCheckerModule([lambda r: "Bad" not in r["reply"]])],
        "router": FeedbackRetryRouter(),
    }
    with running(desk(journal, ["Bad words.", "Good words."], **checked)) as http, openai_client(http) as client:
        chunks = client.chat.completions.create(model="desk", messages=HI, stream=True)
        assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == "Good words."


def test_openais_client_gets_its_own_kinds_of_error_and_repeats_no_failed_run(journal):
    paid, replies = [], [tool_call("refund", euros=5), ModelError("Down."), tool_call("refund", euros=500)]
    with running(desk(journal, replies, paid)) as http, openai_client(http) as client:
        rude, picture = [{"role": "user", "content": "rude"}], [{"role": "user", "content": [{"type": "image_url"}]}]
        for kind, cause, options in [
            (openai.NotFoundError, "only 'desk'", {"model": "gpt-4o"}),
            (openai.BadRequestError, "Be polite", {"messages": rude}),
            (openai.APIError, "Be polite", {"messages": rude, "stream": True}),
            (openai.BadRequestError, "only text", {"messages": picture}),
            (openai.BadRequestError, "last message", {"messages": [{"role": "assistant", "content": "Hi"}]}),
            (openai.APIStatusError, "424.*Down", {}),
        ]:
            with pytest.raises(kind, match=cause):
                list(client.chat.completions.create(**{"model": "desk", "messages": HI} | options))
        with pytest.raises(openai.AuthenticationError), openai_client(http, "wrong") as stranger:
            stranger.models.list()
        paused = client.chat.completions.create(model="desk", messages=HI)
        assert "Allow refund(euros=500)?" in paused.choices[0].message.content and paused.flock["status"] == "paused"
    assert paid == [5]


def node(*arguments):
    need("node_clients")
    return run_client(*arguments)


def ag_ui(app, *turns):
    with running(app) as http:
        return json.loads(node("node", CLIENTS / "ag_ui.js", str(http.base_url.join("/ag-ui")), json.dumps(turns)))


def test_ag_uis_client_sees_text_tool_calls_and_approval_and_a_thread_is_a_session(journal):
    replies = [Reply("One moment.", (tool_call("refund", euros=5),)), tool_call("refund", euros=500), "Both are paid."]
    replies += [tool_call("refund", euros=900), "All right."]
    app = desk(journal, replies, paid := [])
    turns = (
        {"say": "Refund both"},
        {"answer": {"approved": True}},
        {"say": "And 900"},
        {"say": "Never mind"},
        {"say": "rude"},
    )
    asked, answered, _, withdrawn, refused = ag_ui(app, *turns)
    (interrupt,) = asked["events"][-1]["outcome"]["interrupts"]
    calls = [call for message in answered["messages"] for call in message.get("toolCalls", ())]
    assert [json.loads(call["function"]["arguments"]) for call in calls] == [{"euros": 5}, {"euros": 500}]
    assert interrupt["toolCallId"] == calls[1]["id"] and interrupt["responseSchema"]["required"] == ["approved"]
    said = [message["content"] for message in answered["messages"] if message.get("content")]
    assert said == ["Refund both", "One moment.", "Refunded.", "Refunded.", "Both are paid."]
    assert withdrawn["messages"][-1]["content"] == "All right." and paid == [5, 500]
    assert (refused["events"][-1]["type"], refused["events"][-1]["code"]) == ("RUN_ERROR", "refused")


def test_ag_uis_state_holds_a_typed_agents_outputs_so_far(journal):
    model = Typing(lambda request: {"title": "A long walk", "stops": ["hill", "lake"]})
    flock = Flock(
        model=model, agents=[FlockAgent("plan", input="wish", output="title, stops: list[str]")], journal=journal
    )
    first, _ = ag_ui(FlockApp(flock, token="t0ken"), {"say": "A walk"}, {"say": "Shorter"})
    states = [event["snapshot"] for event in first["events"] if event["type"] == "STATE_SNAPSHOT"]
    assert (
        len(states) > 4 and "stops" not in states[0] and first["state"] == first["events"][-1]["result"] == states[-1]
    )
    assert "A walk" in prompt_of(model.requests[-1])


async def test_an_mcp_client_hears_progress_and_can_fetch_a_run_later(shop):
    heard = []

    async def hear(progress, total, message):
        heard.append((progress, message))

    with running(FlockApp(shop.flock, mcp=True)) as http:
        async with Client(str(http.base_url.join("/mcp"))) as client:
            done = await client.call_tool("shop", {"item": "pen"}, progress_callback=hear)
            assert (
                heard == sorted(heard)
                and f"Run {done.structured_content['id']}: step started ship" in dict(heard).values()
            )
            shop.hold.touch()
            run = {"run": (await client.call_tool("shop_start", {"item": "ink"})).structured_content["id"]}
            waited = await client.call_tool("shop_result", run | {"wait": 0.05})
            assert (waited.is_error, waited.structured_content["status"]) == (False, "running")
            shop.hold.unlink()
            assert (await client.call_tool("shop_result", run)).structured_content["outputs"] == {"receipt": "ink 10"}


@pytest.mark.parametrize(
    ("name", "scenarios"),
    [
        (
            "test_simple_text",
            ["server-initialize", "ping", "tools-list", "tools-call-simple-text", "dns-rebinding-protection"],
        ),
        ("test_error_handling", ["tools-call-error"]),
        ("test_tool_with_progress", ["tools-call-with-progress"]),
    ],
)
def test_mcps_conformance_suite_passes_for_what_is_offered(journal, name, scenarios):
    first = Py("first", work=lambda _: {} if "error" not in name else 1 / 0, router=constant("second", said="Hello"))
    with running(FlockApp(Flock(name, agents=[first], journal=journal), mcp=True)) as http:
        for scenario in scenarios:
            assert " 0 failed" in node(
                "conformance", "server", "--url", str(http.base_url.join("/mcp")), "--scenario", scenario
            )


def test_sigterm_takes_no_new_run_and_lets_those_in_flight_finish(shop, tmp_path):
    shop.hold.touch()
    with flockctl_serve(tmp_path) as (process, http):
        assert http.get("/health").json() == {"status": "ok"}
        stream = events(http, http.post("/runs?wait=false", json={"item": "pen"}).json()["id"])
        next(stream)
        process.send_signal(signal.SIGTERM)
        until(lambda: http.get("/health").status_code == 503)
        assert http.post("/runs", json={"item": "ink"}).status_code == 503
        shop.hold.unlink()
        assert list(stream)[-1][2]["outputs"] == {"receipt": "pen 10"}
        process.wait(30)


def test_a_run_and_its_answer_stream_from_their_first_word(journal):
    app = desk(journal, [Reply("One moment.", (tool_call("refund", euros=500),)), "It is paid."], [])
    with running(app, headers={"Authorization": "Bearer t0ken"}) as http:

        def streamed(url, body):
            lines = http.post(f"{url}?stream=true", json=body).text.splitlines()
            data = [json.loads(line[6:]) for line in lines if line.startswith("data: ")]
            return "".join(event["text"] for event in data if event.get("is_answer")), data

        text, (started, *_, paused) = streamed("/runs", {"message": "Refund"})
        answer = {"question": paused["pending"][0]["id"], "answer": {"approved": True}}
        assert (text, streamed(f"/runs/{started['id']}/answer", answer)[0]) == ("One moment.", "It is paid.")


def test_the_vercel_ai_sdk_does_not_repeat_a_run_that_has_failed(journal):
    with running(desk(journal, ["Hello.", tool_call("refund", euros=5), ModelError("Down.")], paid := [])) as http:
        outcomes = [json.loads(node("node", CLIENTS / "vercel.js", str(http.base_url.join("/v1")), "Hi")) for _ in "ab"]
    assert (outcomes, paid) == ([{"text": "Hello."}, {"statusCode": 424}], [5])


def test_mcps_typescript_client_accepts_a_time_with_no_offset(journal):
    @agent(output="format")
    def when() -> datetime:
        return datetime(2027, 1, 4, 10)

    with running(FlockApp(Flock("clock", agents=[when], journal=journal), mcp=True)) as http:
        result = json.loads(node("node", CLIENTS / "mcp.js", str(http.base_url.join("/mcp")), "clock"))
    assert result["outputs"] == {"format": "2027-01-04T10:00:00"}
