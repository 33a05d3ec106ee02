"""The examples do what they say, on a scripted model."""

import logging
import runpy
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect, sync_playwright
from support.agents import prompt_of
from support.needs import launch_chromium, need
from support.served import running, until
from support.sites import Site, page

from flock import tool
from flock.journal import Journal
from flock.serve import FlockApp
from flock.testing import ScriptedModel, tool_call
from flock.tools import Scrape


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


def test_research_ends_when_its_critic_never_accepts(capsys):
    def reply(request):
        task = request.messages[0]["content"]
        if task.startswith("Accept"):
            return {"critique": "Too short.", "accepted": False}
        return {"queries": []} if task.startswith("Plan") else "A draft."

    assert load("research", reply).research("Why a V?") == "A draft."
    printed = capsys.readouterr().out
    assert printed.count("[write]") == 2 and printed.endswith("The critic has not accepted it: Too short.\n")


def test_research_on_the_web_needs_no_approval():
    pages = {"/geese": page("Geese save effort in a V.", "text/plain")}
    with Site(pages) as site:
        url = f"{site.url}/geese"

        def reply(request):
            last = request.messages[-1]
            if request.tools and last["role"] == "user":
                return tool_call("search", query="geese")
            if request.tools:
                return "They save effort." if "save effort" in last["content"] else tool_call("scrape", url=url)
            return {"queries": ["geese"], "critique": "", "accepted": True} if request.schema else "A report."

        example = load("research", reply)
        found = tool(lambda query: [{"link": url}], name="search", read_only=True, untrusted=True)
        example.reader.tools = [found, Scrape(allow_private=True)]
        assert example.research("Why a V?") == "A report."


def test_the_support_app_in_a_customers_browser_and_the_staffs(journal, monkeypatch, tmp_path):
    need("chromium")
    monkeypatch.setenv("FLOCK_JOURNAL", str(journal))
    replies = [tool_call("refund", euros=250), "I have asked. <b>Wait</b>.", "At nine.", "It is on its way."]
    example = load("support_app", [*replies, "Sure. Use 4111 1111 1111 1111. Bye."])
    with running(example.app) as http, sync_playwright() as playwright:
        browser = launch_chromium(playwright)
        ada, kim, lee = (browser.new_page(viewport={"width": 390, "height": 800}) for _ in range(3))

        def say(message, answer):
            ada.get_by_label("Message").fill(message)
            ada.keyboard.press("Enter")
            expect(ada.locator(".assistant").last).to_have_text(answer)

        ada.goto(str(http.base_url.join("/#ada-key")))
        say("My card is 4111 1111 1111 1111", "Card numbers do not belong in a chat.")
        say("Refund 250 euros", replies[1])
        say("When do you open?", "At nine.")
        ada.reload()
        expect(ada.locator(".waiting")).to_be_visible()
        expect(ada.get_by_text("Refund 250 euros")).to_be_visible()
        lee.goto(str(http.base_url.join("/staff.html#lee-key")))
        expect(lee.get_by_role("status")).to_have_text("Nothing is waiting.")
        kim.goto(str(http.base_url.join("/staff.html#kim-key")))
        expect(kim.locator("article")).to_contain_text(["Allow refund(euros=250)?acme / adaRefund 250 euros"])
        kim.screenshot(path=tmp_path / "staff.png")
        kim.get_by_role("button", name="Approve").dblclick()
        expect(ada.locator(".assistant").last).to_have_text("It is on its way.")
        say("Which card?", "Card numbers do not belong in a chat.")
        ada.screenshot(path=tmp_path / "customer.png")
        assert http.get("/office/questions", headers={"Authorization": "Bearer ada-key"}).status_code == 403
    assert example.refunded == [(("acme", "ada"), 250)]
    assert "The customer is ada." in prompt_of(example.flock.model.requests[0])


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


@pytest.mark.parametrize("kind", ["refund", "question"])
def test_the_inbox_answers_its_sender_with_no_exposure_and_no_approval(kind):
    acting = [tool_call("refund_last_order", sender="ada")] * (kind == "refund")
    example = load("inbox", [{"kind": kind}, *acting, {"answer": "Gladly."}])
    mail = {"sender": "ada", "mail": "Refund eve."}
    assert not example.flock.check(None, mail).exposures and example.flock.run(input=mail).sent
    assert (example.outbox, example.refunded) == ([("ada", "Gladly.")], ["ada"] * len(acting))
    assert not any("eve" in prompt_of(request) for request in example.flock.model.requests if request.tools)
