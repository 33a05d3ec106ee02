import os
import signal
from pathlib import Path

import pytest
from hypothesis import settings
from support.postgres import PostgresServer
from support.temporal import TemporalServer

from flock.tools.sandbox import Sandbox, SandboxError

NEED_THE_SANDBOX = ("sandbox", "test_tester", "coding_flow", "conversation-flows")

settings.register_profile("quick", derandomize=True, deadline=None, database=None)
settings.load_profile("quick")
for threads in ("FLOCK_THREADS", "OPENBLAS_NUM_THREADS"):  # Tests run side by side.
    os.environ.setdefault(threads, "1")
# A shell's background job ignores Ctrl-C, and so would the processes that the tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def no_model_from_the_environment(monkeypatch):
    for name in ("FLOCK_MODEL", "LLM_MODEL", "FLOCK_JOURNAL", "OPENAI_API_KEY", "OPENAI_BASE_URL"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def journal(tmp_path):
    return tmp_path / "journal.db"


@pytest.fixture(scope="session")
def postgres_server():
    with PostgresServer() as server:
        yield server


@pytest.fixture
def postgres(postgres_server, monkeypatch):
    """The URL of an empty database. Its leases are short, so that a killed process's runs are soon free."""
    monkeypatch.setenv("FLOCK_LEASE_SECONDS", "3")
    yield (url := postgres_server.new_database())
    postgres_server.drop(url)


@pytest.fixture(params=["sqlite", "postgres"])
def either_store(request, tmp_path):
    return request.getfixturevalue("postgres") if request.param == "postgres" else tmp_path / "journal.db"


@pytest.fixture(scope="session")
def shared():
    folder = Path(__file__).parents[2] / "shared"
    if not folder.is_dir():
        pytest.skip("needs the folder ../shared")
    return folder


@pytest.fixture(scope="session")
def temporal_server(tmp_path_factory):
    with TemporalServer(tmp_path_factory.mktemp("temporal")) as server:
        yield server


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome, report.longrepr = "failed", f"No test may skip in CI: {report.longrepr}"
    return report


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: "5000_steps" not in item.name)  # It takes minutes, so it must not come last.
    try:
        Sandbox().run("")
    except SandboxError as error:
        for item in items:
            if any(part in item.nodeid for part in NEED_THE_SANDBOX):
                item.add_marker(pytest.mark.skip(reason=str(error)))
