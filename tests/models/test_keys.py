"""A provider's key goes only to that provider's address."""

from contextlib import suppress

import pytest
from support.model_calls import ask, failure_of, isolated  # noqa: F401
from support.servers import KEY, OpenAIServer, http_error

from flock import ModelError
from flock.models import Model
from flock.models.embeddings import Embedder

NAMES = [
    ("openai/x", "OPENAI"),
    ("x", "OPENAI"),
    ("groq/x", "GROQ"),
    ("anthropic/x", "ANTHROPIC"),
    ("azure/x", "AZURE"),
    ("gemini/x", "GEMINI"),
    ("ollama/x", "OLLAMA"),
    ("litellm/openai/x", "OPENAI"),
    ("litellm/anthropic/x", "ANTHROPIC"),
    ("deepinfra/x", "DEEPINFRA"),
]


@pytest.fixture
def server():
    """It refuses every request, and keeps the headers."""
    with OpenAIServer(lambda body: http_error(401, "Who are you?")) as server:
        yield server


async def heard_by(server, model):
    server.headers.clear()
    with suppress(ModelError):
        await (model.embed_async(["Hi"]) if isinstance(model, Embedder) else model.complete(ask()))
    assert server.headers
    return str(server.headers)


@pytest.mark.filterwarnings("ignore:The context size")
@pytest.mark.parametrize(("name", "variable"), NAMES)
async def test_the_environments_key_goes_only_to_the_environments_address(monkeypatch, server, name, variable):
    monkeypatch.setenv(f"{variable}_API_KEY", KEY)
    model = Model(name, server.url, max_retries=0)
    assert KEY not in await heard_by(server, model)
    assert KEY not in await heard_by(server, Model(name, server.url, ""))
    assert "own-key" in await heard_by(server, Model(name, server.url, "own-key"))
    monkeypatch.setenv(f"{variable}_API_BASE", server.origin)
    assert KEY in await heard_by(server, model)


async def test_so_does_an_embedders(monkeypatch, server):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    assert KEY not in await heard_by(server, Embedder("openai/x", server.url))
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    assert KEY in await heard_by(server, Embedder("openai/x", server.url))


async def test_another_provider_does_not_get_openais_key_for_want_of_its_own(monkeypatch, server):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.setenv("DEEPINFRA_API_BASE", server.url)
    assert KEY not in await heard_by(server, Model("deepinfra/x"))
    monkeypatch.setenv("DEEPINFRA_API_KEY", "own-key")
    assert "own-key" in await heard_by(server, Model("deepinfra/x"))


async def test_an_address_among_the_settings_gets_no_key(monkeypatch, server):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    assert KEY not in await heard_by(server, Model("litellm/openai/x", extra={"base_url": server.url}))


async def test_a_refusal_says_that_the_key_was_kept_back(server):
    assert "pass api_key, or set OPENAI_BASE_URL" in str(await failure_of(Model("openai/x", server.url)))


async def test_a_cloud_login_is_not_sent_elsewhere(server):
    assert "VERTEX_AI_API_BASE" in str(await failure_of(Model("vertex_ai/x", server.url)))
    assert not server.headers


async def test_a_key_that_is_given_later_stays_with_its_provider_or_server(monkeypatch, server):
    elsewhere = Model("openai/x", server.url)
    assert KEY not in await heard_by(server, elsewhere.with_api_key(KEY))
    assert KEY not in await heard_by(server, elsewhere.with_api_key(KEY, Model("openai/y")))
    assert KEY in await heard_by(server, elsewhere.with_api_key(KEY, Model("openai/y", server.url)))
    assert not Model("openai/y").with_api_key(KEY, elsewhere).has_api_key
    monkeypatch.setenv("GROQ_API_BASE", server.url)
    assert KEY not in await heard_by(server, Model("groq/x").with_api_key(KEY, Model("openai/y")))
    assert KEY in await heard_by(server, Model("groq/x").with_api_key(KEY))
