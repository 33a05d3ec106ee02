"""The direct client and LiteLLM give the same replies and errors against one server."""

import json
import socket
import time
import traceback

import pytest
from support.model_calls import ADD, VERDICT, ask, failure_of, isolated  # noqa: F401
from support.servers import (
    KEY,
    OpenAIServer,
    answer,
    delayed,
    drop,
    http_error,
    refusal,
    tool_calls,
    truncated,
)

from flock.messages import Usage
from flock.models import Model


@pytest.fixture(params=["openai/gpt-4o-mini", "litellm/openai/gpt-4o-mini"], ids=["direct", "litellm"])
def name(request):
    return request.param


@pytest.fixture(params=[False, True], ids=["whole", "streamed"])
def on_text(request):
    return [].append if request.param else None


async def test_typed_reply_with_usage_and_cost(name, on_text):
    with OpenAIServer([answer({"label": "é", "score": 1}, usage=(1000, 100), cached_tokens=400)]) as server:
        reply = await server.model(name, price=(2, 10)).complete(ask(schema=VERDICT), on_text)
    assert json.loads(reply.text) == {"label": "é", "score": 1}
    assert reply.usage == Usage(1, 1000, 100, pytest.approx(0.003), 400)
    assert reply.model == name
    [sent] = server.requests
    assert sent.keys() - {"stream", "stream_options"} == {"model", "messages", "response_format"}
    assert bool(sent.get("stream")) == bool(on_text)
    assert sent["model"] == "gpt-4o-mini"
    assert list(sent["response_format"]["json_schema"]["schema"]["properties"]) == ["label", "score"]
    assert server.headers[0]["Authorization"] == f"Bearer {KEY}"


async def test_text_arrives_in_pieces(name):
    heard = []
    with OpenAIServer(["Hello there, world"]) as server:
        reply = await server.model(name).complete(ask(), heard.append)
    assert len(heard) > 1
    assert "".join(heard) == reply.text == "Hello there, world"


async def test_parallel_tool_calls_keep_their_arguments_as_written(name, on_text):
    with OpenAIServer([tool_calls(("add", {"a": 1, "b": 2}), ("add", '{"a": '))]) as server:
        reply = await server.model(name).complete(ask(tools=[ADD]), on_text)
    assert [(call.id, call.name, call.arguments) for call in reply.tool_calls] == [
        ("call_1_0", "add", '{"a": 1, "b": 2}'),
        ("call_1_1", "add", '{"a": '),
    ]
    assert server.requests[0]["tools"][0]["function"]["parameters"] == ADD.json


@pytest.mark.parametrize(
    ("sent", "expected"),
    [
        (refusal("I cannot help."), ("", "I cannot help.", False)),
        (truncated('{"label": "a'), ('{"label": "a', None, True)),
        (None, ("", None, False)),
        ("", ("", None, False)),
    ],
    ids=["refused", "truncated", "null", "empty"],
)
async def test_an_unusable_answer_is_still_a_reply_after_one_request(name, on_text, sent, expected):
    if on_text and name.startswith("litellm/"):  # LiteLLM discards a streamed refusal, leaving an empty reply.
        expected = (expected[0], None, expected[2])
    with OpenAIServer([sent]) as server:
        reply = await server.model(name).complete(ask(schema=VERDICT), on_text)
    assert (reply.text, reply.refusal, reply.truncated) == expected
    assert reply.usage.total_tokens == 10


async def test_logprobs_pass_through(name, on_text):
    entry = {"token": "ok", "logprob": -0.25, "bytes": [111, 107], "top_logprobs": []}
    with OpenAIServer([answer("ok", logprobs=[entry])]) as server:
        reply = await server.model(name).complete(ask(settings={"logprobs": True}), on_text)
    assert list(reply.logprobs) == [entry]


@pytest.mark.parametrize(("status", "affects_all"), [(400, False), (401, True), (403, True), (404, True)])
async def test_a_permanent_error_costs_one_request(name, on_text, status, affects_all):
    with OpenAIServer([http_error(status, "The provider's words.")]) as server:
        error = await failure_of(server.model(name, temperature=0.2), ask(schema=VERDICT), on_text)
    assert (error.status, error.affects_all) == (status, affects_all)
    assert str(error) == f"{name}: HTTP {status}: The provider's words."


async def test_a_spent_quota_is_not_retried(name):
    with OpenAIServer([http_error(429, "Check your plan.", code="insufficient_quota")]) as server:
        error = await failure_of(server.model(name))
    assert (error.status, error.affects_all) == (429, True)


@pytest.mark.parametrize("status", [429, 500, 503])
@pytest.mark.parametrize("max_retries", [0, 1])
async def test_only_one_layer_retries(name, status, max_retries):
    with OpenAIServer(lambda _: http_error(status)) as server:
        error = await failure_of(server.model(name, max_retries=max_retries))
    assert len(server.requests) == 1 + max_retries
    assert (error.status, error.affects_all) == (status, False)


async def test_retry_after_is_honoured(name):
    times = []

    def script(_):
        times.append(time.monotonic())
        return "ok" if times[1:] else http_error(429, headers={"retry-after-ms": "300"})

    with OpenAIServer(script) as server:
        assert (await server.model(name).complete(ask())).text == "ok"
    assert times[1] - times[0] >= 0.3


@pytest.mark.parametrize("broken", [drop(), drop("One two three four five")], ids=["at once", "midway"])
async def test_a_dropped_connection_is_retried(name, on_text, broken):
    with OpenAIServer([broken, "Whole"]) as server:
        assert (await server.model(name).complete(ask(), on_text)).text == "Whole"


@pytest.mark.parametrize("cut", ["middle", "clean"])
async def test_a_stream_that_stops_is_never_a_short_success(name, cut):
    with OpenAIServer([answer("One two three four five six", cut=cut)]) as server:
        error = await failure_of(server.model(name, max_retries=0), on_text=[].append)
    assert "dropped" in str(error)
    assert (error.status, error.affects_all) == (None, False)


async def test_a_slow_reply_times_out(name):
    with OpenAIServer(lambda _: delayed(60, "late")) as server:
        error = await failure_of(server.model(name, timeout=0.1, max_retries=1))
    assert "timed out after 0.1 s" in str(error)
    assert not error.affects_all


async def test_a_host_never_reached_affects_all(name):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        error = await failure_of(Model(name, f"http://127.0.0.1:{closed.getsockname()[1]}/v1", KEY))
    assert "could not connect" in str(error)
    assert (error.status, error.affects_all) == (None, True)


async def test_an_echoed_key_is_masked(name, on_text):
    key = "plain-words-as-a-key"
    with OpenAIServer([http_error(401, f"Incorrect key {key} in ?key={key}")]) as server:
        model = server.model(name, api_key=key)
        error = await failure_of(model, on_text=on_text)
    assert "Incorrect key" in str(error)
    assert key not in "".join(traceback.format_exception(error)) + repr(model) + repr(model.identity())
    assert error.__cause__ is None
    assert error.__context__ is None


async def test_a_refused_temperature_is_dropped_and_remembered(name, on_text):
    refused = http_error(400, "Unsupported value: 'temperature' does not support 0.2 with this model.")
    with OpenAIServer(lambda body: refused if "temperature" in body else "ok") as server:
        model = server.model(name, temperature=0.2, max_retries=0, extra={"seed": 1})
        for _ in range(2):
            await model.complete(ask(schema=VERDICT), on_text)
    assert ["temperature" in sent for sent in server.requests] == [True, False, False]
    assert all(sent["seed"] == 1 and sent["response_format"]["json_schema"] for sent in server.requests)


async def test_the_format_falls_back_step_by_step_and_is_remembered(name):
    def script(body):
        kind = body.get("response_format", {}).get("type")
        return http_error(400, f"'response_format' of type '{kind}' is not supported.") if kind else {}

    with OpenAIServer(script) as server:
        model = server.model(name, max_retries=0)
        for _ in range(2):
            await model.complete(ask(schema=VERDICT))
    kinds = [sent.get("response_format", {}).get("type") for sent in server.requests]
    assert kinds == ["json_schema", "json_object", None, None]
    prompts = [sent["messages"][0]["content"] for sent in server.requests]
    assert [prompt.count('"score":') for prompt in prompts] == [0, 1, 1, 1]
    assert all(prompt.startswith("Be brief.") for prompt in prompts)


async def test_a_listeners_own_error_is_not_disguised(name):
    def listener(_):
        raise KeyError("mine")

    with OpenAIServer(["ok"]) as server, pytest.raises(KeyError, match="mine"):
        await server.model(name).complete(ask(), listener)
