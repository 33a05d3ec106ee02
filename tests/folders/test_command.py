import signal
import subprocess
import sys
import time

import pytest
from support.servers import delayed

from flock import Model
from flock.folders import run_flow


def spawn(flow, *options):
    command = [sys.executable, "-m", "flock", "flow", flow.root, *options]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_the_answer_alone_goes_to_standard_output(flow, monkeypatch):
    monkeypatch.setenv("FLOCK_MODEL", "openai/second-choice")
    flow.example("report", shape="reduce")
    done = flow.command("flow", flow.root)
    assert (done.exit_code, done.stdout) == (0, "out/report.md, from 4 file(s), is up to date.\n")
    assert done.stderr == "model calls: 6 (orchestrator 1, worker 4, reducer 1)\n"
    assert {body["model"] for body in flow.server.requests} == {"from-the-environment"}


def test_stats_and_plan(flow):
    flow.example("report", shape="reduce")
    flow.command("flow", flow.root)
    unchanged = flow.command("flow", flow.root, "--plan", "--stats").stderr
    assert "redone" not in unchanged and "model calls 6 (reused 6 / 100%)" in unchanged
    assert len(flow.server.requests) == 6
    flow.write("notes/week-2.md", "Nothing.")
    edited = flow.command("flow", flow.root, "--plan", "--stats").stderr
    for line in (
        "orchestrator: reused",
        "week-2.md: redone (new or edited)",
        "(4 notes): redone (its notes changed)",
        "model calls 6 (reused 4 / 66%), tokens 14 in (provider-cached 4 / 28%), 6 out, files 4 (unchanged 3 / 75%)",
    ):
        assert line in edited


def test_turns_and_requests_are_logged(flow):
    flow.create("map", {"a.md": "Apples."})
    turns = flow.command("flow", flow.root, "-v").stderr
    assert "worker a.md: asked" in turns and "Apples" not in turns
    flow.write("docs/a.md", "Apricots.\x1b[2J")
    requests = flow.command("flow", flow.root, "-vv").stderr
    assert "orchestrator: reused" in requests and "[user] Apricots.\\x1b" in requests


def test_exit_statuses(flow):
    missing = flow.command("flow", flow.root)
    assert missing.exit_code == 2 and "prompt.md" in missing.stderr
    flow.create("map", {"a.md": "Apples.", "b.md": b"\xff"})
    assert flow.command("flow", flow.root, "--encoding", "nonsense").exit_code == 2
    failed = flow.command("flow", flow.root)
    assert failed.exit_code == 1 and "Failed: b.md" in failed.stderr


def test_a_killed_run_resumes(flow):
    flow.create("map", {"a.md": "Apples.", "b.md": "Bees."})
    flow.intercept = lambda text: delayed(60, "Late.") if "Bees" in text else None
    with spawn(flow) as child:
        try:
            wait_for((flow.out / "a.summary.md").exists)
        finally:
            child.kill()
    flow.intercept = lambda text: None
    assert (run_flow(flow.root).calls, len(flow.outputs())) == ({"worker": 1}, 2)


def test_watch_follows_changes_and_outlives_errors(flow):
    flow.create("map", {"a.md": "Apples."}, "Read `nowhere/`.")
    with spawn(flow, "--watch") as child:
        try:
            assert child.stderr.readline().startswith("Error:")
            flow.create("map", {})
            assert child.stdout.readline().startswith("1 file(s)")
            flow.write("docs/b.md", "Bees.")
            assert child.stdout.readline().startswith("2 file(s)")
            child.send_signal(signal.SIGINT)
            assert child.wait(30) == 130
        finally:
            child.kill()
    assert len(flow.server.requests) == 3


@pytest.mark.needs("chat_model")
def test_a_real_model_can_follow_the_plan_s_grammar(flow):
    flow.create("map", {}, "Summarise each file in `docs/`. Say when done.")
    result = run_flow(flow.root, model=Model("local/HuggingFaceTB/SmolLM2-135M-Instruct", max_tokens=200))
    assert [place.location for place in result.plan.sources] == ["docs"]
