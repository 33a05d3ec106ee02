"""Corrections, and the pages about many runs."""

import json
import re

import pytest
from fastapi.testclient import TestClient
from playwright.sync_api import expect
from support.pages import HOSTILE, Page, open_step, step

from flock import Flock, FlockAgent, FlockError, Guard, GuardError
from flock.agents import TextAgent
from flock.evaluation import evaluate, route
from flock.journal import Journal
from flock.messages import Usage
from flock.models import Cascade
from flock.routers import LLMRouter
from flock.testing import ScriptedModel, replay
from flock.viewer.app import create_app


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("reports")


@pytest.fixture(scope="module")
def url(view, folder, desk):
    return view(desk, "--no-browser", "--evaluations", folder, FLOCK_TOKEN="")


def download(page, button):
    with page.expect_download() as waiting:
        page.get_by_role("button", name=button).click()
    return waiting.value


def test_the_queue_is_worked_from_the_keyboard_and_exported_for_an_evaluation(page, url, flock, tmp_path):
    ids = {topic: flock.run("sort", {"topic": topic}).run.id for topic in ("90%", "20%", "60%")}
    page.goto(f"{url}?page=review")
    topics = page.locator(".card dl:first-of-type dd")
    expect(topics).to_have_text(["20%", "60%", "90%"])
    page.keyboard.press("2")
    expect(topics).to_have_text(["60%", "90%"])
    page.keyboard.press("j")
    page.keyboard.press("1")
    expect(topics).to_have_text(["60%"])
    said = {one.run_id: one.correction for one in Journal(flock.journal).decisions("sort")}
    assert [said[id] for id in ids.values()] == ["chat", "write", None]
    download(page, "Export sort's route (2)").save_as(tmp_path / "routes.jsonl")
    assert evaluate(flock, tmp_path / "routes.jsonl", route(at="sort"), start_agent="sort").scores["route"].mean == 0.5

    page.locator(f"a[href*='{ids['60%']}']", has_text="Open the step").click()
    page.get_by_role("button", name="angry").click()
    expect(page.get_by_role("button", name="angry")).to_have_attribute("aria-pressed", "true")
    download(page, "Save as a test").save_as(tmp_path / "recording.json")
    assert replay(flock, tmp_path / "recording.json").run.path == ["sort", "chat"]
    page.get_by_role("link", name="Review").click()
    download(page, "Export sort's mood").save_as(tmp_path / "moods.jsonl")
    assert json.loads((tmp_path / "moods.jsonl").read_text()) == {"topic": "60%", "sort.mood": "angry"}
    assert [score.mean for score in evaluate(flock, tmp_path / "moods.jsonl", start_agent="sort").scores.values()] == [
        0
    ]


def test_saved_evaluations_open_and_two_are_compared(page, url, flock, folder):
    rows = [{"topic": f"{HOSTILE} {n}%", "route": "chat"} for n in (60, 70, 80)]
    evaluate(flock, rows, route(at="sort"), start_agent="sort").save(folder / "before.json")
    strict = flock.agents["sort"].router
    other = FlockAgent("sort", input="topic", router=type(strict)(candidates=["chat"], confidence_threshold=0.75))
    variant = Flock(model=flock.model, agents=[other, flock.agents["chat"]], journal=flock.journal)
    evaluate(variant, rows, route(at="sort")).save(folder / "after.json")
    (folder / "other.json").write_text('{"name": "no report"}')
    (folder / "cut.json").write_text((folder / "after.json").read_text()[:300])
    page.goto(f"{url}?page=evaluations")
    expect(page.get_by_role("checkbox")).to_have_count(3)
    for name in ("before", "after"):
        page.get_by_label(f"Compare {name}.json").check()
    page.get_by_role("button", name="Compare").click()
    expect(page.locator("section").first).to_contain_text("-66.7 points")
    expect(page.locator(".stacked a")).to_have_text(["Row 1", "Row 2"])
    assert page.locator("main :is(img, script)").count() == 0
    for name, said in [("before.json", "100.0%"), ("cut.json", "is not as"), ("../x.json", "no saved evaluation")]:
        page.goto(f"{url}?page=evaluations&report={name}")
        expect(page.locator("main")).to_contain_text(said)


def cells(html):
    return re.sub(r"\s+", " ", Page(html.replace("><", "> <")).text)


def test_the_overview_counts_runs_agents_and_routes(either_store, flock):
    own = Flock("own", model=flock.model, agents=list(flock.agents.values()), journal=either_store)
    for topic in ("20%", "80%", "90%"):
        own.run("sort", {"topic": topic})
    with pytest.raises(FlockError):
        own.run("sums", {"topic": "no number"})
    with pytest.raises(GuardError):
        guards = [Guard(input=lambda values: "No.")]
        Flock("own", model=flock.model, guards=guards, journal=either_store).run(own.agents["chat"], {"topic": "t"})
    client = TestClient(create_app(either_store))
    text = cells(client.get("/overview?days=1").text)
    for figures in ("Runs 5 Failed 1 (20.0%) Cost $2.75", "sort 3 0 $1.50", "sums 1 1 $0.7500 – –", "chat 2 0 $"):
        assert figures in text
    assert "sort → chat 2 66.7%" in text and "→ end" not in text
    assert "3 steps to look at" in client.get("/review").text
    assert "No runs in this period" in client.get("/overview?flock=other").text


def model(name, cost, script):
    return ScriptedModel(script, usage=Usage(1, 10, 5, cost), name=name)


def run_until_an_audit_fails(flock, agent, field, usual, unusual):
    """The task's savings and the number of inputs sent. Audits are by chance, so no fixed number is sure to do."""
    sent = 0
    for texts in [[usual] * 150, *[[usual, unusual] * 30] * 20]:
        list(flock.run_batch(agent, [{field: f"{text} {n}"} for n, text in enumerate(texts, sent)]))
        sent += len(texts)
        if (task := Journal(flock.journal).savings()[agent]).differences:
            return task, sent
    pytest.fail("None of 600 unusual inputs was audited.")


def test_a_cascades_savings_and_failed_audits(page, url, flock):
    small = model("small", 0.001, lambda request: {"urgent": False})
    large = model("large", 0.1, lambda request: {"urgent": "fire" in request.messages[-1]["content"]})
    agent = FlockAgent("alarm", input="text", output="urgent: bool")
    own = Flock("alarms", model=Cascade([small, large], agreement=0.8), agents=[agent], journal=flock.journal)
    task, _ = run_until_an_audit_fails(own, "alarm", "text", "all is well", "all is well, or a fire")
    page.goto(f"{url}?page=cascades")
    expect(page.locator(".fl-stats")).to_contain_text(f"{task.saved:.1%}")
    expect(page.locator(".fl-stats")).to_contain_text(f"{task.agreement:.1%}")
    expect(page.locator(".stacked a")).to_have_count(len(task.differences))
    page.locator(".stacked a").first.click()
    expect(step(page, "0").locator(".fl-what .fl-chip")).to_have_text("large · failed audit")
    expect(step(page, "0").locator(".fl-notice")).to_contain_text("Cascade: large answered, and audited small")
    expect(step(page, "0").locator("h5")).to_contain_text(["Model call small", "Model call large"])
    expect(step(page, "0")).not_to_contain_text("Tool call")
    page.goto(f"{url}?page=review&flock=alarms")
    expect(page.locator(".card").first).to_contain_text("failed audit")
    page.keyboard.press("1")
    expect(page.locator(".fl-head").first).to_contain_text(f"{len(task.differences) - 1} step")
    assert json.loads(download(page, "Export").path().read_text())["alarm.urgent"] is True


def test_a_steps_failed_audit_of_plain_text_and_its_route_are_reviewed_apart(page, url, flock):
    small = model("small", 0.001, lambda request: "Fine.")
    large = model("large", 0.1, lambda request: "Run!" if "fire" in request.messages[-1]["content"] else "Fine.")
    router = LLMRouter(model=flock.model, candidates=["chat"], confidence_threshold=0.5)
    cascade = Cascade([small, large], agreement=0.8, same=str.__eq__)
    agents = [TextAgent("warn", input="topic", output="advice", model=cascade, router=router), flock.agents["chat"]]
    own = Flock("advice", model=flock.model, agents=agents, journal=flock.journal)
    task, sent = run_until_an_audit_fails(own, "warn", "topic", "calm 90%", "fire 90%")
    doubts = sent + len(task.differences)
    page.goto(f"{url}?page=review&flock=advice")
    expect(page.locator(".fl-head").first).to_contain_text(f"{doubts} steps")
    expect(page.locator(".card").first.locator(".fl-columns dl")).to_have_text(["adviceRun!", "adviceFine."])
    page.keyboard.press("2")
    expect(page.locator(".fl-head").first).to_contain_text(f"{doubts - 1} steps")
    assert json.loads(download(page, "Export warn's advice").path().read_text())["warn.advice"] == "Fine."


def test_a_click_labels_one_output_and_a_nested_step_has_its_own_agents_form(page, url, flock):
    run_id = flock.run("rate", {"topic": "tea"}).run.id
    page.goto(f"{url}?run={run_id}&step=0")
    page.get_by_role("button", name="Yes").click()
    expect(page.locator("[aria-pressed=true]")).to_have_text(["Yes"])
    page.goto(f"{url}?page=review")
    exports = page.get_by_role("button", name="Export rate's")
    expect(exports).to_have_text(["Export rate's liked (1)"])
    expect(page.locator("[data-key=export]")).to_contain_text("--start rate --inputs rate-liked.jsonl")
    page.go_back()
    page.get_by_text("Correct or confirm").click()
    page.get_by_role("button", name="These are right").click()
    expect(step(page, "0")).to_contain_text("were reviewed")
    page.go_forward()
    expect(exports).to_have_count(2)

    page.goto(f"{url}?run={flock.run('nested', {'topic': 'tea'}).run.id}&step=0")
    expect(page.locator(".fl-agent .fl-role")).to_have_text(["flock", "model"])
    expect(open_step(page, "0/0/0").locator(".choice")).to_have_text(["calm", "cross"])


def test_a_second_key_does_not_change_the_card_that_is_leaving(page, url, flock):
    run_id = flock.run("sort", {"topic": "1%"}).run.id
    page.goto(f"{url}?page=review")
    expect(page.locator(".card").first).to_be_focused()
    page.route("**/review?*", lambda route: None)  # Never answered, as if the journal were slow.
    with page.expect_request("**/review?*"):
        page.keyboard.press("1")
    page.keyboard.press("2")
    page.wait_for_timeout(500)
    assert [one.correction for one in Journal(flock.journal).decisions("sort") if one.run_id == run_id] == ["chat"]
