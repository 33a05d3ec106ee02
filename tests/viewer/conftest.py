"""A flock's file, its journal, `flockctl view` in a child process, and Chromium."""

import os
import runpy
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright
from support.needs import launch_chromium, need

DESK = Path(__file__).with_name("desk.py")

expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def flock(tmp_path_factory):
    flock = runpy.run_path(str(DESK))["flock"]
    flock.journal = tmp_path_factory.mktemp("viewer") / "journal.db"
    return flock


@pytest.fixture(scope="module")
def view(flock):
    with ExitStack() as stack:

        def start(*arguments, **environment):
            command = [sys.executable, "-m", "flock", "view", *arguments, "--journal", flock.journal, "--port", "0"]
            child = subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=os.environ | environment)
            stack.enter_context(child)
            stack.callback(child.kill)
            return child.stdout.readline().strip()

        yield start


@pytest.fixture(scope="module")
def url(view):
    return view(DESK, "--no-browser", FLOCK_TOKEN="")


@pytest.fixture(scope="module")
def browser():
    need("chromium")
    with sync_playwright() as playwright:
        yield launch_chromium(playwright)


@pytest.fixture
def page(browser):
    """Fails the test on a script's error, or on anything that the page's policy had to block."""
    page, faults = browser.new_page(), []
    page.on("pageerror", lambda error: faults.append(str(error)))
    page.on("console", lambda said: "Content Security Policy" in said.text and faults.append(said.text))
    yield page
    page.close()
    assert faults == []


@pytest.fixture(scope="module")
def desk():
    return DESK
