"""The embedded model's replies, with real weights."""

import asyncio
import json
from concurrent.futures import ThreadPoolExecutor
from datetime import date
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Literal

import pytest
from pydantic import BaseModel, Field, create_model

from flock.errors import ModelError
from flock.messages import Request, Schema, ToolCall
from flock.models import Model
from flock.models.embedded import progress, tool_calls, transport, worker
from flock.models.embedded.prompt import plain_messages

NAME = "local/HuggingFaceTB/SmolLM2-135M-Instruct"
FRANCE = "What is the capital of France?"
ADD = Schema(
    "add",
    {
        "type": "object",
        "properties": {"a": {"type": "integer"}, "b": {"type": "integer"}},
        "required": ["a", "b"],
    },
    "Add two numbers.",
)
ADDED = [
    {"role": "user", "content": "What is 2 plus 3?"},
    {
        "role": "assistant",
        "content": None,
        "tool_calls": [{"id": "1", "type": "function", "function": {"name": "add", "arguments": '{"a": 2, "b": 3}'}}],
    },
    {"role": "tool", "tool_call_id": "1", "content": "5"},
]
model = Model(NAME)
pytestmark = pytest.mark.needs("chat_model")


@pytest.fixture(autouse=True)
def one_thread(monkeypatch):
    monkeypatch.setenv("FLOCK_THREADS", "1")  # Test processes that run side by side share the cores.


def ask(content, schema=None, tools=(), **settings):
    return Request([{"role": "user", "content": content}], schema, tools, {"max_tokens": 12} | settings)


async def test_it_streams_a_sensible_free_answer_and_logs_nothing(capfd):
    await model.complete(ask("Hello", max_tokens=1))  # The first use ever shows progress bars.
    capfd.readouterr()
    deltas = []
    reply = await model.complete(ask(FRANCE), deltas.append)
    assert "Paris" in reply.text
    assert len(deltas) > 1 and "".join(deltas) == reply.text
    assert reply.usage.input_tokens > 10 and reply.usage.output_tokens > 1
    assert (reply.usage.calls, reply.usage.cost, reply.model) == (1, 0, NAME)
    assert capfd.readouterr() == ("", "")


async def test_decoding_is_greedy_unless_a_temperature_is_set():
    greedy = [await model.complete(ask("Tell a story.", seed=seed)) for seed in (1, 2, 3)]
    sampled = [await model.complete(ask("Tell a story.", seed=seed, temperature=2)) for seed in (1, 2)]
    assert greedy[1].text == greedy[2].text
    assert sampled[0].text != sampled[1].text


async def test_a_rambling_model_is_cut_off_by_default(monkeypatch):
    monkeypatch.setattr(transport, "DEFAULT_MAX_TOKENS", 5)
    reply = await model.complete(Request(ask("Tell a long story.").messages))
    assert reply.truncated and reply.usage.output_tokens == 5


async def test_logprobs_come_back_for_each_token():
    reply = await model.complete(ask(FRANCE, max_tokens=4, logprobs=True, top_logprobs=3))
    assert "".join(entry["token"] for entry in reply.logprobs) == reply.text
    assert all(entry["logprob"] <= 0 and len(entry["top_logprobs"]) == 3 for entry in reply.logprobs)


class Place(BaseModel):
    pattern: Literal["city", "town"]
    coastal: bool | None = None


@pytest.mark.parametrize(
    "kind",
    [
        Annotated[int, Field(ge=700, le=709)],
        Annotated[float, Field(gt=0.25, le=0.5)],
        Annotated[str, Field(max_length=4)],
        Annotated[str, Field(pattern=r"^[A-Z]{2}-\d{3}$")],
        Annotated[set[bool], Field(max_length=1)],
        Annotated[dict[str, bool], Field(max_length=1)],
        Literal["größe", 'a "b"'],
        tuple[bool, bool],
        date,
        Place,
    ],
    ids=str,
)
async def test_a_reply_fits_its_schema_in_order(kind):
    shape = create_model("Shape", zebra=(kind, ...), apple=(bool, ...))
    reply = await model.complete(ask(FRANCE, Schema("shape", shape.model_json_schema()), max_tokens=80))
    shape.model_validate_json(reply.text)
    assert list(json.loads(reply.text)) == ["zebra", "apple"]
    assert "\n" not in reply.text


@pytest.mark.parametrize("kind", [Decimal, Path, dict, Annotated[str, Field(max_length=100_000)]], ids=str)
async def test_what_cannot_be_enforced_does_not_lift_the_other_constraints(kind):
    schema = create_model("Shape", zebra=(kind, ...)).model_json_schema()
    schema["properties"]["code"] = {"type": "string", "pattern": r"^(?!x)(a)\1\b"}
    reply = await model.complete(ask(FRANCE, Schema("shape", schema), max_tokens=8))
    assert reply.text.startswith('{"zebra":')


async def test_agents_that_take_turns_keep_their_prompts_cached():
    def turn(role, text):
        messages = [
            {"role": "system", "content": f"You are the {role}. " * 15},
            {"role": "user", "content": text},
        ]
        return model.complete(Request(messages, settings={"max_tokens": 1}))

    for role in ("router", "specialist"):
        await turn(role, "First")
    for role in ("router", "specialist"):
        usage = (await turn(role, "Second")).usage
        assert usage.input_tokens - usage.cached_tokens < 12 < usage.cached_tokens


def test_calls_from_several_loops_each_get_their_own_reply():
    async def echo(numbers):
        requests = [ask("Hi", Schema("n", {"const": {"n": number}})) for number in numbers]
        replies = await asyncio.gather(*(Model(NAME).complete(request) for request in requests))
        return [json.loads(reply.text)["n"] for reply in replies]

    groups = [[1, 2, 3], [4, 5, 6], [7, 8, 9]]
    with ThreadPoolExecutor() as pool:
        assert list(pool.map(lambda group: asyncio.run(echo(group)), groups)) == groups


async def test_the_context_grows_for_a_long_prompt_and_for_a_long_reply(monkeypatch):
    monkeypatch.setattr(worker, "FIRST_CONTEXT", 256)
    monkeypatch.setattr(worker, "_workers", {})
    assert (await model.complete(ask("word " * 300, max_tokens=1))).usage.input_tokens > 300
    assert (await model.complete(ask("word " * 470, max_tokens=30, ignore_eos=True))).usage.output_tokens == 30


async def test_a_long_call_tells_a_log_how_far_it_is_unless_it_streams(monkeypatch, capsys):
    monkeypatch.setattr(progress, "SECONDS_BETWEEN_LINES", 0)
    await model.complete(ask("Count slowly. " * 30, max_tokens=3, ignore_eos=True))
    log = capsys.readouterr().err
    assert "The model has read " in log and "The model has written 2 tokens.\n" in log
    await model.complete(ask(FRANCE), lambda text: None)
    assert "written 2" not in capsys.readouterr().err


async def test_cancelling_stops_running_and_queued_calls():
    started = asyncio.Event()
    endless = ask("Count.", max_tokens=8000, ignore_eos=True)
    calls = [asyncio.create_task(model.complete(endless, lambda _: started.set())) for _ in range(20)]
    await started.wait()
    for call in calls:
        call.cancel()
    async with asyncio.timeout(60):  # Only ends a hang: those calls would take an hour.
        assert "Paris" in (await model.complete(ask(FRANCE))).text


async def test_a_prompt_longer_than_the_context_fails_alone():
    assert (await model.complete(ask("Hi", max_tokens=1))).text and Model(NAME).context_tokens() == 8192
    with pytest.raises(ModelError, match=r"prompt has 9\d+ tokens, but the context holds 8192") as caught:
        await model.complete(ask("word " * 9000))
    assert not caught.value.affects_all


@pytest.mark.parametrize(("part", "named"), [("image_url", "an image"), ("file", "a PDF")])
async def test_only_text_is_read(part, named):
    with pytest.raises(ModelError, match=f"only text, but was given {named}"):
        await model.complete(ask([{"type": "text", "text": "Describe it."}, {"type": part, part: {}}]))


async def test_a_bad_setting_is_reported():
    with pytest.raises(ModelError, match="could not answer"):
        await model.complete(ask("Hi", top_logprobs=3))


@pytest.fixture
def eager_to_call(monkeypatch):
    """The small model was not trained to call tools, so its first word is taken for the start of a call."""
    generate, opening = transport.EmbeddedTransport._generate, ["<tool_call>"]

    async def start_a_call(self, request, on_text, body):
        if "<tool_" in body.get("stop", ()):
            body["grammar"] = f"root ::= {json.dumps(opening[0])}"
        return await generate(self, request, on_text, body)

    monkeypatch.setattr(transport.EmbeddedTransport, "_generate", start_a_call)
    return opening


async def test_a_tool_call_is_well_formed_and_not_streamed(eager_to_call):
    deltas = []
    reply = await model.complete(ask("What is 2 plus 3?", tools=[ADD], max_tokens=250), deltas.append)
    call = reply.tool_calls[0]
    assert (call.name, list(json.loads(call.arguments))) == ("add", ["a", "b"])
    assert (reply.text, deltas) == ("", [])


@pytest.mark.parametrize("start", ["<tools>", '{"name": "add"'])
async def test_a_call_after_some_words_and_without_its_tag_is_still_made(eager_to_call, start):
    eager_to_call[0] = f"I will add. {start}"
    reply = await model.complete(ask("What is 2 plus 3?", tools=[ADD], max_tokens=250))
    assert (reply.text, reply.tool_calls[0].name, reply.extra) == ("I will add. ", "add", {})


async def test_a_tool_call_that_is_cut_off_is_not_made(eager_to_call):
    reply = await model.complete(ask("What is 2 plus 3?", tools=[ADD]))
    assert (reply.truncated, reply.tool_calls, reply.text) == (True, (), "")


async def test_a_repeated_call_becomes_an_answer(eager_to_call):
    only_2_and_3 = Schema("add", {"const": {"a": 2, "b": 3}})
    reply = await model.complete(Request(ADDED, tools=[only_2_and_3], settings={"max_tokens": 40}))
    assert reply.text and "<tool_" not in reply.text and not reply.tool_calls


@pytest.mark.parametrize("calls_as", [tool_calls.ONE_LIST, tool_calls.A_TAG_EACH])
@pytest.mark.parametrize("count", [1, 3])
def test_calls_are_read_as_they_were_written(calls_as, count):
    calls = [ToolCall("1", f"tool_{n}", json.dumps({"text": calls_as.after + calls_as.between})) for n in range(count)]
    read = calls_as.read(calls_as.write(calls))
    assert [(call.name, call.arguments) for call in read] == [(call.name, call.arguments) for call in calls]


def test_a_call_may_be_repeated_for_a_new_question():
    call = ToolCall("2", "add", '{"a": 2, "b": 3}')
    assert tool_calls.without_repeats([call, call], [*ADDED, {"role": "user", "content": "Again"}]) == (call,)


def test_calls_and_results_are_replayed_as_text():
    system, _, assistant, result = plain_messages(Request(ADDED, tools=[ADD]))
    assert "Add two numbers." in system["content"]
    assert assistant["content"] == '<tool_call>[{"name": "add", "arguments": {"a": 2, "b": 3}}]</tool_call>'
    assert result["role"] == "user" and "returned: 5" in result["content"]
