"""How long the viewer's pages take in Chromium, with 100,000 runs in the journal and 10,000 steps in one.

python benchmarks/viewer.py [RUNS] [JOURNAL]

A JOURNAL that exists is used as it is.
"""

import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from playwright.sync_api import sync_playwright

from flock import Flock, FlockAgent, Limits
from flock.agents import MapAgent
from flock.models import Cascade
from flock.routers import DefaultRouter, LLMRouter
from flock.testing import ScriptedModel

OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
size = int(sys.argv[1]) if sys.argv[1:] else 100_000
steps = size // 10


def script(request):
    """Of the batch's rows, one in 50 fails."""
    asked = request.messages[-1]["content"]
    if "next_agent" in request.schema.json["properties"]:
        return {"next_agent": "writer", "confidence": 0.5 + len(asked) % 50 / 100, "reasoning": "It fits."}
    if asked.endswith(("00.", "50.")):
        raise ValueError(f"No reply to {asked!r}.")
    return {"text": "A reply of ordinary length. " * 8}


def fill(journal):
    flock = Flock("bench", model=ScriptedModel(script), journal=journal, limits=Limits(max_steps=None))
    writer = FlockAgent("writer", description="Write about the topic.", input="topic", output="text")
    triage = FlockAgent("triage", input="topic", router=LLMRouter(candidates=[writer]))
    for _ in flock.run_batch(triage, ({"topic": f"topic {n}."} for n in range(size - steps)), batch_id="all"):
        flock.model.requests.clear()
    stages = [ScriptedModel(lambda _: {"urgent": False}, name=name) for name in ("small", "large")]
    alarm = FlockAgent("alarm", input="topic", output="urgent: bool", model=Cascade(stages))
    for _ in flock.run_batch(alarm, ({"topic": f"topic {n}."} for n in range(steps))):
        pass

    def again(context, _):
        return "looper" if len(context.history) < steps - 1 else None

    looper = FlockAgent("looper", input="topic", output="text", router=DefaultRouter(hand_off=again))
    flock.run(looper, {"topic": "bees"}, run_id="long")
    flock.run(MapAgent("each", agent=writer), {"items": list(range(steps))}, run_id="wide")


def timed(name, act, shown):
    """From the navigation or the click until the content is on the page: the first time, and the median of five."""
    times = []
    for round in range(6):
        started = time.perf_counter()
        act(round)
        page.wait_for_function("selector => document.querySelector(selector)", arg=shown.format(round))
        times.append(1000 * (time.perf_counter() - started))
    print(f"{name:<34}{times[0]:>8.0f} ms at first{statistics.median(times[1:]):>8.0f} ms later")


with tempfile.TemporaryDirectory() as folder:
    if not Path(journal := sys.argv[2] if sys.argv[2:] else f"{folder}/journal.db").exists():
        fill(journal)
    view = [sys.executable, "-m", "flock", "view", "--journal", journal, "--port", "0", "--no-browser"]
    with subprocess.Popen(view, stdout=subprocess.PIPE, text=True) as viewer, sync_playwright() as playwright:
        try:
            browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=OFFLINE)
            page, url = browser.new_page(bypass_csp=True), viewer.stdout.readline().strip()
            for name, query, shown in [
                ("The newest runs", "", ".runs"),
                ("The oldest runs", "before=51", ".runs"),
                ("A search that reads everything", "q=topic 7.", ".runs"),
                (f"A batch of {size - steps:,}", "batch=all", ".cause"),
                ("The review queue", "page=review", ".card"),
                ("The overview", "page=overview", ".agents"),
                (f"A cascade of {steps:,} requests", "page=cascades", ".figure"),
                (f"A fan-out of {steps:,}", "run=wide", ".fl-step"),
                (f"A run of {steps:,} steps", "run=long", ".fl-step"),
            ]:
                timed(name, lambda _, query=query: page.goto(f"{url}?{query}"), shown)
            click = "n => document.querySelector(`[data-step='${n}'] > summary`).click()"
            timed("Opening one of its steps", lambda n: page.evaluate(click, n), "[data-step='{}'] .fl-detail")
            timed("Both side by side", lambda _: page.goto(f"{url}?run=long&run=wide"), ".fl-step")
        finally:
            viewer.terminate()
