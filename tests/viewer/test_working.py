"""What a person is doing survives updates, and failures, forks and comparisons say what happened."""

import base64
import re
import time

import pytest
from playwright.sync_api import expect
from support.pages import open_step, step

from flock import AgentError, Flock, FlockAgent, FlockError, Limits
from flock.agents import TextAgent
from flock.journal import Journal
from flock.journal.reports.listings import Browser
from flock.testing import ScriptedModel, tool_call

PNG = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
)


def failed(flock, *arguments, **options):
    with pytest.raises(FlockError) as failure:
        flock.run(*arguments, **options)
    return failure.value.run.id


def test_answering_one_question_leaves_the_others_as_they_were_typed(page, url, flock):
    run_id = flock.run("ask_all", {"items": ["a", "b", "c"]}).run.id
    page.goto(f"{url}?run={run_id}")
    notes = page.get_by_label("note")
    for index, text in enumerate(["one", "two", "three"]):
        notes.nth(index).fill(text)
    page.get_by_role("button", name="Answer").first.click()
    notes.last.focus()
    expect(notes).to_have_count(2)
    expect(page.locator(".fl-head .fl-chip")).to_have_text("paused")
    expect(notes.last).to_be_focused()
    assert [note.input_value() for note in notes.all()] == ["two", "three"]
    page.evaluate("for (const form of document.querySelectorAll('[data-action=answer]')) form.requestSubmit()")
    expect(page.locator(".fl-head .fl-chip")).to_have_text("finished")
    assert [one["note"] for one in Journal(flock.journal).read(run_id).state["results"]] == ["one", "two", "three"]


def test_an_unfinished_steps_form_scroll_and_error_outlast_its_end(page, url, flock, tmp_path):
    run_id = failed(flock, "brittle", {"topic": "line\n" * 200, "path": str(tmp_path / "late")})
    page.goto(f"{url}?run={run_id}&step=0&step=1")
    inside, long = step(page, "1").locator(".fl-inside"), step(page, "0").locator(".fl-from-user .fl-value")
    page.get_by_role("button", name="Resume").click()
    expect(page.locator("[data-action=resume] output")).to_contain_text("FileNotFoundError")
    inside.get_by_text("Fork from here").click()
    inside.get_by_label("path").fill("half typed")
    long.evaluate("value => value.scrollTop = 300")
    with pytest.raises(AgentError):
        flock.resume(run_id)
    Browser(flock.journal).review(run_id, "0", {"text": "seen"})
    expect(step(page, "0")).to_contain_text("were reviewed")
    expect(page.locator("[data-action=resume] output")).to_contain_text("FileNotFoundError")
    (tmp_path / "late").write_text("arrived")
    flock.resume(run_id)
    expect(inside).to_contain_text("arrived")
    expect(inside.get_by_label("path")).to_be_focused()
    assert (inside.get_by_label("path").input_value(), long.evaluate("value => value.scrollTop")) == ("half typed", 300)


def test_the_list_keeps_its_focus_ticks_and_place_and_a_step_has_an_address(page, url, flock):
    list(flock.run_batch("write", [{"topic": f"placed {n}"} for n in range(52)], batch_id="placed"))
    page.goto(f"{url}?q=placed")
    box = page.get_by_label(page.get_by_role("checkbox").nth(3).get_attribute("aria-label"))
    box.check()
    flock.run("chat", {"topic": "placed late"})
    expect(page.locator(".runs tbody tr").first).to_contain_text("placed late")
    expect(box).to_be_focused()
    page.get_by_text("Older").click()
    expect(page.get_by_role("checkbox")).to_have_count(3)
    page.get_by_role("checkbox").first.check()
    expect(page.get_by_role("button", name="Compare")).to_be_enabled()
    page.go_back()
    expect(box).to_be_checked()
    (row := page.locator(".runs code").nth(45)).scroll_into_view_if_needed()
    place = page.evaluate("scrollY")
    row.click()
    open_step(page, "2"), open_step(page, "2/0/1/0")
    page.go_back()
    expect(row).to_be_in_viewport()
    assert page.evaluate("scrollY") == place > 0
    for move in (page.go_forward, page.reload):
        move()
        expect(step(page, "2/0/1/0").locator(".fl-from-reply")).to_be_visible()


def test_a_batch_groups_its_failures_by_cause(page, url, flock):
    rows = [{"by": 0 if n in (2, 5) else f"word {n}" if n in (3, 6, 7) else n} for n in range(1, 9)]
    list(flock.run_batch("divide", [*rows, {}], batch_id="causes"))
    page.goto(f"{url}?batch=causes")
    expect(page.locator(".tabs a")).to_contain_text(["All 9", "Failed 6", "Finished 3"])
    expect(page.locator(".cause .fl-muted")).to_have_text(["Rows 3, 6, 7", "Rows 2, 5", "Row 9"])
    expect(page.locator(".cause").last).to_contain_text("1 refused")
    expect(page.get_by_text("9 of 9")).to_be_visible()


def test_the_wait_before_a_resume_is_not_run_time(flock, monkeypatch):
    run_id, now = failed(flock, "sums", {"topic": "no number"}), time.time
    monkeypatch.setattr(time, "time", lambda: now() + 3600)
    with pytest.raises(FlockError):
        flock.resume(run_id)
    (unfinished,) = Browser(flock.journal).outline(run_id).run.steps
    assert len(unfinished.effects) == 6 and 0 < unfinished.seconds < 1800


def test_a_failure_shows_the_line_the_item_and_the_prompt(page, url, flock):
    page.goto(f"{url}?run={failed(flock, 'divide_all', {'items': [4, 0]})}")
    where = page.locator("[data-key=failure]")
    expect(where.locator(".fl-frame")).to_have_text([re.compile(r"desk\.py, line \d+, in divide\s*return 1 / by")])
    expect(where.locator("dl")).to_have_text("by0")
    expect(open_step(page, "0").locator(".fl-step.fl-failed")).to_contain_text("0/0/1/0")
    page.goto(f"{url}?run={failed(flock, 'chat', {'topic': 'there is no line'})}")
    expect(where.locator(".fl-from-user")).to_contain_text("there is no line")


def test_resume_raises_the_limit_that_was_reached(page, url, flock):
    page.goto(f"{url}?run={failed(flock, 'count', {'n': 5}, limits=Limits(max_steps=2))}")
    for typed, said in (("-1", "not negative"), ("3", "reached max_steps=3"), ("9", "finished")):
        page.get_by_label("max_steps").fill(typed)
        page.get_by_role("button", name="Resume").click()
        expect(page.locator("main" if typed != "3" else "[data-action=resume] output")).to_contain_text(said)


def test_a_fork_keeps_marks_and_nested_values_refuses_wrong_types_and_shows_its_changes(page, url, flock):
    town = "\u202bחיפה\u202c"
    page.goto(f"{url}?run={flock.run('pack', {'address': {'town': town, 'floor': 2}}).run.id}&step=0")
    page.get_by_text("Fork from here").click()
    page.get_by_label("address.town").focus()
    page.keyboard.press("Control+End")
    page.keyboard.type("!")
    page.get_by_label("remark").fill("plain text")
    page.get_by_label("address.floor").fill("12")
    page.get_by_role("button", name="Fork").click()
    expect(page.locator("[data-action=fork] output")).to_contain_text("address.floor: Input should be less than")
    page.get_by_label("address.floor").fill("2")
    page.get_by_role("button", name="Fork").click()
    expect(page.locator("[data-key=changed] dt")).to_have_text(["address", "remark"])
    expect(page.locator(".fl-head .fl-chip")).to_have_text("finished")
    journal = Journal(flock.journal)
    assert journal.read(journal.runs()[0].id).state["label"] == f"{town}!/2/small/plain text/None"
    flock.fork(flock.run("write", {"topic": "the old"}).run.id, 1, {"text": "the new"})
    page.goto(url)
    expect(page.locator(".runs .about").first).to_have_text("fork with the new")


def test_the_comparison_sees_a_system_prompt_and_not_a_paused_steps_other_values(page, url, flock):
    done, paused = (flock.run("draft", {"topic": "same"}).run.id for _ in range(2))
    flock.resume(done, {"ok": True, "stars": 1})
    page.goto(f"{url}?run={done}&run={paused}")
    expect(page.locator(".differs > p")).to_have_text(["Not finished on the right"])
    agents = (FlockAgent("a", description=words, input="topic", output="text") for words in ("Be kind.", "Be brief."))
    ids = [Flock(model=flock.model, journal=flock.journal).run(agent, {"topic": "t"}).run.id for agent in agents]
    page.goto(f"{url}?run={ids[0]}&run={ids[1]}")
    expect(page.locator(".differs > p")).to_have_text(["Differs in system prompt"])
    ids = [flock.run("chat", {"topic": "t"}, session="twice").run.id for _ in range(2)]
    page.goto(f"{url}?run={ids[0]}&run={ids[1]}")
    expect(page.locator(".differs > p")).to_have_text(["Differs in prompt"])


def test_a_run_is_started_from_a_form_with_a_file(page, url):
    page.goto(f"{url}?page=try")
    page.get_by_label("Start at").select_option("pack")
    expect(page.locator("label:has(b) > span")).to_have_text(["town *"])
    expect(page.locator("fieldset label small")).to_have_text("integer · at least 0 · at most 9 · default: 0")
    page.get_by_label("address.town").fill("Ghent")
    page.get_by_label("size").select_option(label="large")
    page.get_by_label("photo").set_input_files({"name": "a.png", "mimeType": "image/png", "buffer": b"words"})
    page.get_by_role("button", name="Run").click()
    expect(page.get_by_role("alert")).to_contain_text("a.png is not a PNG")
    page.get_by_label("photo").set_input_files({"name": "b.png", "mimeType": "image/png", "buffer": PNG})
    page.get_by_role("button", name="Run").click()
    expect(step(page, "0")).to_contain_text("Ghent/0/large/None/b.png image/png")
    expect(page.locator(".fl-columns dd").nth(2)).to_have_text(f"b.png (image/png, {len(PNG)} bytes)")


def test_a_right_to_left_sentence_keeps_its_order_around_a_latin_word(page, url, flock):
    page.goto(f"{url}?run={flock.run('chat', {'topic': 'Flock עובד עם Python היטב'}).run.id}")
    lefts = """value => [0, 6, 14, 21].map(at => {
        const range = new Range(), text = document.createTreeWalker(value, NodeFilter.SHOW_TEXT).nextNode();
        range.setStart(text, at), range.setEnd(text, at + 1);
        return range.getBoundingClientRect().left;
    })"""
    found = page.locator(".fl-columns .fl-value").first.evaluate(lefts)
    assert found == sorted(found, reverse=True)


def test_pages_fit_a_phone(page, url, flock):
    one, other = (flock.run("write", {"topic": f"narrow {word}"}).run.id for word in ("one", "two"))
    page.set_viewport_size({"width": 390, "height": 800})
    for query, part, narrowest in [
        ("", ".runs .about", 300),
        (f"run={one}&step=2/0/1/0", '[data-step="2/0/1/0"] .fl-what', 200),
        (f"run={one}", ".fl-agent rect", 60),
        (f"run={one}&run={other}&left=0", ".fl-from-user .fl-value", 250),
        ("page=try", "textarea", 300),
        ("page=overview", ".chart svg", 300),
    ]:
        page.goto(f"{url}?{query}")
        assert page.locator(part).first.bounding_box()["width"] > narrowest
        assert page.evaluate("document.documentElement.scrollWidth") == 390


def test_a_form_takes_values_as_people_type_them_and_sketches_nested_ones(page, url):
    page.goto(f"{url}?page=try&start=price")
    expect(page.locator("label small").last).to_contain_text('[{"town": string, "floor"?: integer}, …]')
    for name, typed in {"amount": "2.10", "code": "A7", "rate": "0,5"}.items():
        page.get_by_label(name, exact=True).fill(typed)
    page.get_by_role("button", name="Run").click()
    expect(page.get_by_role("alert")).to_contain_text("rate takes a number")
    page.get_by_label("rate", exact=True).fill(".5")
    page.get_by_role("button", name="Run").click()
    expect(step(page, "0")).to_contain_text("[Decimal('2.10'), 'A7', 0.5]")


def test_the_graph_marks_who_asks_inside_a_fan_out(page, url, flock):
    page.goto(f"{url}?run={flock.run('ask_all', {'items': ['a']}).run.id}")
    expect(page.locator(".fl-node.fl-paused .fl-name")).to_have_text(["ask_all", "ask"])


def test_a_step_says_that_its_prompt_was_cut(page, url, flock):
    class Small(ScriptedModel):
        def context_tokens(self):
            return 2000

    def ledger() -> str:
        """All of it."""
        return "a line\n" * 5000

    model = Small([tool_call("ledger"), "Read."])
    run = Flock(model=model, journal=flock.journal).run(TextAgent("clerk", tools=[ledger]), {"message": "Read."}).run
    page.goto(f"{url}?run={run.id}")
    expect(step(page, "0").locator(".fl-chip")).to_have_text("prompt cut")
    expect(open_step(page, "0").locator(".fl-notice")).to_contain_text("1 message(s) were shortened")
