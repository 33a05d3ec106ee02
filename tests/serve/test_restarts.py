import asyncio
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest
from fastapi import FastAPI
from support.served import Shop, events, flockctl_serve, running, until

from flock import Flock, agent
from flock.journal import Journal
from flock.serve import FlockApp


def start(http, item):
    return http.post("/runs?wait=false", json={"item": item}, headers={"Idempotency-Key": item}).json()["id"]


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM, signal.SIGINT], ids=lambda how: how.name)
def test_runs_in_flight_go_on_after_a_restart_and_no_others(shop, tmp_path, how):
    shop.hold.touch()
    with flockctl_serve(tmp_path) as (process, http):
        ids = {item: start(http, item) for item in ("pen", "ink", "bomb", "car")}
        until(lambda: http.get(f"/runs/{ids['car']}").json()["pending"])
        http.post(f"/runs/{ids['ink']}/cancel")
        stream = events(http, ids["pen"])
        seen = [next(stream), next(stream)]
        process.send_signal(how)
        process.wait(30)
        assert "Traceback" not in process.stderr.read()
        stream.close()
    shop.hold.unlink()
    with running(FlockApp(shop.flock)) as http:
        until(lambda: "ship pen" in shop.noted())
        seen += (event for event in events(http, ids["pen"], seen[-1][0]) if event[0])
        assert seen == list(events(http, ids["pen"]))
        assert [name for _, name, _ in seen] == ["run_started", "step_finished", "step_finished", "run_finished"]
        assert {item: start(http, item) for item in ids} == ids
        statuses = [http.get(f"/runs/{run_id}").json()["status"] for run_id in ids.values()]
        assert statuses == ["finished", "cancelled", "failed", "paused"]
    assert shop.noted() == ["price pen", "price ink", "price bomb", "price car", "ship pen"]


def test_an_answer_that_was_taken_outlives_the_server(shop, tmp_path):
    shop.hold.touch()
    with flockctl_serve(tmp_path) as (_, http):
        run_id = http.post("/runs", json={"item": "car"}).json()["id"]
        answer = {"question": "1/0", "answer": {"approved": True}}
        assert http.post(f"/runs/{run_id}/answer?wait=false", json=answer).status_code == 202
    shop.hold.unlink()
    (site := FastAPI()).mount("/", FlockApp(shop.flock, restart_deps=lambda run: f" again {run.input['item']}"))
    with running(site) as http:
        assert http.get(f"/runs/{run_id}?wait=true").json()["outputs"] == {"receipt": "car 10 again car"}


def test_two_servers_share_a_journal_and_one_takes_over_only_when_the_other_stops(shop, tmp_path, monkeypatch):
    monkeypatch.setattr("flock.serve.keeping._SWEEP_SECONDS", 0.02)
    shop.hold.touch()
    with running(FlockApp(shop.flock)) as second:
        with flockctl_serve(tmp_path) as (_, first), ThreadPoolExecutor(8) as pool:
            run_id = start(first, "pen")
            assert len(set(pool.map(lambda http: start(http, "ink"), [first, second] * 4))) == 1
            assert second.get(f"/runs/{run_id}").json()["status"] == "running"
            assert second.post(f"/runs/{start(first, 'cap')}/cancel").json()["status"] == "cancelled"
            until(lambda: all(first.get(f"/runs/{start(first, item)}").json()["path"] for item in ("pen", "ink")))
        shop.hold.unlink()
        assert second.get(f"/runs/{run_id}?wait=true").json()["status"] == "finished"
        until(lambda: "ship ink" in shop.noted())
    assert sorted(note for note in shop.noted() if note != "price cap") == [
        "price ink",
        "price pen",
        "ship ink",
        "ship pen",
    ]


async def test_another_flocks_runs_and_those_started_elsewhere_are_left_alone(shop, tmp_path):
    shop.hold.touch()
    with running(FlockApp(Shop(tmp_path, "other").flock)) as http:
        start(http, "pen")
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(shop.flock.run_async(input={"item": "ink"}), 0.2)
    shop.hold.unlink()
    with running(FlockApp(shop.flock)) as http:
        http.post("/runs", json={"item": "cup"})
    assert [run.status for run in Journal(shop.flock.journal).runs()] == ["finished", "failed", "failed"]


def test_a_run_that_cannot_go_on_fails_with_the_reason(shop):
    shop.hold.touch()
    with running(FlockApp(shop.flock)) as http:
        run_id = start(http, "pen")
        until(lambda: http.get(f"/runs/{run_id}").json()["path"])

    @agent(output="total: int")
    def price(item: str):
        raise SystemExit(3)

    with running(FlockApp(Flock("shop", agents=[price], journal=shop.flock.journal))) as http:
        run = http.get(f"/runs/{run_id}?wait=true").json()
        assert run["status"] == "failed"
        assert "'ship'" in run["error"]
        assert http.post("/runs", json={"item": "pen"}).json()["error"] == "SystemExit: 3"
