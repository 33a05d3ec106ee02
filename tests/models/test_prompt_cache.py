"""A tool loop on a server that bills as Anthropic's guide to prompt caching says."""

import json
from itertools import count, pairwise

import pytest
from support.model_calls import ask, isolated  # noqa: F401
from support.providers import SERVERS, MessagesServer, blocks_of
from support.servers import http_error, tool_call

from flock import Flock, FlockAgent
from flock.messages import Request

INPUT, OUTPUT = 3e-6, 15e-6
"""Claude Sonnet 4.5's dollars a token."""
A_TURN_LATER = [{"role": "assistant", "content": "Hi."}, {"role": "user", "content": "Well?"}]


class BillingServer(MessagesServer):
    """A mark writes the prefix up to it, if that has 1,024 tokens, and finds earlier ones within twenty blocks.

    Writes cost 1.25 times, and reads 0.1 times. A change of `tool_choice` voids the entries among the messages.
    """

    def __init__(self, script):
        super().__init__(script)
        self.cache, self.billed = set(), 0.0

    def _whole(self, body, reply):
        settled = [*body.get("tools", ()), *body.get("system", ())]
        blocks = [*settled, *(block for turn in body["messages"] for block in blocks_of(turn["content"]))]
        prefix, prefixes = "", []
        for number, block in enumerate(blocks):
            prefix += json.dumps({key: block[key] for key in block if key != "cache_control"})
            prefixes.append((len(prefix) // 4, hash(prefix), number >= len(settled) and str(body.get("tool_choice"))))
        marks = [at for at, block in enumerate(blocks) if "cache_control" in block and prefixes[at][0] >= 1024]
        found = {seen for at in marks for seen in prefixes[max(at - 19, 0) : at + 1]} & self.cache
        read = max((tokens for tokens, *_ in found), default=0)
        written = prefixes[marks[-1]][0] - read if marks else 0
        fresh = prefixes[-1][0] - read - written
        self.cache.update(prefixes[at] for at in marks)
        self.billed += (fresh + 1.25 * written + 0.1 * read) * INPUT + 50 * OUTPUT
        usage = {"input_tokens": fresh, "cache_read_input_tokens": read, "cache_creation_input_tokens": written}
        return super()._whole(body, reply) | {"usage": usage | {"output_tokens": 50}}


def page(number: int) -> str:
    """Read a page of the ledger."""
    return f"Entry {number} is in order. " * 60


def read_ledger(server, turns, **options):
    auditor = FlockAgent("auditor", input="wish", output="done: bool", tools=[page], max_turns=turns + 1)
    return Flock(model=server.model(**options)).run(auditor, {"wish": "Read it all."})


def script(turns):
    return [*(tool_call("page", number=number) for number in range(turns)), {"done": True}]


@pytest.mark.parametrize("prefix", ["", "litellm/"])
def test_thirty_turns_cost_under_a_third_and_flock_counts_what_is_billed(prefix):
    bills = []
    for extra in ({}, {"cache_control": False}):
        with BillingServer(script(30)) as server:
            server.is_typed = False  # Thirty long requests take the validator seconds.
            result = read_ledger(server, 30, name=prefix + server.default_model, extra=extra)
        assert result.run.usage.cost == pytest.approx(server.billed)
        bills.append(server.billed)
    assert bills[0] < bills[1] / 3


def test_a_reminder_that_changes_with_every_turn_leaves_the_cache_hitting():
    turns = count()
    with BillingServer(script(12)) as server:
        server.is_typed = False
        auditor = FlockAgent(
            "auditor", output="done: bool", tools=[page], max_turns=20, reminder=lambda context: f"Turn {next(turns)}."
        )
        usage = Flock(model=server.model()).run(auditor).run.usage
    assert usage.cached_tokens > 0.75 * usage.input_tokens


@pytest.mark.parametrize("wire", SERVERS)
def test_each_request_of_a_loop_starts_with_the_one_before(wire):
    def unmarked(value):
        return json.dumps(value).replace(', "cache_control": {"type": "ephemeral"}', "")

    with SERVERS[wire](script(3)) as server:
        read_ledger(server, 3)
    key = {"responses": "input", "gemini": "contents"}.get(wire, "messages")
    for before, after in pairwise(server.requests):
        assert unmarked(after | {key: after[key][: len(before[key])]}) == unmarked(before)


async def test_a_single_question_pays_no_surcharge():
    with BillingServer(["ok"]) as server:
        await server.model().complete(ask("A long document. " * 1000))
    assert server.cache == set()


async def test_marks_of_ones_own_are_the_only_ones():
    part = {"type": "text", "text": "A long document.", "cache_control": {"type": "ephemeral", "ttl": "1h"}}
    with MessagesServer(["ok"]) as server:
        await server.model().complete(ask([part]))
    assert json.dumps(server.requests).count("cache_control") == 1


async def test_claude_behind_openrouter_is_marked_until_a_server_objects():
    with SERVERS["chat"](["ok", http_error(400, "Unknown field: cache_control"), "ok"]) as server:
        server.is_typed = False
        for _ in range(2):
            await server.model("openrouter/anthropic/claude-sonnet-4.5").complete(ask())
    assert ["cache_control" in json.dumps(body) for body in server.requests] == [True, True, False]


@pytest.mark.parametrize(
    ("wire", "name"),
    [
        ("chat", "openai/gpt-5.6"),
        ("responses", "openai/responses/gpt-5.6"),
        ("chat", "openrouter/openai/gpt-5.6"),
        ("chat", "litellm_proxy/gpt-5.6"),
        ("chat", "litellm/openai/gpt-5.6"),
    ],
)
async def test_from_gpt_5_6_on_the_instructions_are_marked_and_a_lone_question_is_not(wire, name):
    with SERVERS[wire](["ok"] * 3) as server:
        server.is_typed = not name.startswith("litellm/")
        await server.model(name).complete(ask())
        await server.model(name).complete(Request([*ask().messages, *A_TURN_LATER]))
        await server.model(name, extra={"cache_control": False}).complete(ask())
    for body in server.requests[:2]:
        instructions, *others = body.get("messages") or body["input"]
        assert instructions["content"][-1]["prompt_cache_breakpoint"] == {"mode": "explicit"}
        assert "prompt_cache" not in json.dumps(others)
    assert [body.get("prompt_cache_options") for body in server.requests[:2]] == [{"mode": "explicit"}, None]
    assert "cache" not in json.dumps(server.requests[2])


async def test_an_earlier_gpt_is_not_marked_and_nor_is_a_later_one_whose_gateway_objects():
    with SERVERS["chat"](["ok", http_error(400, "Unknown parameter: 'prompt_cache_options'."), "ok"]) as server:
        for name in ("openai/gpt-5.4", "openai/gpt-5.6"):
            await server.model(name).complete(ask())
    assert ["prompt_cache" in json.dumps(body) for body in server.requests] == [False, True, False]
