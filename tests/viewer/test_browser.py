"""The viewer and the saved pages, in Chromium."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from playwright.sync_api import expect
from support.pages import HOSTILE, open_step, step

from flock import AgentError, OutputError
from flock.journal import Journal


def test_search_filter_page_and_see_new_runs(page, url, flock):
    list(flock.run_batch("chat", [{"topic": f"listed {n}."} for n in range(55)], batch_id="listed"))
    rows = page.locator(".runs tbody tr")
    page.goto(f"{url}?batch=listed")
    expect(rows).to_have_count(50)
    page.get_by_text("Older").click()
    expect(rows).to_have_count(5)
    page.goto(url)
    page.get_by_label("Search").fill("LISTED 17.")
    expect(rows).to_have_count(1)
    flock.run("draft", {"topic": "listed 17. again"})
    expect(rows).to_have_count(2)
    expect(page.get_by_label("Search")).to_be_focused()
    page.get_by_role("link", name="Paused").click()
    expect(rows).to_have_count(1)
    rows.locator("a").click()
    expect(page.get_by_text("Publish?", exact=True)).to_be_visible()


def test_a_run_shows_its_path_fan_out_detail_and_costs(page, url, flock):
    page.goto(f"{url}?run={flock.run('write', {'topic': 'ants bees wasps'}).run.id}")
    expect(page.locator(".fl-agent.fl-taken .fl-name")).to_have_text(["write", "split", "each", "echo"])
    expect(open_step(page, "2").locator(".fl-step")).to_have_count(3)
    expect(open_step(page, "2/0/1/0").locator(".fl-from-reply")).to_contain_text('{"text":"bees"}')
    expect(page.locator(".fl-costs td")).to_have_text(
        ["echo", "", "3", "0", "3", "30", "15", "$0.7500", "write", "", "1", "0", "1", "10", "5", "$0.2500"]
    )


def test_conversations(page, url, flock):
    page.goto(f"{url}?run={flock.run('debate', {'topic': 'tea'}).run.id}")
    expect(open_step(page, "0").locator(".fl-what")).to_contain_text(["About tea", "About About tea"])
    flock.run("chat", {"topic": "my first message"}, session="ann")
    page.goto(f"{url}?run={flock.run('chat', {'topic': 'my second'}, session='ann').run.id}")
    page.get_by_text("Earlier in this conversation").click()
    expect(page.locator(".fl-from-user")).to_contain_text("my first message")
    page.get_by_text("Session ann").click()
    expect(page.locator(".runs tbody tr")).to_have_count(2)


def test_a_failed_step_shows_the_replies_that_failed_it(page, url, flock):
    with pytest.raises(OutputError) as failure:
        flock.run("sums", {"topic": "no number"})
    page.goto(f"{url}?run={failure.value.run.id}")
    expect(page.locator(".fl-notice.fl-problem")).to_contain_text("total")
    expect(page.locator(".fl-node.fl-failed")).to_contain_text("sums")
    expect(open_step(page, "0").locator(".fl-from-reply")).to_have_count(3)


def test_a_live_run_grows_and_what_is_open_stays_open(page, url, flock, tmp_path):
    page.goto(f"{url}?q=watched-live")
    with ThreadPoolExecutor() as pool:
        pool.submit(flock.run, "slow", {"topic": "watched-live", "path": str(tmp_path / "go")})
        try:
            page.locator(".runs a").click()
            expect(step(page, "1")).to_contain_text("running")
            first = open_step(page, "0")
            first.get_by_text("Fork from here").click()
            first.get_by_label("topic").fill("half typed")
            expect(open_step(page, "1")).to_contain_text("values so far")
        finally:
            (tmp_path / "go").touch()
    expect(step(page, "1").locator(".fl-inside")).to_contain_text("opened")
    expect(page.locator(".fl-step")).to_have_count(2)
    expect(page.locator(".fl-head .fl-chip")).to_have_text("finished")
    expect(first.get_by_label("topic")).to_have_value("half typed")


def test_answer_a_pause(page, url, flock):
    run_id = flock.run("draft", {"topic": "bees"}, run_id="a/b ?&é").run.id
    page.goto(f"{url}?q=a/b")
    page.locator(".runs a").click()
    page.get_by_label("ok").select_option(label="No")
    for typed, complaint in (("four", "stars takes a number"), ("4.5", "still paused"), ("4", None)):
        page.get_by_label("stars").fill(typed)
        page.get_by_role("button", name="Answer").click()
        if complaint:
            expect(page.locator("[data-action=answer] output")).to_contain_text(complaint)
    expect(page.locator(".fl-head .fl-chip")).to_have_text("finished")
    assert Journal(flock.journal).read(run_id).steps[-1].outputs == {"ok": False, "stars": 4, "note": ""}


def test_resume_a_failed_run(page, url, flock, tmp_path):
    with pytest.raises(AgentError) as failure:
        flock.run("brittle", {"topic": "t", "path": str(tmp_path / "late")})
    (tmp_path / "late").write_text("arrived")
    page.goto(f"{url}?run={failure.value.run.id}")
    page.get_by_role("button", name="Resume").click()
    expect(step(page, "1")).to_contain_text("arrived")


def test_fork_and_compare(page, url, flock):
    old = flock.run("write", {"topic": "one two", "times": 1}).run.id
    page.goto(f"{url}?run={old}")
    inside = open_step(page, "1")
    inside.get_by_text("Fork from here").click()
    inside.get_by_label("times").fill("2")
    inside.get_by_role("button", name="Fork").click()
    expect(step(page, "0")).to_contain_text("before the fork")
    expect(step(page, "2")).to_contain_text("4 steps")
    page.get_by_text("Compare with it").click()
    expect(page.locator(".pair")).to_have_count(3)
    expect(page.locator(".differs > p")).to_have_text(["Differs in inputs, words", "Differs in inputs, results"])
    step(page, "1").last.locator("summary").click()
    expect(step(page, "1").last.locator("dd").nth(1)).to_have_text("2")


def test_tick_two_runs_to_compare_them(page, url, flock):
    for start in ("chat", "write"):
        flock.run(start, {"topic": "ticked"})
    page.goto(f"{url}?q=ticked")
    for index in (0, 1):
        page.get_by_role("checkbox").nth(index).check()
    page.get_by_role("button", name="Compare").click()
    expect(page.locator(".differs > p")).to_have_text(["Another agent", "Only on the left", "Only on the left"])


def test_a_long_run_is_loaded_in_parts(page, url, flock):
    page.goto(f"{url}?run={flock.run('count', {'n': 600}).run.id}")
    expect(page.locator(".fl-step")).to_have_count(120)
    page.get_by_text("Show more").click()
    expect(page.locator(".fl-step")).to_have_count(240)
    page.get_by_label("Go to step").fill("400")
    page.keyboard.press("Enter")
    expect(open_step(page, "400").locator("dd")).to_have_text(["200", "199"])
    expect(page.locator(".fl-gap .fl-cut")).to_have_text(["180 steps not shown.", "60 steps not shown."])
    page.reload()
    expect(step(page, "400").locator("> .fl-inside")).to_be_in_viewport()


def test_text_stays_text_and_nothing_else_is_fetched(page, url, flock):
    fetched = []
    page.on("request", lambda request: fetched.append(request.url))
    flock.run("draft", {"topic": HOSTILE}, run_id=HOSTILE, session=HOSTILE)
    page.goto(url)
    page.get_by_label("Search").fill(HOSTILE)
    expect(page.locator(".runs tbody tr")).to_have_count(1)
    page.reload()
    expect(page.get_by_label("Search")).to_have_value(HOSTILE)
    page.locator(".runs a").click()
    inside = open_step(page, "0")
    expect(inside.locator("dd")).to_have_text([HOSTILE, HOSTILE])
    expect(inside.get_by_label("topic")).to_have_value(HOSTILE)
    assert page.locator("main :is(img, script)").count() == 0 and page.evaluate("window.ran") is None
    assert [address for address in fetched if not address.startswith(url)] == []


def test_with_a_token_and_without_the_flocks_file(page, view, flock):
    run_id = flock.run("draft", {"topic": "guarded"}).run.id
    url = view(FLOCK_TOKEN="open+sesame/=")
    page.goto(f"{url}?run={run_id}")
    expect(page.locator("main")).to_contain_text("needs its token")
    page.goto(f"{url}?run={run_id}#token=open+sesame/=")
    expect(page.locator(".fl-agent .fl-name")).to_have_text(["draft", "review"])
    expect(open_step(page, "0")).to_contain_text("guarded")
    assert page.locator("form:not([data-action=correct])").count() == 0 and "token" not in page.url


def test_a_saved_page_needs_no_script_and_follows_the_theme(browser, flock, tmp_path):
    run_id = flock.run("draft", {"topic": HOSTILE}).run.id
    show = [sys.executable, "-m", "flock", "show", run_id, "--html", "--journal", flock.journal]
    (saved := tmp_path / "run.html").write_bytes(subprocess.check_output(show))
    page = browser.new_page(java_script_enabled=False, offline=True)
    page.goto(saved.as_uri())
    expect(open_step(page, "0").get_by_text(HOSTILE, exact=True).first).to_be_visible()
    expect(page.locator("body")).to_have_css("background-color", "rgb(245, 246, 249)")
    page.emulate_media(color_scheme="dark")
    expect(page.locator("body")).to_have_css("background-color", "rgb(14, 16, 21)")
    page.close()


@pytest.mark.parametrize("ink", ["rgb(0, 0, 0)", "rgb(255, 255, 255)"])
def test_a_cell_takes_its_hosts_colours_and_styles_nothing_else(page, flock, ink):
    host = f'<body style="color: {ink}"><table class="fl-table"><td id="other"><code>x</code></td></table>'
    styles = "[...document.querySelectorAll('#other, #other *')].map(e => getComputedStyle(e).font)"
    page.set_content(host)
    before = page.evaluate(styles)
    page.set_content(host + flock._repr_html_() + flock.run("chat", {"topic": "t"})._repr_html_())
    assert page.evaluate(styles) == before
    expect(page.locator(".fl-agent .fl-name").first).to_have_css("fill", ink)
    expect(page.locator(".fl-value").first).to_have_css("color", ink)
