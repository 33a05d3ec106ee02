import pytest
from support.servers import KEY, OpenAIServer

from flock.compat import options


@pytest.fixture(autouse=True)
def nothing_has_warned_yet(monkeypatch):
    monkeypatch.setattr(options, "_warned", set())


@pytest.fixture
def server(monkeypatch):
    with OpenAIServer() as server:
        settings = {"FLOCK_MODEL": "openai/gpt-4o-mini", "OPENAI_BASE_URL": server.url, "OPENAI_API_KEY": KEY}
        for name, value in settings.items():
            monkeypatch.setenv(name, value)
        yield server
