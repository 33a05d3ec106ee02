import os
import signal
from collections import defaultdict

import pytest
from hypothesis import settings
from support.needs import SHARED, need
from support.postgres import PostgresServer
from support.temporal import TemporalServer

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
    need("postgres")
    with PostgresServer() as server:
        yield server


@pytest.fixture
def postgres(postgres_server, monkeypatch):
    """The URL of an empty database. Its leases are short, so that a killed process's runs are soon free."""
    monkeypatch.setenv("FLOCK_LEASE_SECONDS", "3")
    yield (url := postgres_server.new_database())
    postgres_server.drop(url)


@pytest.fixture
def pgvector(postgres):
    """The URL of an empty database that can hold a search index."""
    need("pgvector")
    return postgres


@pytest.fixture(params=["sqlite", "postgres"])
def either_store(request, tmp_path):
    return request.getfixturevalue("postgres") if request.param == "postgres" else tmp_path / "journal.db"


@pytest.fixture(scope="session")
def shared():
    need("shared")
    return SHARED


@pytest.fixture(scope="session")
def temporal_server(tmp_path_factory):
    need("temporal")
    with TemporalServer(tmp_path_factory.mktemp("temporal")) as server:
        yield server


def pytest_configure(config):
    config.addinivalue_line("markers", "needs(*names): skip unless these probes of tests/support/needs.py succeed")


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: "5000_steps" not in item.name)  # It takes minutes, so it must not come last.


def pytest_runtest_setup(item):
    for marker in item.iter_markers("needs"):
        need(*marker.args)


@pytest.hookimpl(wrapper=True, tryfirst=True)  # Outermost, so that an expected failure is already marked as one.
def pytest_runtest_makereport():
    report = yield
    if report.skipped and not hasattr(report, "wasxfail") and os.environ.get("CI"):
        report.outcome = "failed"
        report.longrepr = f"No test may skip in CI. {reason_of(report)}"
    return report


def pytest_terminal_summary(terminalreporter):
    causes = defaultdict(list)
    for report in terminalreporter.stats.get("skipped", []):
        advice, _, cause = reason_of(report).partition("\n")
        causes[advice].append(cause)
    if causes:
        terminalreporter.section("skipped on this machine", yellow=True)
    for advice, found in sorted(causes.items()):
        terminalreporter.line(f"{len(found):>4}  {advice}")
        if found[0]:
            terminalreporter.line(f"      {found[0]}", light=True)


def reason_of(skip):
    _file, _line, reason = skip.longrepr
    return reason.removeprefix("Skipped: ")
