"""LiteLLM's Anthropic route, and the errors that LiteLLM disguises."""

import json

import pytest
from support.model_calls import ADD, VERDICT, ask, failure_of, isolated  # noqa: F401
from support.servers import KEY, AnthropicServer, answer, http_error, refusal, tool_call, truncated

from flock.messages import Request
from flock.models import Model
from flock.models.litellm_bridge import load_litellm


class ThroughLiteLLM(AnthropicServer):
    default_model = "litellm/anthropic/claude-sonnet-4-5"


@pytest.fixture(params=[False, True], ids=["whole", "streamed"])
def on_text(request):
    return [].append if request.param else None


@pytest.mark.parametrize("name", ["litellm/anthropic/claude-sonnet-4-5", "litellm/anthropic/claude-3-haiku-20240307"])
async def test_typed_reply(name, on_text):
    verdict = {"label": "a", "score": 0.5}

    def script(body):  # Models without structured output get the schema as a forced tool.
        return tool_call(body["tools"][0]["name"], **verdict) if body.get("tools") else verdict

    with ThroughLiteLLM(script) as server:
        reply = await server.model(name).complete(ask(schema=VERDICT), on_text)
    assert json.loads(reply.text) == verdict
    assert reply.tool_calls == ()
    assert (reply.usage.input_tokens, reply.usage.output_tokens) == (7, 3)
    assert '"score"' in json.dumps(server.requests[0])
    assert "temperature" not in server.requests[0]
    assert server.headers[0]["x-api-key"] == KEY


async def test_a_tool_round_returns_the_thinking_blocks(on_text):
    with ThroughLiteLLM([answer(tool_call("add", a=1), thinking="Let me add."), "It is 1."]) as server:
        model = server.model(extra={"thinking": {"type": "enabled", "budget_tokens": 1024}})
        first = await model.complete(ask(tools=[ADD]), on_text)
        [call] = first.tool_calls
        written = {
            "id": call.id,
            "type": "function",
            "function": {"name": call.name, "arguments": call.arguments},
        }
        history = [
            *ask().messages,
            {"role": "assistant", "content": None, "tool_calls": [written], **first.extra},
            {"role": "tool", "tool_call_id": call.id, "content": "1"},
        ]
        second = await model.complete(Request(history, tools=[ADD]), on_text)
    assert second.text == "It is 1."
    assert server.requests[0]["tools"][0]["input_schema"]["properties"] == ADD.json["properties"]
    _, assistant, result = server.requests[1]["messages"]
    assert assistant["content"] == [
        {"type": "thinking", "thinking": "Let me add.", "signature": "signed"},
        {"type": "tool_use", "id": call.id, "name": "add", "input": {"a": 1}},
    ]
    assert result["content"][0]["tool_use_id"] == call.id


async def test_images_and_pdfs_become_anthropics_blocks():
    parts = [
        {"type": "image_url", "image_url": {"url": "data:image/png;base64,iVBORw0KGgo="}},
        {"type": "file", "file": {"filename": "a.pdf", "file_data": "data:application/pdf;base64,JVBERi0="}},
    ]
    with ThroughLiteLLM(["ok"]) as server:
        await server.model().complete(ask(parts))
    blocks = server.requests[0]["messages"][0]["content"]
    assert [(block["type"], block["source"]["media_type"]) for block in blocks if "source" in block] == [
        ("image", "image/png"),
        ("document", "application/pdf"),
    ]


async def test_truncation_and_refusal(on_text):
    with ThroughLiteLLM([truncated("Once upon"), refusal("No.")]) as server:
        model = server.model()
        assert (await model.complete(ask(), on_text)).truncated
        assert (await model.complete(ask(), on_text)).refusal == "No."


async def test_overload_is_retried_and_a_bad_key_is_not(on_text):
    with ThroughLiteLLM([http_error(529, "Overloaded"), http_error(401, f"invalid x-api-key {KEY}")]) as server:
        error = await failure_of(server.model(), on_text=on_text)
    assert (error.status, error.affects_all, len(server.requests)) == (401, True, 2)
    assert "invalid x-api-key" in str(error)
    assert KEY not in str(error)


@pytest.mark.parametrize("cut", ["start", "middle", "clean"])
async def test_a_cut_stream_costs_one_request_and_fails(cut):
    with ThroughLiteLLM([answer("One two three four five six seven", cut=cut)]) as server:
        error = await failure_of(server.model(max_retries=0), on_text=[].append)
    assert "dropped" in str(error)


async def test_a_missing_key_affects_all(monkeypatch):
    with ThroughLiteLLM([]) as server:
        monkeypatch.setenv("ANTHROPIC_API_BASE", server.url)
        error = await failure_of(server.model(api_key=None))
    assert error.affects_all
    assert "ANTHROPIC_API_KEY" in str(error)


async def test_an_unknown_provider_affects_all_and_prints_nothing(capfd):
    error = await failure_of(Model("no-such-provider/model"))
    assert error.affects_all
    assert "no such provider" in str(error)
    assert capfd.readouterr().out == ""


async def test_a_missing_package_disguised_as_a_connection_error_is_not_retried(monkeypatch):
    litellm, calls = load_litellm(), []

    async def acompletion(**arguments):
        calls.append(arguments)
        try:
            raise ModuleNotFoundError("No module named 'google'")
        except ImportError as error:
            raise litellm.APIConnectionError(str(error), "vertex_ai", "gemini") from error

    monkeypatch.setattr(litellm, "acompletion", acompletion)
    error = await failure_of(Model("vertex_ai/gemini"))
    assert (len(calls), error.affects_all) == (1, True)
    assert "No module named 'google'" in str(error)
