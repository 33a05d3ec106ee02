"""Real providers' replies, as the Pydantic AI project recorded them (MIT), served again from loopback."""

import asyncio
import json
import random
import re
from itertools import pairwise

import pytest
from aiohttp import web
from support.model_calls import ADD, ask, isolated  # noqa: F401
from support.providers import published
from support.servers import _Server

from flock.errors import ModelError
from flock.messages import Request

FILES = {"chat-completions": "chat", "responses": "responses", "anthropic": "messages", "gemini": "gemini"}
PREFIXES = {"api.groq.com": "groq", "api.mistral.ai": "mistral", "openrouter.ai": "openrouter"}
every_file = pytest.mark.parametrize("file", FILES)


class Replayer(_Server):
    base_path = ""

    def __init__(self, file):
        super().__init__(lambda body: "")
        self.file = file

    def model_for(self, exchange):
        if self.file == "gemini":
            name = "gemini/" + re.search(r"([^/]+):", exchange["path"])[1]
        else:
            prefix = {"responses": "openai/responses", "anthropic": "anthropic"}.get(self.file)
            name = f"{prefix or PREFIXES.get(exchange['host'], 'openai')}/{exchange['request'].get('model', 'm')}"
        return self.model(name, max_retries=0, context_tokens=100_000)

    async def outcome(self, exchange, pieces, request=None):
        """The reply or the error, when the body arrives in these pieces."""
        self.exchange, self.pieces, heard = exchange, pieces, []
        try:
            request = request or ask(tools=[ADD])
            reply = await self.model_for(exchange).complete(request, heard.append if is_stream(exchange) else None)
        except ModelError as error:
            return error
        assert not is_stream(exchange) or "".join(heard) == reply.text
        return reply

    async def _respond(self, request, body, reply):
        headers = {"Content-Type": self.exchange["headers"]["content-type"]}
        await (response := web.StreamResponse(status=self.exchange["status"], headers=headers)).prepare(request)
        for number, piece in enumerate(self.pieces):
            await asyncio.sleep(0.001 if number else 0)  # Or the client would read them as one.
            await response.write(piece)
        return response


def exchanges(shared, file):
    lines = (shared / "data" / "provider-traffic" / f"{file}.jsonl").read_bytes().splitlines()
    return [json.loads(line) for line in lines]


def is_stream(exchange):
    return "event-stream" in exchange["headers"]["content-type"]


def events(exchange):
    lines = re.findall(r"^data: ?(\{.*)", exchange["body"], re.MULTILINE)
    return [json.loads(text) for text in (lines if is_stream(exchange) else [exchange["body"]])]


def is_error(exchange):
    is_no_provider = exchange["host"] == "demo-endpoints.pydantic.workers.dev"
    is_slip = "UNEXPECTED_TOOL_CALL" in exchange["body"]
    return (
        is_no_provider or is_slip or exchange["status"] != 200 or any(event.get("error") for event in events(exchange))
    )


def said(file, exchange):
    """The text and the names of the calls, read in the plainest way."""
    items = []
    for event in events(exchange):
        if file == "gemini":
            parts = [part for one in event.get("candidates", ()) for part in one.get("content", {}).get("parts", ())]
            items += [part.get("functionCall", part) for part in parts if not part.get("thought")]
        elif file == "anthropic":
            blocks = event.get("content") or [event.get("content_block") or event.get("delta") or {}]
            items += [block for block in blocks if block.get("type") in ("text", "text_delta", "tool_use")]
        elif file == "responses":
            for item in event.get("response", event).get("output", ()):
                if item.get("phase") == "commentary":
                    continue
                items += item["content"] if item["type"] == "message" else [item] * (item["type"] == "function_call")
        else:
            for message in (choice.get("message") or choice.get("delta") or {} for choice in event["choices"][:1]):
                content = message.get("content")
                items += content if isinstance(content, list) else [{"text": content}]
                items += [call["function"] for call in message.get("tool_calls") or ()]
    text = "".join(item.get("text") or "" for item in items)
    answer = text.partition("</think>")[2].lstrip() if text.startswith("<think>") else text
    return answer, [item["name"] for item in items if item.get("name")]


def comparable(outcome):
    """Without the ids that are made up for calls that have none."""
    if isinstance(outcome, ModelError):
        return str(outcome)
    return re.sub(r"call_[0-9a-f]{16,}", "", repr(outcome))


@every_file
async def test_each_reads_as_it_was_written_however_its_bytes_arrive(shared, file):
    dice, wrong = random.Random(0), []
    with Replayer(file) as server:
        for exchange in exchanges(shared, file):
            data = exchange["body"].encode()
            cuts = [0, *sorted(dice.sample(range(1, len(data)), 20 if is_stream(exchange) else 2)), len(data)]
            whole = await server.outcome(exchange, [data])
            pieced = await server.outcome(exchange, [data[a:b] for a, b in pairwise(cuts)])
            if isinstance(whole, ModelError):
                is_right = is_error(exchange)
            else:
                is_right = (whole.text, [call.name for call in whole.tool_calls]) == said(file, exchange)
            if not is_right or comparable(whole) != comparable(pieced):
                wrong.append((exchange["source"], exchange["turn"], str(whole)[:200]))
    assert wrong == []


@every_file
async def test_one_that_stops_at_a_random_byte_is_never_a_shorter_success(shared, file):
    dice, wrong = random.Random(1), []
    with Replayer(file) as server:
        for exchange in exchanges(shared, file):
            for _ in range(5 if is_stream(exchange) else 1):
                data = exchange["body"].encode()
                reply = await server.outcome(exchange, [data[: dice.randrange(1, len(data))]])
                if not isinstance(reply, ModelError):
                    whole = await server.outcome(exchange, [data])
                    if isinstance(whole, ModelError) or (reply.text, reply.tool_calls) != (
                        whole.text,
                        whole.tool_calls,
                    ):
                        wrong.append((exchange["source"], exchange["turn"]))
    assert wrong == []


@every_file
async def test_what_was_signed_goes_back_in_a_request_that_the_published_types_accept(shared, file):
    wrong, signed = [], 0
    with Replayer(file) as server:
        for exchange in exchanges(shared, file):
            if is_error(exchange) or not any(said(file, exchange)):
                continue
            last = json.dumps(events(exchange)[-1] if file == "responses" else events(exchange))
            signatures = re.findall(r'"(?:\w*[sS]ignature|encrypted_content)": "([^"]{20,})"', last)
            reply = await server.outcome(exchange, data := [exchange["body"].encode()])
            calls = [
                {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}
                for call in reply.tool_calls
            ]
            turn = {"role": "assistant", "content": reply.text, "tool_calls": calls, **reply.extra}
            results = [{"role": "tool", "tool_call_id": call["id"], "content": "1"} for call in calls]
            messages = [*ask().messages, turn, *(results or ask().messages[1:])]
            await server.outcome(exchange, data, Request(messages, tools=[ADD]))
            sent, signed = server.requests[-1], signed + len(signatures)
            if any(signature not in json.dumps(sent) for signature in signatures):
                wrong.append((exchange["source"], "a signature is lost"))
            is_maker = file == "gemini" or exchange["host"] in ("api.openai.com", "api.anthropic.com")
            if is_maker and not published(FILES[file]).is_valid(sent):
                wrong.append((exchange["source"], "the types refuse it"))
    assert signed and wrong == []
