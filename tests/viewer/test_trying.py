"""Chatting with a flock, and editing its file while the viewer runs."""

import pytest
from playwright.sync_api import expect

APP = '''
import asyncio
from pathlib import Path

from flock import Flock, FlockAgent, Reply, tool
from flock.agents import TextAgent
from flock.testing import ScriptedModel, tool_call
from words import GREETING

@tool(approval=True)
def refund(amount: int) -> str:
    """Pay back."""
    return f"Refunded {amount}."

class Slow(ScriptedModel):
    async def complete(self, request, on_text=None):
        last = request.messages[-1]
        if "money" in str(last["content"]):
            return await ScriptedModel([tool_call("refund", amount=5)]).complete(request)
        if "invoice" in str(last["content"]):
            return await ScriptedModel([tool_call("transfer_to_desk")]).complete(request)
        if last["role"] == "tool":
            return Reply(last["content"])
        on_text(GREETING)
        while not Path(__file__).with_name("go").exists():
            await asyncio.sleep(0.02)
        on_text(f", {len(request.messages)} messages")
        return Reply(f"{GREETING}, {len(request.messages)} messages")

desk = TextAgent("desk", description="Help.", input="message", output="reply", tools=[refund])
flock = Flock("app", model=Slow([]), agents=[desk, TextAgent("door", handoffs=[desk])])
flock.add_agent(Flock(agents=[TextAgent("inner")]).as_agent(name="nest"))
'''


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    (folder := tmp_path_factory.mktemp("app")).joinpath("app.py").write_text(APP)
    (folder / "words.py").write_text("GREETING = 'Hello'")
    return folder


@pytest.fixture(scope="module")
def app(view, folder):
    return view(folder / "app.py", "--no-browser", FLOCK_TOKEN="")


def say(page, message):
    page.get_by_label("message").fill(message)
    page.keyboard.press("Enter")
    expect(page.locator(".asked").last).to_have_text(message)


def test_a_chat_streams_remembers_asks_and_links_to_its_steps(page, app, folder):
    page.goto(f"{app}?page=chat")
    say(page, "hi")
    reply = page.locator(".bubble:not(.asked) > .fl-value").last
    expect(reply).to_have_text("Hello")
    expect(page.locator(".fl-node.fl-running")).to_contain_text("desk")
    expect(page.get_by_label("message")).to_have_value("")
    (folder / "go").touch()
    expect(reply).to_have_text("Hello, 2 messages")
    say(page, "again")
    expect(reply).to_have_text("Hello, 4 messages")
    say(page, "my money")
    page.get_by_label("approved").select_option(label="Yes")
    page.get_by_role("button", name="Answer").click()
    expect(reply).to_have_text("Refunded 5.")
    page.reload()
    page.get_by_role("link", name="1 step").last.click()
    expect(page.locator(".fl-inside")).to_contain_text("Tool call")


def test_a_message_that_waits_leaves_the_next_as_typed_and_one_withdraws_a_question(page, app, folder):
    (folder / "go").unlink(missing_ok=True)
    page.goto(f"{app}?page=chat")
    say(page, "hi")
    (box := page.get_by_label("message")).fill("my money")
    expect(page.locator("[aria-busy]")).to_have_count(0)
    page.keyboard.press("Enter")
    expect(box).to_have_value("")
    box.fill("never mind")
    (folder / "go").touch()
    expect(page.get_by_label("approved")).to_be_visible()
    expect(box).to_have_value("never mind")
    page.keyboard.press("Enter")
    expect(page.locator(".bubble")).to_contain_text(["my money", "cancelled", "never mind", "Hello"])


def test_a_chat_keeps_its_start_and_its_graph_after_a_transfer(page, app, folder):
    (folder / "go").touch()
    page.goto(f"{app}?page=chat&start=door")
    say(page, "an invoice")
    expect(page.get_by_role("link", name="2 steps")).to_be_visible()
    say(page, "thanks")
    page.get_by_role("link", name="1 step").click()
    page.get_by_text("Open the chat").click()
    expect(page.get_by_label("Start at")).to_have_value("door")
    expect(page.locator(".fl-agent .fl-name")).to_have_text(["door", "desk"])
    page.goto(f"{app}?page=try&start=renamed")
    expect(page.get_by_label("Start at")).to_have_value("desk")


def test_a_nested_flock_streams(page, app, folder):
    (folder / "go").unlink(missing_ok=True)
    page.goto(f"{app}?page=chat&start=nest")
    say(page, "hi")
    expect(page.locator("[data-busy] .fl-value").last).to_have_text("Hello")
    (folder / "go").touch()
    expect(page.locator("[data-busy]")).to_have_count(0)


def test_a_saved_file_is_reloaded_and_a_broken_one_runs_nothing(page, app, folder):
    (folder / "go").touch()
    page.goto(f"{app}?page=chat")
    page.get_by_label("message").fill("typed before")
    (folder / "app.py").write_text(APP + "def (")
    expect(page.locator(".banner")).to_contain_text(f"app.py, line {APP.count(chr(10)) + 1}: SyntaxError")
    page.get_by_role("button", name="Send").click()
    expect(page.get_by_role("alert")).to_contain_text("Nothing ran")
    (folder / "app.py").write_text(APP.replace("tools=[refund]", "handoffs=['nobody']"))
    expect(page.locator(".banner").first).to_contain_text("nobody")
    (folder / "app.py").write_text(APP)
    expect(page.locator(".banner")).to_have_count(1)
    (folder / "words.py").write_text("GREETING = 'Howdy'")
    page.get_by_role("button", name="Send").click()
    expect(page.locator(".bubble")).to_contain_text(["typed before", "Howdy"])
