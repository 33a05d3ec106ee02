"""`--deferred` and its relatives."""

import json
from pathlib import Path

import pytest
from support.batches import ChatBatches
from support.servers import KEY, answer


@pytest.fixture
def provider(flockctl, monkeypatch):
    with ChatBatches() as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        monkeypatch.setenv("OPENAI_API_KEY", KEY)
        monkeypatch.setenv("FLOCK_MODEL", "openai/gpt-4o-mini")
        flockctl.write('flock = Flock(agents=[FlockAgent("clerk", input="text", output="reply")])')
        Path("rows.csv").write_text("text,reply\na,ok\nb,ok\nc,no\n")
        yield server


def test_no_wait_sends_and_the_same_command_collects(flockctl, provider):
    command = "run", "app.py", "--inputs", "rows.csv", "--out", "out.jsonl", "--deferred", "--no-wait"
    provider.holds = True
    for _ in range(2):
        sent = flockctl(*command)
        assert (sent.exit_code, Path("out.jsonl").exists()) == (3, False)
        assert "Wave 1: 3 request(s) out" in sent.stderr
    provider.holds = False
    assert flockctl(*command).exit_code == 0
    assert [json.loads(line)["reply"] for line in Path("out.jsonl").read_text().splitlines()] == ["ok"] * 3
    assert (provider.sizes, provider.live, provider.leftovers) == ([3], [], [])


@pytest.mark.parametrize("status", [0, 1])
def test_no_wait_pays_nothing_once_it_has_finished(flockctl, provider, status):
    command = "run", "app.py", "--inputs", "rows.csv", "--out", "out.jsonl", "--no-wait"
    if status:
        provider._script = lambda body: answer("", finish="length")
    assert [flockctl(*command).exit_code for _ in range(4)] == [3, status, status, status]
    assert (len(provider.batches), len(Path("out.jsonl").read_text().splitlines())) == (1, 3)
    Path("rows.csv").write_text("text,reply\nd,ok\n")
    assert (flockctl(*command).exit_code, len(provider.batches)) == (3, 2)


def test_without_deferred_what_is_out_is_not_paid_for_again(flockctl, provider):
    command = "run", "app.py", "--inputs", "rows.csv"
    provider.holds = True
    flockctl(*command, "--no-wait")
    refused = flockctl(*command)
    assert (refused.exit_code, "waits for a provider's batch" in refused.stderr, provider.live) == (1, True, [])
    assert [row["reply"] for row in flockctl(*command, "--deadline", "0s").rows] == ["ok"] * 3
    assert (len(provider.live), provider.batched, provider.leftovers) == (3, [], [])


@pytest.mark.parametrize(
    ("words", "why"),
    [
        (["--set", "text=a"], "rows of --inputs"),
        (["--inputs", "rows.csv", "--no-journal"], "journal"),
        (["--inputs", "rows.csv", "--deadline", "soon"], "90m"),
        (["--inputs", "rows.csv", "--model", "groq/llama"], "no batch API"),
    ],
)
def test_what_cannot_be_deferred_is_refused(flockctl, provider, words, why):
    refused = flockctl("run", "app.py", "--deferred", *words)
    assert (refused.exit_code, why in refused.stderr) == (2, True)


def test_an_evaluation_is_deferred(flockctl, provider):
    command = "eval", "app.py", "--inputs", "rows.csv"
    assert flockctl(*command, "--no-wait").exit_code == 3
    assert flockctl(*command, "--deferred", "--fail-under", "0.6").exit_code == 0
    assert (provider.sizes, provider.live) == ([3], [])


def test_the_doctor_tries_the_batch_api_on_request(flockctl, provider):
    last = flockctl("doctor", "openai/gpt-4o-mini", "--batch").rows[-1]
    assert (last["ability"], last["status"], provider.sizes) == ("batch API", "ok", [1])
