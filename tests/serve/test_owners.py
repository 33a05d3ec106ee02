"""No route shows one owner anything of another's, or lets them change it."""

import json
import random
from typing import Annotated

import pytest
from fastapi import FastAPI, Header
from support.agents import constant, prompt_of
from support.served import running

from flock import Flock, FlockContext, Guard, ModelError, tool
from flock.agents import TextAgent
from flock.journal import Journal
from flock.serve import FlockApp
from flock.testing import ScriptedModel, tool_call

OWNERS = ("acme", "zenith")
YES = {"approved": True}


def tenant(x_tenant: Annotated[str, Header()] = ""):
    return x_tenant


def desk(journal, paid):
    @tool(approval=True)
    def refund(note: str, context: FlockContext) -> str:
        paid.append((note, context.owner, context.deps))
        return "paid"

    def reply(request):
        last = request.messages[-1]
        if last["role"] == "user" and "fail" in last["content"]:
            return ModelError("Down.")
        if last["role"] == "user" and "refund" in last["content"]:
            return tool_call("refund", note=last["content"])
        return (
            f"So far: {' '.join(sorted(set(prompt_of(request).split())))}"[:500]
            .replace("refund", "")
            .replace("fail", "")
        )

    return Flock(
        "desk", model=ScriptedModel(reply), agents=[TextAgent("bot", tools=[refund])], journal=journal, cache=True
    )


def mcp(http, name, **arguments):
    call = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": name, "arguments": arguments}}
    return http.post("/mcp", json=call, headers={"Accept": "application/json, text/event-stream"})


def about_a_run(http, run_id):
    resume = {"threadId": "1", "runId": "x", "messages": []}
    entry = {"interruptId": f"{run_id} 0/1/0?", "payload": YES}
    return [
        lambda: http.get(f"/runs/{run_id}"),
        lambda: http.get(f"/runs/{run_id}/events"),
        lambda: http.post(f"/runs/{run_id}/answer", json={"question": "0/1/0?", "answer": YES}),
        lambda: http.post(f"/runs/{run_id}/resume"),
        lambda: http.post(f"/runs/{run_id}/resume?restart_at=bot"),
        lambda: http.post(f"/runs/{run_id}/cancel"),
        lambda: http.post("/ag-ui", json=resume | {"resume": [entry | {"status": "resolved"}]}),
        lambda: http.post("/ag-ui", json=resume | {"resume": [entry | {"status": "cancelled"}]}),
        lambda: mcp(http, "desk_result", run=run_id),
        lambda: mcp(http, "desk_answer", run=run_id, question="0/1/0?", answer=YES),
    ]


def new_runs(http, text, key):
    said = [{"id": "1", "role": "user", "content": text}]
    return [
        lambda: http.post("/runs?session=1&withdraw=true", json={"message": text}),
        lambda: http.post("/runs?session=1", json={"message": text}, headers={"Idempotency-Key": key}),
        lambda: http.post(
            "/v1/chat/completions", json={"model": "desk", "messages": said}, headers={"Idempotency-Key": key}
        ),
        lambda: http.post("/ag-ui", json={"threadId": "1", "runId": "x", "messages": said}),
        lambda: mcp(http, "desk", message=text),
    ]


@pytest.mark.parametrize("seed", range(2))
def test_owners_are_kept_apart_on_every_route(either_store, seed):
    rng, paid = random.Random(seed), []
    app = FlockApp(flock := desk(either_store, paid), owner=tenant, deps=tenant, mcp=True, answers=True)
    with running(app) as http:
        assert http.post("/runs", json={"message": "Hi"}).status_code == http.get("/v1/models").status_code == 403
        journal = Journal(either_store)
        for _ in range(60):
            owner, other = rng.sample(OWNERS, 2)
            http.headers["X-Tenant"] = owner
            text = f"{rng.choice(['refund', 'refund', 'hello', 'fail'])} of-{owner}"
            replies = [rng.choice(new_runs(http, text, key=str(rng.randrange(9))))()]
            replies += [rng.choice(about_a_run(http, run.id))() for run in journal.runs(owner=owner, limit=1)]
            for run in (before := journal.runs(owner=other, limit=2)):
                refused = rng.choice(about_a_run(http, run.id))()
                assert "There is no run" in refused.text and (refused.status_code == 404 or refused.url.path == "/mcp")
            assert journal.runs(owner=other, limit=2) == before
            assert not any(other in reply.text for reply in replies)
    assert {owner for _, owner, _ in paid} == {*OWNERS} and all(
        note.endswith(owner) and deps == owner for note, owner, deps in paid
    )
    assert not any(all(owner in prompt_of(request) for owner in OWNERS) for request in flock.model.requests)


def test_an_applications_own_runs_are_read_and_answered_through_its_mounted_app(journal):
    flock = desk(journal, paid := [])
    (site := FastAPI()).mount("/desk", FlockApp(flock, show=["app_runs"]))
    own, theirs = (flock.run(input={"message": "refund"}, owner=owner).run for owner in (None, "acme"))
    with running(site) as http:
        assert http.get(f"/desk/runs/{theirs.id}").status_code == 404
        answer = {"question": own.pending[0].id, "answer": YES}
        assert http.post(f"/desk/runs/{own.id}/answer", json=answer).json()["status"] == "finished" and len(paid) == 1


def test_a_run_that_the_new_code_cannot_continue_is_refused_and_stays_paused(journal):
    with running(FlockApp(desk(journal, []))) as http:
        run = http.post("/runs", json={"message": "refund"}).json()
    url, answer = f"/runs/{run['id']}", {"question": run["pending"][0]["id"], "answer": YES}
    gone = Flock("desk", agents=[constant("bot", input="message", reply="No.")], journal=journal)
    with running(FlockApp(gone)) as http:
        before = http.get(f"{url}/events").text
        refused = http.post(f"{url}/answer", json=answer)
        assert (refused.status_code, http.get(url).json(), http.get(f"{url}/events").text) == (409, run, before)
        assert "refund" in refused.json()["detail"]
        assert http.post(f"{url}/resume?restart_at=bot").json()["outputs"] == {"reply": "No."}


def test_with_an_output_guard_no_response_has_text_that_has_not_passed(journal):
    def look(query: str) -> str:
        return query

    model = ScriptedModel(
        [tool_call("look", query="secret"), "secret", "Fine.", "secret", "secret", "secret", "secret"]
    )
    first = TextAgent("first", output="draft", tools=[look], router=TextAgent("second", input="draft"))
    guard = Guard(output=lambda outputs: "secret" not in outputs["reply"] or f"It said {outputs['reply']}")
    with running(FlockApp(Flock("desk", model=model, agents=[first], guards=[guard], journal=journal))) as http:
        passed, refused = (http.post("/runs?stream=true", json={"message": "Hi"}).text for _ in range(2))
        whole = http.post("/runs", json={"message": "Hi"})
    assert "Fine." in passed and "run_refused" in refused and "secret" not in passed + refused + whole.text
    assert whole.status_code == 422 and json.loads(whole.text)["detail"][0]["type"] == "guard"
