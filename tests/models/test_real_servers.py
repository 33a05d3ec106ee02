"""Flock against servers that others wrote. Each has one test, so that only one test process has to start it."""

import json
import re
from typing import Annotated

import pytest
from pydantic import Field, create_model
from support.model_calls import VERDICT, Verdict, ask, failure_of, isolated, schema_of  # noqa: F401
from support.needs import CHAT_MODEL
from support.programs import litellm_proxy, llama_server
from support.providers import GeminiServer, MessagesServer
from support.servers import KEY, OpenAIServer, answer, http_error, tool_call

from flock import Flock, FlockAgent, Model
from flock.errors import ContextOverflowError
from flock.models.embedded.loading import find_weights

FRANCE = "What is the capital of France?"
PATTERNS = [r"^\d{3}$", r"^[A-Z]{2}-\w\s[\d.]$", r"^\d\.\d$"]


@pytest.mark.needs("llama_server", "chat_model")
async def test_llama_server(tmp_path, subtests):
    with llama_server(tmp_path, find_weights(CHAT_MODEL)) as address:

        def model(name="openai/small"):
            return Model(name, f"{address}/v1", KEY, max_tokens=24, temperature=0)

        for name in ("openai/small", "openai/responses/small", "anthropic/small"):
            with subtests.test("a reply, whole and streamed", name=name):
                heard = []
                for reply in [await model(name).complete(ask(FRANCE), on_text) for on_text in (None, heard.append)]:
                    assert "Paris" in reply.text and reply.usage.input_tokens > 10
                assert len(heard) > 1 and "".join(heard) == reply.text

        with subtests.test("a reply that is cut off, with log-probabilities"):
            reply = await model().complete(ask(FRANCE, settings={"max_tokens": 3, "logprobs": True}))
            assert reply.truncated and "".join(entry["token"] for entry in reply.logprobs) == reply.text

        for pattern in PATTERNS:
            with subtests.test("a pattern is enforced", pattern=pattern):
                shape = create_model("Ticket", code=Annotated[str, Field(pattern=pattern)])
                shape.model_validate_json((await model().complete(ask(FRANCE, schema=schema_of(shape)))).text)

        with subtests.test("a prompt that is too long"):
            error = await failure_of(model(), ask("word " * 600))
            assert isinstance(error, ContextOverflowError) and error.limit == 512 < error.sent


def add(a: int) -> int:
    """Add one."""
    return a + 1


def upstream(body):
    said = json.dumps(body)
    if "Spend" in said:
        return http_error(400, "You have reached your specified API usage limits.")
    has_result = re.search("tool_result|function_?[rR]esponse|tool_call_id", said)
    if "1 + 1?" in said:
        return {"total": 2} if has_result else tool_call("add", a=1)
    return answer({"label": "é", "score": 1}, usage=(1000, 100))


@pytest.mark.needs("litellm_proxy")
async def test_litellm_proxy(tmp_path, subtests):
    with OpenAIServer(upstream) as gpt, MessagesServer(upstream) as claude, GeminiServer(upstream) as gemini:
        claude.is_typed = gemini.is_typed = False
        dear = {"input_cost_per_token": 1e-4, "output_cost_per_token": 1e-3}
        listed = {
            "house": {"model": "openai/gpt-4o-mini", "api_base": gpt.url, "api_key": KEY, **dear},
            "gpt-5.6": {"model": "openai/gpt-5.6", "api_base": gpt.url, "api_key": KEY},
            "claude-sonnet-4-5": {"model": claude.default_model, "api_base": claude.url, "api_key": KEY},
            "gemini-3-flash-preview": {"model": gemini.default_model, "api_base": gemini.url, "api_key": KEY},
        }
        with litellm_proxy(tmp_path, KEY, listed) as address:

            def model(name):
                base = f"{address}/v1beta" if name.startswith("gemini/") else address
                return Model(name, base, KEY, max_retries=0, context_tokens=100_000)

            names = [f"openai/{name}" for name in listed if name != "gpt-5.6"]
            for name in (*names, "litellm_proxy/house", claude.default_model, gemini.default_model):
                with subtests.test("a typed reply and a tool loop, whole and streamed", name=name):
                    for on_text in (None, [].append):
                        reply = await model(name).complete(ask(schema=VERDICT), on_text)
                        assert Verdict.model_validate_json(reply.text).label == "é"
                        assert (reply.usage.input_tokens, reply.usage.output_tokens) == (1000, 100)
                    adder = FlockAgent("adder", input="question", output="total: int", tools=[add])
                    assert (await Flock(model=model(name)).run_async(adder, {"question": "1 + 1?"})).total == 2

            with subtests.test("its own price is the cost"):
                assert (await model("openai/house").complete(ask())).usage.cost == pytest.approx(0.2)

            with subtests.test("marks reach the provider"):
                for name in ("openai/claude-sonnet-4-5", "openai/gpt-5.6"):
                    await model(name).complete(ask())
                assert "cache_control" in claude.requests[-1]["system"][-1]
                assert "prompt_cache_breakpoint" in gpt.requests[-1]["messages"][0]["content"][-1]

            with subtests.test("a spent budget and an unknown model stop a batch"):
                assert (await failure_of(model("openai/claude-sonnet-4-5"), ask("Spend"))).affects_all
                assert (await failure_of(model("openai/unheard-of"))).affects_all
