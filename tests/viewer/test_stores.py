"""The viewer and saved pages on SQLite and on PostgreSQL."""

import re
from urllib.parse import urlsplit

import pytest
from click.testing import CliRunner
from fastapi.testclient import TestClient
from support.agents import Py

from flock import Flock
from flock.cli import main
from flock.viewer.app import create_app

PASSWORD = "s3cret-word"


@pytest.fixture
def location(either_store):
    if not isinstance(either_store, str):
        return str(either_store)
    url = urlsplit(either_store)
    return url._replace(netloc=f"{url.username}:{url.password or PASSWORD}@{url.netloc.rpartition('@')[2]}").geturl()


def found(client, **filters):
    return re.findall(r'type="checkbox" value="(.*?)"', client.get("/runs", params=filters).text)


def counts(client, **filters):
    return dict(re.findall(r">(\w+) <span>(\d+)</span>", client.get("/runs", params=filters).text))


def test_search_finds_values_of_any_size_and_not_the_journals_own_words(location):
    texts = {"plain": 'Grüße "50%_off"', "long": "x" * 3000 + " haystack", "nested": ["y" * 3000 + " pin", *range(900)]}
    for name, text in texts.items():
        Flock("finds", journal=location).run(Py("a", "", "out", lambda _, text=text: {"out": text}), run_id=name)
    client = TestClient(create_app(location))
    for text, runs in [('grüße "50%_', ["plain"]), ("HAYSTACK", ["long"]), ("y pin", ["nested"]), ("5_%", [])]:
        assert found(client, q=text, flock="finds") == runs
    assert found(client, q="agent") == [] and found(client, q="NESTED") == ["nested"]


def test_counts_follow_every_filter_and_the_version_follows_writes(location):
    flock = Flock("sums", agents=[Py("a", "n: int", "out", lambda given: {"out": str(1 / (given["n"] % 3))})])
    flock.journal = location
    list(flock.run_batch("a", [{"n": n} for n in range(9)], batch_id="nine"))
    client = TestClient(create_app(location))
    before = client.get("/version").text
    flock.run("a", {"n": 2}, session="alone")
    assert client.get("/version").text != before
    assert counts(client) == {"All": "10", "Failed": "3", "Finished": "7"}
    assert counts(client, batch="nine", status="failed") == {"All": "9", "Failed": "3", "Finished": "6"}
    assert counts(client, session="alone") == {"All": "1", "Finished": "1"}
    assert counts(client, q="ZeroDivision") == {"All": "3", "Failed": "3"} and counts(client, flock="x") == {"All": "0"}
    assert len(found(client, batch="nine", status="failed")) == 3


def test_pages_open_and_hold_no_password(location):
    Flock("one", journal=location).run(Py("a", "", "out", lambda _: {"out": "the output"}), run_id="r")
    client = TestClient(create_app(location))
    saved = CliRunner().invoke(main, ["show", "r", "--html", "--journal", location], catch_exceptions=False).stdout
    run, missing = client.get("/run?run=r").text, client.get("/run?run=none").text
    assert "the output" in saved and "the output" in run and "has no run" in missing
    assert (urlsplit(location).password or PASSWORD) not in saved + run + missing + client.get("/runs").text
