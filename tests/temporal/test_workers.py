"""Worker processes, as `flockctl worker` starts them, and what goes wrong with them."""

import asyncio
import json
import os
import re
import runpy
import signal
import socket
import subprocess
import sys
from contextlib import asynccontextmanager
from dataclasses import replace
from pathlib import Path

import pytest
from httpx import ASGITransport, AsyncClient
from support.temporal import TemporalServer, eventually
from temporalio.client import WorkflowHistory
from temporalio.worker import Replayer

from flock.serve import FlockApp
from flock.temporal import FlockWorkflow, Temporal

APP = str(Path(__file__).with_name("app.py"))


class Workers:
    def __init__(self, folder):
        self.folder, self.processes = folder, []

    def command(self, name, temporal, *arguments):
        options = ["--temporal", temporal.address, "--queue", temporal.queue, "--store", temporal.store]
        return [sys.executable, "-m", "flock", name, APP, *arguments, *options]

    def start(self, temporal, *arguments):
        command = self.command("worker", temporal, *arguments)
        self.processes.append(worker := subprocess.Popen(command, cwd=self.folder, stderr=subprocess.PIPE, text=True))
        assert "Taking steps of 'flock'" in worker.stderr.readline()
        return worker

    def flockctl(self, name, temporal, *arguments):
        command = self.command(name, temporal, *arguments)
        return subprocess.run(command, cwd=self.folder, stdin=subprocess.DEVNULL, capture_output=True, text=True)

    def noted(self, what):
        notes = self.folder / "notes.txt"
        return [line for line in notes.read_text().splitlines() if line.startswith(what)] if notes.exists() else []

    async def holding(self):
        await asyncio.to_thread(eventually, lambda: self.noted("held"))

    def release(self):
        (self.folder / "go").touch()


@pytest.fixture
def workers(tmp_path):
    yield (started := Workers(tmp_path))
    for process in started.processes:
        process.kill()
        process.communicate()


def client(temporal):
    flock = runpy.run_path(APP)["flock"]
    flock.temporal = temporal
    return flock


async def test_fan_outs_spread_over_two_workers_and_wide_ones_are_batched(workers, temporal, history):
    pids = {workers.start(temporal, "--concurrency", "4").pid for _ in range(2)}
    flock = client(temporal)
    assert {item["pid"] for item in (await flock.run_async("everywhere", {"items": [0] * 40})).results} == pids
    result = await flock.run_async("squares", {"items": list(range(3000))})
    assert result.results == [{"square": n * n} for n in range(3000)]
    events = (await history(result.run.id)).events
    assert sum(event.HasField("activity_task_scheduled_event_attributes") for event in events) <= 502


async def test_a_large_value_travels_by_reference(workers, temporal, history):
    workers.start(temporal)
    result = await client(temporal).run_async("grow", {"text": os.urandom(2_500_000).hex()})
    assert (result.size, len(result.run.state["text"])) == (5_000_001, 5_000_001)
    assert sum(event.ByteSize() for event in (await history(result.run.id)).events) < 50_000


async def test_5000_steps_continue_as_new(workers, temporal, history):
    workers.start(temporal)
    result = await client(temporal).run_async("count", {"n": 0})
    assert [step.outputs["n"] for step in result.run.steps] == list(range(1, 5001))
    events = (await history(result.run.id)).events
    assert events[0].workflow_execution_started_event_attributes.continued_execution_run_id
    assert len(events) < 4200


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM], ids=["killed", "stopped"])
async def test_a_step_moves_to_another_worker_with_its_calls(how, workers, temporal):
    first, temporal = workers.start(temporal), replace(temporal, lost_after=5)
    running = asyncio.create_task(client(temporal).run_async("think", run_id=temporal.queue))
    await workers.holding()
    handle = (await temporal.connect()).get_workflow_handle(temporal.queue)
    while not (await handle.describe()).raw_description.pending_activities[0].heartbeat_details.payloads:
        await asyncio.sleep(0.1)
    second = workers.start(temporal)
    first.send_signal(how)
    assert await asyncio.to_thread(first.wait) == (0 if how == signal.SIGTERM else -how)
    workers.release()
    assert ((result := await running).said, result.run.usage.calls) == ("ok", 1)
    assert (workers.noted("model"), workers.noted("held")[-1]) == ([f"model {first.pid}"], f"held {second.pid}")


async def test_a_tool_that_a_killed_worker_had_begun_does_not_run_twice(workers, temporal):
    first, flock = workers.start(temporal), client(replace(temporal, lost_after=5))
    running = asyncio.create_task(flock.run_async("clerk"))
    await workers.holding()
    first.kill()
    workers.start(temporal)
    run = (await running).run
    assert "may have done its work" in run.pending[0].question
    assert (await flock.resume_async(run.id, {"run_again": False, "result": "checked"})).said == "checked"
    assert (len(workers.noted("pay")), len(workers.noted("model"))) == (1, 2)


@pytest.mark.filterwarnings("ignore:Waiting for")
@pytest.mark.needs("temporal")
async def test_runs_outlive_a_restart_of_the_server(workers, tmp_path):
    with TemporalServer(tmp_path, keeps=True) as server:
        workers.start(temporal := Temporal(server.address, queue="q", store=tmp_path))
        flock = client(temporal)
        paused = (await flock.run_async("review")).run
        running = asyncio.create_task(flock.run_async("think"))
        await workers.holding()
        server.stop()
        await asyncio.to_thread(server.start)
        workers.release()
        assert (await running).said == "ok"
        assert (await flock.resume_async(paused.id, 5)).stars == 5


def test_the_command_line_runs_pauses_and_resumes(workers, temporal):
    workers.start(temporal, "--namespace", "other")
    paused = workers.flockctl("run", temporal, "--start", "review", "--namespace", "other")
    assert (paused.returncode, f"--temporal {temporal.address}" in paused.stderr) == (3, True), paused.stderr
    run_id, fresh = json.loads(paused.stdout)["run_id"], ["--journal", "another.db", "--namespace", "other"]
    done = workers.flockctl("resume", temporal, run_id, "--set", "stars=4", *fresh)
    assert (done.returncode, json.loads(done.stdout)["stars"]) == (0, 4), done.stderr


async def test_a_served_run_goes_on_while_its_server_is_down(workers, temporal, journal):
    @asynccontextmanager
    async def served():
        flock = client(temporal)
        flock.journal = journal
        app = FlockApp(flock, start_agent="think")
        async with app.lifespan(app), AsyncClient(transport=ASGITransport(app), base_url="http://localhost") as http:
            yield http

    workers.start(temporal)
    async with served() as http:
        kept, cancelled = [(await http.post("/runs", json={}, params={"wait": False})).json()["id"] for _ in range(2)]
        await asyncio.to_thread(eventually, lambda: len(workers.noted("held")) == 2)
        assert (await http.post(f"/runs/{cancelled}/cancel")).json()["status"] == "cancelled"
        await asyncio.to_thread(eventually, lambda: temporal.status(cancelled)["status"] == "failed")
    workers.release()
    await asyncio.to_thread(eventually, lambda: temporal.status(kept)["status"] == "finished")
    async with served() as http:
        assert (await http.get(f"/runs/{kept}", params={"wait": True})).json()["outputs"] == {"said": "ok"}
        events = (await http.get(f"/runs/{kept}/events")).text
    assert re.findall("event: (.*)", events) == ["run_started", "model_replied", "step_finished", "run_finished"]
    assert len(workers.noted("model")) == 2


@pytest.mark.parametrize("command", [["worker"], ["run", "--start", "think"]], ids=["worker", "run"])
def test_a_server_that_cannot_be_reached_gets_a_message(command, workers, tmp_path, monkeypatch):
    monkeypatch.setenv("TEMPORAL_API_KEY", "key-0123456789")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        temporal = Temporal(f"127.0.0.1:{closed.getsockname()[1]}", queue="q", store=tmp_path)
        done = workers.flockctl(command[0], temporal, *command[1:])
    assert (done.returncode, "Traceback" in done.stderr, "key-0123" in done.stderr) == (1, False, False)
    assert f"Temporal at {temporal.address} cannot be used" in done.stderr


@pytest.mark.parametrize("stored", sorted(Path(__file__).parent.glob("histories/*.json")), ids=lambda path: path.stem)
async def test_a_stored_history_still_replays(stored):
    """Runs that are under way when Flock is upgraded depend on this. Never edit these files."""
    replayed = await Replayer(workflows=[FlockWorkflow], build_id="test").replay_workflow(
        WorkflowHistory.from_json(stored.stem, stored.read_text()), raise_on_replay_failure=False
    )
    assert replayed.replay_failure is None
