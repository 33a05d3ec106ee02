"""`Model`: arguments, names, fallbacks, concurrency, prices and the default."""

import asyncio
import json
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.model_calls import ask, failure_of, isolated  # noqa: F401
from support.servers import KEY, OpenAIServer, answer, delayed, http_error

from flock import Flock
from flock.agents import TextAgent
from flock.errors import WiringError
from flock.messages import Reply, Usage
from flock.models import Cascade, Model, choice, resolve_model
from flock.models.calling.gate import Gate
from flock.models.catalog import prices, table
from flock.models.embedded import EmbeddedTransport
from flock.models.routes import Route


@pytest.mark.parametrize(
    "options",
    [
        *({"name": name} for name in ("", "openai/", None)),
        *({"api_base": base} for base in ("localhost:8000", "http://", "http://host:port")),
        *({"max_retries": count} for count in (-1, 1.5, None, True)),
        *({"price": price} for price in (1, (1,), (1, -1), "12")),
        *({"fallbacks": fallbacks} for fallbacks in ("openai/b", [3], [Cascade(["openai/b", "openai/c"])])),
        *({"extra": extra} for extra in ([], {"model": "other"}, {"num_retries": 3})),
        *({key: value} for key in ("timeout", "rpm", "tpm", "max_concurrency", "max_tokens") for value in (0, "1")),
        {"temperature": float("nan")},
        {"api_key": 123},
    ],
    ids=str,
)
def test_bad_arguments(options):
    with pytest.raises(WiringError):
        Model(**{"name": "openai/a", **options})


@pytest.mark.parametrize(
    ("name", "direct"),
    [
        ("openai/gpt-4o-mini", True),
        ("gpt-4o-mini", True),
        ("openai/meta-llama/unlisted", True),
        ("groq/llama-3.3-70b-versatile", True),
        ("openai/o1-pro", True),
        ("claude-sonnet-4-5", True),
        ("anthropic/claude-sonnet-4-5", True),
        ("gemini/gemini-2.5-flash", True),
        ("litellm/openai/gpt-4o-mini", False),
    ],
)
def test_which_client_serves_a_name(name, direct):
    assert (Route.to(name, None, None, None, ()).provider is not None) == direct


@pytest.mark.parametrize(("name", "hint"), [("gpt-4o", "OPENAI_API_KEY"), ("lm_studio/x", "LM_STUDIO_API_BASE")])
async def test_a_missing_setting_is_named_before_any_request(monkeypatch, name, hint):
    monkeypatch.delattr("flock.models.wire.http.DirectTransport")
    error = await failure_of(Model(name))
    assert error.affects_all
    assert hint in str(error)


async def test_a_shared_model_follows_the_environment(monkeypatch):
    for key in ("first-key", "second-key\n"):
        with OpenAIServer(["ok"]) as server:
            monkeypatch.setenv("OPENAI_BASE_URL", server.url)
            monkeypatch.setenv("OPENAI_API_KEY", key)
            await resolve_model("gpt-4o-mini").complete(ask())
        assert server.headers[0]["Authorization"] == f"Bearer {key.strip()}"
    assert resolve_model("gpt-4o-mini") is resolve_model("gpt-4o-mini")


def test_the_default_comes_from_the_environment(monkeypatch):
    assert resolve_model(None).name == "local/HuggingFaceTB/SmolLM3-3B"
    monkeypatch.setenv("LLM_MODEL", "openai/b")
    assert resolve_model(None).name == "openai/b"
    monkeypatch.setenv("FLOCK_MODEL", "openai/a")
    assert resolve_model(None) is resolve_model(resolve_model("openai/a"))


async def test_the_embedded_default_is_free_and_announced_once_when_called(monkeypatch, capsys):
    async def send(self, request, on_text):
        return Reply("ok", usage=Usage(1, 5, 5))

    monkeypatch.setattr(EmbeddedTransport, "send", send)
    monkeypatch.setattr(choice._embedded_default(), "_announced", False)
    model = resolve_model(None)
    assert capsys.readouterr().err == ""
    for _ in range(2):
        assert (await model.complete(ask())).usage.cost == 0
    [line] = capsys.readouterr().err.splitlines()
    assert model.name in line
    assert model.has_price()


async def test_a_calls_settings_override_the_models():
    with OpenAIServer() as server:
        model = server.model(temperature=0.5, max_tokens=9, extra={"seed": 1})
        await model.complete(ask(settings={"temperature": 0}))
    assert [server.requests[0][key] for key in ("temperature", "max_tokens", "seed")] == [0, 9, 1]


async def test_a_fallback_answers_with_its_own_settings_and_price():
    with OpenAIServer([http_error(503)] * 2) as down, OpenAIServer(["ok"]) as up:
        model = down.model(max_retries=1, temperature=1, fallbacks=[up.model("openai/spare", price=(1e6, 0))])
        reply = await model.complete(ask())
    assert (reply.model, reply.usage.cost) == ("openai/spare", 7)
    assert "temperature" not in up.requests[0]


async def test_when_every_model_fails_each_is_reported():
    with OpenAIServer([http_error(401, "First"), http_error(400, "Second")]) as server:
        error = await failure_of(server.model(fallbacks=[server.model("openai/spare")]))
    assert str(error) == "openai/gpt-4o-mini: HTTP 401: First; then openai/spare: HTTP 400: Second"
    assert (error.status, error.affects_all) == (401, False)


async def test_without_retries_a_rate_limited_model_is_passed_over():
    with OpenAIServer([http_error(429, headers={"Retry-After": "100"})]) as limited, OpenAIServer() as spare:
        model = limited.model(max_retries=0, fallbacks=[spare.model()])
        for _ in range(3):
            await model.complete(ask())
    assert (len(limited.requests), len(spare.requests)) == (1, 3)


def test_max_concurrency_is_shared_by_threads():
    async def calls(model):
        return await asyncio.gather(*(model.complete(ask()) for _ in range(6)))

    with OpenAIServer(lambda _: delayed(0.01, "ok")) as server, ThreadPoolExecutor(4) as threads:
        model = server.model(max_concurrency=2)
        replies = [reply for some in threads.map(lambda _: asyncio.run(calls(model)), range(4)) for reply in some]
    assert len(replies) == 24
    assert server.peak_in_flight <= 2


@pytest.mark.parametrize("admitted_first", [False, True])
async def test_a_cancelled_waiter_does_not_keep_its_place(admitted_first):
    gate = Gate(1)

    async def visit():
        async with gate:
            return "in"

    async with gate:
        cancelled, following = asyncio.create_task(visit()), asyncio.create_task(visit())
        await asyncio.sleep(0)
        if not admitted_first:
            cancelled.cancel()
            await asyncio.sleep(0)
    cancelled.cancel()
    assert await asyncio.wait_for(following, 30) == "in"


async def test_listed_prices_count_cached_tokens():
    listed = json.loads(table.table_path().read_bytes())["gpt-4o-mini"]
    with OpenAIServer([answer("ok", usage=(1000, 100), cached_tokens=400)]) as server:
        reply = await server.model().complete(ask())
    assert reply.usage.cost == pytest.approx(
        600 * listed["input_cost_per_token"]
        + 400 * listed["cache_read_input_token_cost"]
        + 100 * listed["output_cost_per_token"]
    )


def test_a_long_prompt_has_its_own_price(monkeypatch):
    entry = {
        "input_cost_per_token": 1,
        "output_cost_per_token": 2,
        "input_cost_per_token_above_200k_tokens": 3,
    }
    monkeypatch.setattr(
        table, "_table", lambda: json.dumps({"tiered/model": entry | {"litellm_provider": "tiered"}}).encode()
    )
    price = prices.listed_price("tiered/model")
    assert (price.of(Usage(1, 200_000, 1)), price.of(Usage(1, 200_001, 1))) == (200_002, 600_005)


async def test_an_unknown_price_is_none():
    with OpenAIServer() as server:
        model = server.model("openai/unlisted")
        assert (await model.complete(ask())).usage.cost is None
    assert not model.has_price()
    assert not Model("gpt-4o-mini", fallbacks=[model]).has_price()
    assert Model("gpt-4o-mini", fallbacks=["anthropic/claude-sonnet-4-5"]).has_price()


async def test_usage_is_per_call_and_estimated_if_the_server_gives_none():
    with OpenAIServer(["a", "a", answer("b" * 40, usage=None)]) as server:
        model = server.model()
        usages = [(await model.complete(ask("c" * 391))).usage for _ in range(3)]
    assert [(usage.input_tokens, usage.output_tokens) for usage in usages] == [(7, 3), (7, 3), (100, 10)]


def test_identity_follows_what_shapes_the_answer_and_holds_no_secret():
    def identity(base="http://127.0.0.1/v1", **options):
        return json.dumps(Model("openai/a", base, **options).identity())

    secret = {"api_key": KEY, "extra": {"aws_secret_access_key": KEY}, "rpm": 5}
    assert identity(f"http://user:{KEY}@127.0.0.1/v1?key={KEY}", **secret) == identity()
    assert len({identity(), identity(temperature=0), identity(max_tokens=1), identity(fallbacks=["b"])}) == 4


async def test_a_call_does_not_keep_its_run_alive():
    class Shop:
        pass

    with OpenAIServer(lambda _: "Hello.") as server:
        flock = Flock(model=server.model(), agents=[TextAgent("clerk")])
        await flock.run_async(input={"message": "This one opens the connection."})
        shop = Shop()
        kept = weakref.ref(shop)
        earlier_timer = asyncio.get_running_loop().call_later(300, print)
        await flock.run_async(input={"message": "Hi."}, deps=shop)
        del shop
        await asyncio.sleep(0)
        assert kept() is None
        earlier_timer.cancel()
