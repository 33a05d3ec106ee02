"""The examples do what they say, on a scripted model."""

import logging
import runpy
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

from support.agents import prompt_of
from support.needs import need
from support.served import running, until

from flock.journal import Journal
from flock.serve import FlockApp
from flock.testing import ScriptedModel, tool_call


def load(name, replies):
    example = SimpleNamespace(**runpy.run_path(str(Path(__file__).parents[1] / "examples" / f"{name}.py")))
    example.flock.model = ScriptedModel(replies)
    return example


def test_research_streams_its_drafts_and_the_writer_sees_the_critics_own_words(capsys):
    def reply(request):
        task, prompt = request.messages[0]["content"], prompt_of(request)
        if task.startswith("Plan"):
            return {"queries": ["upwash", "turns"]}
        if task.startswith("Search"):
            last = request.messages[-1]
            return last["content"] if last["role"] == "tool" else tool_call("search", query=last["content"])
        if task.startswith("Answer"):
            assert "saves effort" in prompt and "take turns" in prompt
            return "Second draft." if "Name the upwash." in prompt else "First draft."
        return {"critique": "Name the upwash.", "accepted": "Second" in prompt}

    example = load("research", reply)
    assert example.flock.check().ok and example.research("Why a V?") == "Second draft."
    assert "[write]\nFirst draft.\n[critic]\n\n[write]\nSecond draft." in capsys.readouterr().out


def test_the_support_app_guards_its_chat_and_only_staff_approve(journal, monkeypatch):
    monkeypatch.setenv("FLOCK_JOURNAL", str(journal))
    example = load("support_app", [tool_call("refund", euros=250), "It is on its way.", "Use 4111 1111 1111 1111."])
    ada, bo, staff = ({"Authorization": f"Bearer {name}-key"} for name in ("ada", "bo", "staff"))
    with running(example.app) as http:

        def say(message):
            return http.post("/chat/runs?session=1", json={"message": message}, headers=ada)

        refused = say("My card is 4111 1111 1111 1111")
        assert (refused.status_code, refused.json()["status"]) == (422, "refused") and "card number" in refused.text
        run = say("Refund 250 euros").json()
        url, answer = f"/chat/runs/{run['id']}", {"question": run["pending"][0]["id"], "answer": {"approved": True}}
        assert http.get(url, headers=bo).status_code == 404
        assert http.post(f"{url}/answer", json=answer, headers=ada).status_code == 403
        (asked,) = http.get("/staff", headers=staff).json()
        approve = {"url": f"/staff/{run['id']}", "params": {"question": asked["id"], "approved": True}}
        assert [http.post(**approve, headers=key).status_code for key in (ada, staff, staff)] == [403, 200, 409]
        assert http.get(url, headers=ada).json()["outputs"] == {"reply": "It is on its way."}
        leak = say("Which card?")
        assert (
            leak.status_code == 422
            and "4111" not in leak.text + http.get(f"/chat/runs/{leak.json()['id']}/events", headers=ada).text
        )
    assert example.refunded == [("ada", 250)] and "The customer is ada." in prompt_of(example.flock.model.requests[0])


def test_the_three_hooks_redact_pick_a_model_and_log(caplog):
    example = load("hooks", [tool_call("opening_hours", day="Sunday"), "No."])
    example.modules[1].model = large = ScriptedModel(["Long."], name="large")
    with caplog.at_level(logging.INFO):
        run = example.flock.run(input={"message": "I am ada@example.com. Sunday?"}).run
    assert "[email]" in prompt_of(run.steps[0].effects[0].request) and "ada@" not in repr(example.flock.model.requests)
    assert "desk: opening_hours({'day': 'Sunday'}) gave 'closed'" in caplog.text
    assert example.flock.run(input={"message": "word " * 1000}).reply == "Long." and len(large.requests) == 1


def test_the_tutors_hand_off_behind_their_guard():
    example = load("tutors", [{"passed": True, "reason": ""}, tool_call("transfer_to_history"), "Augustus."])
    assert example.flock.run(input={"message": "Who was first?"}).run.path == ["triage", "history"]


def test_the_mender_is_steered_killed_continued_and_reviewed(tmp_path, monkeypatch, capsys):
    need("sandbox")
    monkeypatch.chdir(tmp_path)
    Path("repo").mkdir()
    Path("repo/adding.py").write_text("def add(a, b):\n    return a - b\n")
    test = "import unittest, adding\nclass T(unittest.TestCase):\n    def test(self): assert adding.add(1, 2) == 3\n"
    Path("repo/test_adding.py").write_text(test)
    tests = tool_call("shell", command="echo ran >> log; python -B -m unittest")
    mend = tool_call("edit_file", path="adding.py", old="a - b", new="a + b")
    killed = f"""import os, runpy
from flock.testing import ScriptedModel
from flock import ToolCall
flock = runpy.run_path({str(Path(__file__).parents[1] / "examples/mender.py")!r})["flock"]
flock.model = ScriptedModel([{tests!r}, lambda _: os._exit(9)])
flock.run(input={{"message": "Mend it."}}, run_id="mend")"""
    assert subprocess.run([sys.executable, "-c", killed]).returncode == 9

    flock = load("mender", [mend, tests, tool_call("request_review", summary="Mended."), "Approved."]).flock
    flock.send("mend", "Leave the tests as they are.")
    assert flock.resume("mend").run.status == "paused" and not flock.check().warnings
    with running(FlockApp(flock)) as http:
        assert http.post(capsys.readouterr().out.split()[-1], json={"approved": True}).is_success
        until(lambda: Journal("mender.db").summary("mend").status == "finished")
    prompt = prompt_of(flock.model.requests[-1])
    assert all(text in prompt for text in ("FAILED", "Leave the tests", "OK", '"approved":true'))
    assert Path("repo/log").read_text() == "ran\nran\n"
