"""Runs `flockctl` in an empty folder: in this process, in a child, or on a terminal."""

import json
import os
import pty
import select
import subprocess
import sys
import termios
import textwrap
import time
from pathlib import Path

import pyte
import pytest
from click.testing import CliRunner
from support.servers import KEY, OpenAIServer

from flock.cli import main

COMMAND = [sys.executable, "-m", "flock"]
IMPORTS = "from flock import *\nfrom flock.agents import *\nfrom flock.routers import *\n"


class Terminal:
    def __init__(self, arguments):
        self._screen, child = pty.openpty()
        termios.tcsetwinsize(child, (20, 120))  # A new one has no rows, and tqdm draws no bar in those.
        environment = os.environ | {"TERM": "xterm", "COLUMNS": "120", "LINES": "20"}
        self.process = subprocess.Popen(
            [*COMMAND, *arguments], stdin=child, stdout=child, stderr=child, env=environment
        )
        os.close(child)
        self.shown = b""
        self._emulator = pyte.HistoryScreen(120, 20, history=10_000)
        self._feed = pyte.ByteStream(self._emulator).feed

    @property
    def lines(self):
        """What a person would see, scrolling back too."""
        earlier = ["".join(row[column].data for column in range(120)) for row in self._emulator.history.top]
        return [line.rstrip() for line in (*earlier, *self._emulator.display) if line.strip()]

    def wait_for(self, *texts):
        deadline = time.monotonic() + 15
        while not all(text in "\n".join(self.lines) for text in texts):
            assert self._read() and time.monotonic() < deadline, "\n".join(self.lines)
        return self.lines

    def _read(self):
        assert select.select([self._screen], [], [], 60)[0], self.shown
        try:
            more = os.read(self._screen, 65536)
        except OSError:  # Linux's way of saying that the child has gone.
            more = b""
        self.shown += more
        self._feed(more)
        return more

    def answer(self, prompt, keys):
        seen = len(self.shown)
        while prompt.encode() not in self.shown[seen:]:
            assert self._read(), self.shown
        os.write(self._screen, keys.encode())

    def finish(self):
        while self._read():
            pass
        os.close(self._screen)
        return self.process.wait(), self.shown.decode()


class Flockctl:
    def __init__(self):
        self.children = []

    def __call__(self, *arguments, stdin=None):
        result = CliRunner().invoke(main, arguments, stdin, catch_exceptions=False)
        result.rows = [json.loads(line) for line in result.stdout.splitlines() if line.startswith("{")]
        return result

    def write(self, source, name="app.py"):
        Path(name).write_text(IMPORTS + textwrap.dedent(source))

    def spawn(self, *arguments):
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        self.children.append(subprocess.Popen([*COMMAND, *arguments], text=True, **pipes))
        return self.children[-1]

    def terminal(self, *arguments):
        terminal = Terminal(arguments)
        self.children.append(terminal.process)
        return terminal


@pytest.fixture
def flockctl(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path[:])
    monkeypatch.delenv("FLOCK_JOURNAL", raising=False)
    yield (runner := Flockctl())
    for child in runner.children:
        child.kill()
        child.wait()


@pytest.fixture
def server(monkeypatch, request):
    """The default model. Set `server.reply` to a function of the last message's text."""
    with OpenAIServer(lambda body: server.reply(body["messages"][-1]["content"])) as server:
        server.reply = lambda text: {"reply": "ok"}
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        monkeypatch.setenv("OPENAI_API_KEY", KEY)
        monkeypatch.setenv("FLOCK_MODEL", f"openai/{request.node.originalname}")
        yield server
