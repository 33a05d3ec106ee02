"""A flock to serve, and real servers for it on loopback: in a thread, or as `flockctl serve`.

Run as a file by `flockctl`, it notes each step in the file `log`, and holds a run while the file `hold` exists.
"""

import asyncio
import json
import os
import socket
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from datetime import date
from pathlib import Path

import httpx
import uvicorn
from pydantic import BaseModel, Field, field_validator

from flock import Flock, FlockAgent
from flock.routers import DefaultRouter

SECRET = "sk-served-0123456789"


class Address(BaseModel):
    city: str
    since: date | None = None


class Order(BaseModel):
    item: str = Field(description="What to buy.")
    count: int = Field(1, ge=1, le=99)
    ship_to: Address | None = None


class Verdict(BaseModel):
    approved: bool
    note: str = ""

    @field_validator("note")
    @classmethod
    def polite(cls, note):
        if note == "rude":
            raise ValueError("be polite")
        return note


class Shop:
    """`price` runs at once, `ship` waits while held. The item "car" needs a verdict, and "bomb" fails."""

    def __init__(self, folder, name="shop"):
        self.hold, self.log, shop = Path(folder, "hold"), Path(folder, "log"), self

        class Price(FlockAgent):
            """Prices an order, and ships it."""

            input, output = Order, "total: int"

            async def evaluate(self, inputs):
                shop.note(f"price {inputs['item']}")
                if inputs["item"] == "bomb":
                    raise RuntimeError(f"The bank refused {SECRET}")
                return {"total": 10 * inputs["count"]}

        class Ship(FlockAgent):
            input, output = "item: str, total: int", "receipt: str"

            async def evaluate(self, inputs):
                if inputs["item"] == "car":
                    await self.context.ask("Really?", Verdict)
                while shop.hold.exists():
                    await asyncio.sleep(0.05)
                shop.note(f"ship {inputs['item']}")
                return {"receipt": f"{inputs['item']} {inputs['total']}{self.context.deps or ''}"}

        self.flock = Flock(
            name, agents=[Price(router=DefaultRouter(hand_off="ship")), Ship()], journal=Path(folder, "runs.db")
        )

    def note(self, line):
        with self.log.open("a", encoding="utf-8") as log:
            print(ascii(line)[1:-1], file=log)

    def noted(self):
        return self.log.read_text(encoding="utf-8").splitlines() if self.log.exists() else []


def shop():
    return Shop(".").flock


@contextmanager
def running(app, **client):
    """A client of the app, which runs in a thread."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        server = uvicorn.Server(uvicorn.Config(app, log_config=None, timeout_graceful_shutdown=1))
        (thread := threading.Thread(target=server.run, args=([listener],), daemon=True)).start()
        try:
            until(lambda: server.started)
            with httpx.Client(base_url=f"http://127.0.0.1:{listener.getsockname()[1]}", timeout=60, **client) as http:
                yield http
        finally:
            server.should_exit = True
            thread.join(30)


COMMAND = [sys.executable, "-m", "flock", "serve", f"{__file__}:shop"]


@contextmanager
def flockctl_serve(folder, *options, **env):
    """The process, and a client of it."""
    command = [*COMMAND, "--port", "0", *options]
    with subprocess.Popen(command, cwd=folder, env=os.environ | env, stderr=subprocess.PIPE, text=True) as process:
        try:
            line = process.stderr.readline()
            assert line.startswith("Serving shop at "), line + process.stderr.read()
            with httpx.Client(base_url=line.split()[-1], timeout=60) as http:
                yield process, http
        finally:
            process.kill()


def until(condition):
    deadline = time.monotonic() + 60
    while not (value := condition()):
        assert time.monotonic() < deadline, "It never came about."
        time.sleep(0.01)
    return value


def events(http, run_id, after=None):
    """Each event as (id, name, data), as it arrives."""
    with http.stream("GET", f"/runs/{run_id}/events", headers={"Last-Event-ID": str(after)} if after else {}) as stream:
        assert stream.status_code == 200
        fields = {}
        for line in stream.iter_lines():
            if line:
                fields |= dict([line.split(": ", 1)])
            elif "event" in fields:
                yield int(fields.get("id", 0)), fields["event"], json.loads(fields["data"])
                fields = {}
