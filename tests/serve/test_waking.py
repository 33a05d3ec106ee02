"""A server wakes runs by itself, and takes their signals and messages."""

from datetime import timedelta

from support.acting import HELLO
from support.served import running, until

from flock import Flock, FlockContext, agent
from flock.agents import TextAgent
from flock.serve import FlockApp
from flock.testing import ScriptedModel, tool_call
from flock.tools import WaitFor


def test_one_of_two_replicas_wakes_each_run_with_the_deps_of_a_restart(journal):
    woken = []

    @agent(output="done")
    def work(n: int, context: FlockContext) -> bool:
        context.wait_for("never", timeout=0.2)
        context.recorded("work", {}, lambda: woken.append(context.deps))
        return True

    def app():
        return FlockApp(
            Flock(agents=[work], journal=journal), deps=lambda: "request", restart_deps=lambda run: run.input["n"]
        )

    with running(app()) as first, running(app()) as second:
        runs = [first.post("/runs", json={"n": n}).json() for n in range(6)]
        assert runs[0]["pending"][0]["kind"] == "signal"
        until(lambda: all(second.get(f"/runs/{run['id']}").json()["status"] == "finished" for run in runs))
    assert sorted(woken) == list(range(6))


def test_a_webhook_sends_one_runs_signals_of_one_name_with_no_other_token(journal):
    paths = []

    @agent(output="stars")
    def review(context: FlockContext) -> list:
        paths.append(context.webhook("review"))
        return [context.wait_for("review", "stars: int", timeout=timedelta(days=1))["stars"] for _ in range(2)]

    operator = {"Authorization": "Bearer secret"}
    with running(FlockApp(Flock(agents=[review], journal=journal), token="secret")) as http:
        run, other = (http.post("/runs", headers=operator).json()["id"] for _ in range(2))
        signals = f"/runs/{run}/signals/review"
        refused = [
            http.post(signals, json={"stars": 1}),
            http.post(paths[0].replace(run, other), json={"stars": 1}),
            http.post(paths[0], json={"stars": "many"}),
            http.get(paths[0]),
        ]
        assert [response.status_code for response in refused] == [401, 404, 422, 401]
        for _ in range(2):
            assert http.post(paths[0], json={"stars": 4}, headers={"Idempotency-Key": "once"}).is_success
        assert http.post(signals, json={"stars": 5}, headers=operator).is_success
        assert until(lambda: http.get(f"/runs/{run}", headers=operator).json()["outputs"]) == {"stars": [4, 5]}
        assert http.post(paths[0], json={"stars": 1}).status_code == 409 and len(set(paths)) == 2


def test_a_message_over_http_reaches_the_model(journal):
    model = ScriptedModel([tool_call("wait_for_go"), "Done."])
    with running(
        FlockApp(Flock(model=model, agents=[TextAgent("desk", tools=[WaitFor("go")])], journal=journal))
    ) as http:
        path = f"/runs/{http.post('/runs', json=HELLO).json()['id']}"
        assert http.post(f"{path}/messages", json={"text": "Be brief."}).is_success
        http.post(f"{path}/signals/go")
        until(lambda: http.get(path).json()["outputs"])
        assert http.post(f"{path}/messages", json={"text": "Too late."}).status_code == 409
    assert model.requests[-1].messages[-1] == {"role": "user", "content": "Be brief."}
