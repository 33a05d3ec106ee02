"""What is particular to Gemini's own format. `test_formats.py` has what it shares with the others."""

import json
import subprocess
import sys

import pytest
from support.model_calls import ADD, ask, failure_of, isolated  # noqa: F401
from support.providers import GeminiServer
from support.servers import KEY, Answer, answer, tool_call

from flock import Flock, FlockAgent, LimitError, Limits, Model, ModelError
from flock.messages import Request
from flock.models.adapting.content import with_results


def sent_as_it_is(**response):
    return Answer(body=json.dumps(response))


@pytest.mark.parametrize(
    ("name", "effort", "expected"),
    [
        ("gemini-2.5-flash", "none", {"includeThoughts": False, "thinkingBudget": 0}),
        ("gemini-2.5-flash", "max", {"includeThoughts": True, "thinkingBudget": 24_576}),
        ("gemini-2.5-pro", "none", {"includeThoughts": True, "thinkingBudget": 1024}),
        ("gemini-3-flash-preview", "none", {"includeThoughts": False, "thinkingLevel": "MINIMAL"}),
        ("gemini-3.1-pro-preview", "minimal", {"includeThoughts": True, "thinkingLevel": "LOW"}),
        ("gemini-3.1-pro-preview", "max", {"includeThoughts": True, "thinkingLevel": "HIGH"}),
    ],
)
async def test_effort_becomes_a_budget_or_a_level_that_the_model_has(name, effort, expected):
    with GeminiServer(["ok"]) as server:
        await server.model(f"gemini/{name}", reasoning=effort).complete(ask())
    assert server.requests[0]["generationConfig"] == {"thinkingConfig": expected}


async def test_settings_go_where_gemini_has_them():
    safety = [{"category": "HARM_CATEGORY_HARASSMENT", "threshold": "BLOCK_NONE"}]
    extra = {"top_p": 0.5, "stop": "END", "safety_settings": safety, "tool_choice": "required", "logprobs": True}
    with GeminiServer(["ok"]) as server:
        await server.model(max_tokens=9, extra=extra).complete(ask(tools=[ADD]))
    body = server.requests[0]
    config = {"topP": 0.5, "stopSequences": ["END"], "maxOutputTokens": 9, "responseLogprobs": True}
    assert (body["generationConfig"], body["safetySettings"]) == (config, safety)
    assert body["toolConfig"] == {"functionCallingConfig": {"mode": "ANY"}}


async def test_a_setting_in_litellms_words_still_goes_through_it():
    with GeminiServer(["ok"]) as server:
        server.is_typed = False
        thinking = {"type": "enabled", "budget_tokens": 500}
        await server.model("gemini/gemini-2.5-flash", extra={"thinking": thinking}).complete(ask())
    assert server.requests[0]["generationConfig"]["thinkingConfig"]["thinkingBudget"] == 500


async def test_gemma_3_gets_its_instructions_in_the_first_turn():
    with GeminiServer(["ok"]) as server:
        await server.model("gemini/gemma-3-27b-it").complete(ask())
    assert server.requests[0]["contents"] == [{"role": "user", "parts": [{"text": "Be brief."}, {"text": "Hello"}]}]


async def test_a_signature_goes_only_to_gemini_and_another_models_call_is_marked_as_unsigned():
    with GeminiServer([tool_call("add", a=1), "ok", "ok"]) as server:
        model = server.model()
        reply = await model.complete(request := ask(tools=[ADD]))
        await model.complete(Request(with_results(request.messages, reply, "2"), tools=[ADD]))
        reply.extra = {}
        await model.complete(Request(with_results(request.messages, reply, "2"), tools=[ADD]))
    signatures = [body["contents"][1]["parts"][0]["thoughtSignature"] for body in server.requests[1:]]
    assert signatures == ["signed", "skip_thought_signature_validator"]


async def test_a_blocked_prompt_is_a_refusal():
    with GeminiServer([sent_as_it_is(promptFeedback={"blockReason": "PROHIBITED_CONTENT"})]) as server:
        assert "PROHIBITED_CONTENT" in (await server.model().complete(ask())).refusal


async def test_a_malformed_call_is_put_to_the_model_and_paid_for():
    slip = answer(tool_call("add", a=1), finish="MALFORMED_FUNCTION_CALL", usage=(100, 10))
    with GeminiServer([slip, answer("ok", usage=(120, 5))]) as server:
        reply = await server.model().complete(ask(tools=[ADD]))
    assert (reply.text, reply.tool_calls, reply.usage.total_tokens) == ("ok", (), 235)
    assert "MALFORMED_FUNCTION_CALL" in str(server.requests[1]["contents"])


async def test_malformed_calls_are_paid_for_also_when_a_fallback_answers():
    slip = answer(tool_call("add", a=1), finish="MALFORMED_FUNCTION_CALL", usage=(100, 10))
    with GeminiServer([slip, slip]) as first, GeminiServer([answer("ok", usage=(120, 5))]) as second:
        reply = await first.model(max_retries=1, fallbacks=[second.model()]).complete(ask(tools=[ADD]))
    assert (reply.text, reply.usage.calls, reply.usage.total_tokens) == ("ok", 1, 345)


def test_a_call_that_fails_after_malformed_replies_counts_in_the_run_and_after_its_resume(tmp_path):
    slip = answer(tool_call("add", a=1), finish="MALFORMED_FUNCTION_CALL", usage=(100, 10))
    with GeminiServer([slip, slip, answer('{"n": "1"}', usage=(120, 5))]) as server:
        flock = Flock(
            model=server.model(max_retries=1), agents=[FlockAgent("a", output="n")], journal=tmp_path / "j.db"
        )
        with pytest.raises(ModelError) as failed:
            flock.run(run_id="r")
        assert failed.value.run.usage.total_tokens == 220
        with pytest.raises(LimitError):
            flock.resume("r", limits=Limits(max_tokens=200))
        result = flock.resume("r", limits=Limits(max_tokens=None))
    assert (result.n, result.run.usage.calls, result.run.usage.total_tokens) == ("1", 2, 345)


async def test_log_probabilities_come_in_openais_shape():
    scores = {"chosenCandidates": [{"token": "Yes", "logProbability": -0.5}]}
    candidate = {"content": {"parts": [{"text": "Yes"}]}, "finishReason": "STOP", "logprobsResult": scores}
    with GeminiServer([sent_as_it_is(candidates=[candidate])]) as server:
        assert (await server.model().complete(ask())).logprobs == [{"token": "Yes", "logprob": -0.5}]


async def test_without_a_key_nothing_is_sent():
    error = await failure_of(Model("gemini/gemini-2.5-flash"))
    assert error.affects_all and "GOOGLE_API_KEY" in str(error)


def test_its_cached_steps_are_found_under_the_key_that_they_had_through_litellm(monkeypatch):
    identity = {"name": "gemini/gemini-2.5-flash", "api_base": None, "settings": {}, "fallbacks": []}
    assert Model(identity["name"]).identity() == identity
    monkeypatch.setenv("GEMINI_API_BASE", address := "https://generativelanguage.googleapis.com/v1beta")
    assert Model(identity["name"]).identity() == identity | {"api_base": address}


def test_it_does_not_import_litellm():
    with GeminiServer(["ok"]) as server:
        program = f"""
import asyncio, sys
from flock import Model
from flock.messages import Request
model = Model("gemini/gemini-2.5-flash", {server.url!r}, {KEY!r})
print(asyncio.run(model.complete(Request([dict(role="user", content="Hi")]))).text, "litellm" in sys.modules)
"""
        assert subprocess.check_output([sys.executable, "-c", program], text=True) == "ok False\n"
