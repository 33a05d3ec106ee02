"""The direct client."""

import asyncio
import gzip
import json

import pytest
from openai.types.chat import ChatCompletion, ChatCompletionChunk
from pydantic import create_model
from support.model_calls import ADD, VERDICT, ask, failure_of, isolated, schema_of  # noqa: F401
from support.providers import ChatServer
from support.servers import Answer, OpenAIServer, answer, delayed, drop, http_error, tool_call

from flock.messages import Request, Schema
from flock.models import Model
from flock.models.wire import http

STREAM = {"Content-Type": "text/event-stream"}


async def test_requests_fit_the_types_generated_from_openais_api_description():
    parts = [
        {"type": "text", "text": "Read these"},
        {"type": "image_url", "image_url": {"url": "data:image/png;base64,AA=="}},
        {"type": "file", "file": {"filename": "a.pdf", "file_data": "data:application/pdf;base64,AA=="}},
    ]
    schema = Schema("my.agent output", VERDICT.json, "A verdict")
    with ChatServer() as server:
        await server.model(temperature=0, max_tokens=9).complete(ask(parts, schema=schema, tools=[ADD]), print)
    [sent] = server.requests
    assert sent["messages"][1]["content"] == parts
    assert sent["response_format"]["json_schema"]["name"] == "my_agent_output"
    assert server.urls == [f"{server.url}/chat/completions"]


def test_the_test_servers_replies_fit_those_types_too():
    server, reply = OpenAIServer(), answer(tool_call("add", a=1), text="Adding")
    body = {"model": "m", "stream_options": {"include_usage": True}}
    assert ChatCompletion.model_validate(server._whole(body, reply)).usage.total_tokens == 10
    events = [event.removeprefix("data: ") for event in server._events(body, reply)][:-1]
    assert [ChatCompletionChunk.model_validate_json(event) for event in events][-1].usage.total_tokens == 10


@pytest.mark.parametrize("on_text", [None, [].append])
async def test_calls_share_a_connection(on_text):
    with OpenAIServer() as server:
        for _ in range(5):
            await server.model().complete(ask(), on_text)
    assert len(server.connections) == 1


async def test_a_server_that_ignores_stream_is_heard_once():
    heard = []
    with OpenAIServer(["All at once"], streams=False) as server:
        reply = await server.model().complete(ask(), heard.append)
    assert heard == [reply.text] == ["All at once"]


@pytest.mark.parametrize(
    ("second", "expected"),
    [
        ("One two three four five six", "One two three four five six"),
        ("One other", "One two three foOne other"),
    ],
)
async def test_a_retried_stream_repeats_no_text_unless_it_differs(second, expected):
    heard = []
    with OpenAIServer([drop("One two three four five six"), second]) as server:
        reply = await server.model().complete(ask(), heard.append)
    assert (reply.text, "".join(heard)) == (second, expected)


async def test_an_error_inside_a_stream_is_an_error():
    body = 'data: {"choices":[{"delta":{"content":"a"}}]}\n\ndata: {"error":{"message":"Boom","code":502}}\n\n'
    with OpenAIServer([Answer(body=body + "data: [DONE]\n\n", headers=STREAM)]) as server:
        error = await failure_of(server.model(max_retries=0), on_text=[].append)
    assert (error.status, "Boom" in str(error)) == (502, True)


@pytest.mark.parametrize("body", ["<html>Welcome</html>", "[]", '{"choices": []}', "[" * 100_000], ids=range(4))
async def test_a_reply_that_is_no_completion_points_at_api_base(body):
    with OpenAIServer([Answer(body=body)]) as server:
        message = str(await failure_of(server.model()))
    assert "check api_base" in message
    assert len(message) < 1100


@pytest.mark.parametrize("headers", [{}, STREAM])
async def test_the_size_cap_counts_decompressed_bytes(monkeypatch, headers):
    monkeypatch.setattr(http, "MAX_REPLY_BYTES", 2**20)
    bomb = Answer(body=gzip.compress(b" " * 2**22), headers={"Content-Encoding": "gzip", **headers})
    with OpenAIServer([bomb]) as server:
        assert "larger than 1 MiB" in str(await failure_of(server.model()))


async def test_redirects_are_not_followed():
    with (
        OpenAIServer([]) as other,
        OpenAIServer([http_error(307, headers={"Location": other.url})]) as server,
    ):
        error = await failure_of(server.model())
    assert (error.status, other.requests) == (307, [])
    assert other.url in str(error)


async def test_proxy_settings_are_read_on_every_call(monkeypatch):
    with OpenAIServer(lambda _: "direct") as server, OpenAIServer(lambda _: "proxied") as proxy:
        model = server.model()
        assert (await model.complete(ask())).text == "direct"
        monkeypatch.setenv("HTTP_PROXY", proxy.origin.replace("//", "//user:password@"))
        assert (await model.complete(ask())).text == "proxied"
        monkeypatch.setenv("NO_PROXY", ".example.org, 127.0.0.1")
        assert (await model.complete(ask())).text == "direct"
    assert proxy.urls == [f"{server.url}/chat/completions"]
    assert "Proxy-Authorization" in proxy.headers[0]


async def test_extra_headers_and_body_reach_the_server_and_stay_secret():
    extra = {"extra_headers": {"X-Auth": "header-secret"}, "extra_body": {"top_k": 3}}
    with OpenAIServer([http_error(400, "Bad header-secret")]) as server:
        model = server.model(api_base=f"{server.url}/?version=1", extra=extra)
        error = await failure_of(model)
    assert server.requests[0].keys() == {"model", "messages", "top_k"}
    assert server.headers[0]["X-Auth"] == "header-secret"
    assert server.urls == [f"{server.url}/chat/completions?version=1"]
    assert "header-secret" not in str(error) + json.dumps(model.identity())


async def test_a_value_that_is_not_json_is_a_model_error():
    with OpenAIServer([]) as server:
        assert "cannot be sent" in str(await failure_of(server.model(), ask(settings={"seed": object()})))


async def test_a_free_form_dict_is_sent_without_strict():
    schema = schema_of(create_model("Output", extra=dict[str, int]))
    with OpenAIServer([{}]) as server:
        await server.model().complete(ask(schema=schema))
    wanted = server.requests[0]["response_format"]["json_schema"]
    assert (wanted["strict"], wanted["schema"]) == (False, schema.json)


async def test_one_refused_schema_does_not_loosen_the_others():
    refused = http_error(400, "Invalid schema for response_format 'Verdict': 'pattern' is not permitted.")
    with OpenAIServer([refused, {}, {}, {}]) as server:
        model = server.model()
        for schema in (VERDICT, VERDICT, ADD):
            await model.complete(ask(schema=schema))
    assert [sent["response_format"]["json_schema"]["strict"] for sent in server.requests] == [
        True,
        False,
        False,
        True,
    ]


async def test_the_schema_gets_a_system_message_if_there_is_none():
    with OpenAIServer([http_error(400, "This response_format type is unavailable now"), {}]) as server:
        await server.model().complete(Request([{"role": "user", "content": "Hi"}], VERDICT))
    assert [message["role"] for message in server.requests[1]["messages"]] == ["system", "user"]


async def test_a_refused_token_cap_is_renamed_even_by_concurrent_calls():
    refused = http_error(400, "'max_tokens' is not supported with this model. Use 'max_completion_tokens'.")
    with OpenAIServer(lambda body: delayed(0.02, refused) if "max_tokens" in body else "ok") as server:
        model = server.model(max_tokens=50)
        await asyncio.gather(*(model.complete(ask()) for _ in range(5)))
        await model.complete(ask())
    assert [sent.get("max_completion_tokens") for sent in server.requests].count(50) == 6
    assert len(server.requests) <= 11


async def test_a_cap_refused_under_both_names_is_an_error():
    with OpenAIServer(lambda _: http_error(400, "Unsupported: max_tokens, max_completion_tokens")) as server:
        assert (await failure_of(server.model(max_tokens=50))).status == 400
    assert len(server.requests) == 2


@pytest.mark.parametrize(
    "message",
    [
        "This model's maximum context length is 8192 tokens; reduce the messages or max_tokens.",
        "Invalid 'temperature': decimal above maximum value. Expected a value <= 2.",
        "Invalid schema for function 'add': 'x' is not valid.",
        "Unsupported image format.",
        "Your messages and response_format use 9000 tokens; the input must be under 8192 (context length).",
    ],
)
async def test_an_unrelated_400_costs_one_request(message):
    with OpenAIServer([http_error(400, message)]) as server:
        error = await failure_of(server.model(temperature=9, max_tokens=5), ask(schema=VERDICT, tools=[ADD]))
    assert message in str(error)


async def test_a_host_that_answered_before_does_not_stop_a_batch():
    with OpenAIServer() as server:
        model = Model("openai/m", server.url)
        await model.complete(ask())
    assert not (await failure_of(model)).affects_all
    assert "Authorization" not in server.headers[0]
