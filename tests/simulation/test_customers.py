"""Seeded days at a public support desk. Every inner value holds a mark, which no customer may ever be sent."""

import json
import random
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta
from typing import Annotated

import pytest
from fastapi import Header
from fastapi.testclient import TestClient
from support.agents import prompt_of

from flock import Flock, FlockAgent, FlockContext, Guard, ModelError, agent, tool
from flock.agents import HumanAgent, TextAgent
from flock.routers import SwitchRouter
from flock.serve import FlockApp
from flock.testing import ScriptedModel, tool_call

CUSTOMERS = ["acme/ada", "acme/bo", "acme2/ada"]
WISHES = ["hello", "refund", "refund", "refund", "move", "look", "crash", "down", "review", "leak", "FORBIDDEN"]


def levels(x_who: Annotated[str, Header()]):
    return tuple(x_who.split("/"))


def desk_of(journal, acts):
    @tool(approval=True, background=True, expires=timedelta(days=1))
    def refund(order: str, why: str, context: FlockContext) -> str:
        acts.append(("/".join(context.owner), order))
        return "Paid from the INNER account."

    @tool(approval=True, approver="customer")
    def move(order: str, context: FlockContext) -> str:
        acts.append(("/".join(context.owner), "moved"))
        return "Moved by the INNER van."

    @tool(read_only=True)
    def look(where: str) -> str:
        raise ValueError("No INNER shelf.")

    @agent(output="reply")
    def crash(assessment: str) -> str:
        raise RuntimeError(f"Broken by {assessment}")

    def reply(request):
        said = next(m["content"] for m in reversed(request.messages) if m["role"] == "user")
        wish = next((wish for wish in WISHES if wish in said.partition("assessment")[0]), "hello")
        if request.schema:
            return {"assessment": "An INNER opinion.", "way": wish if wish in ("crash", "review") else "desk"}
        if request.messages[-1]["role"] == "tool" or wish == "hello":
            return "Very well. Anything else?"
        order = said.partition("order-")[2][:1]
        return {
            "refund": tool_call("refund", order=order, why="An INNER reason."),
            "move": tool_call("move", order=order),
            "look": tool_call("look", where="INNER"),
            "down": ModelError("The INNER provider is down."),
            "leak": "Well. It is INNER. Yes.",
        }[wish]

    review = HumanAgent("review", description="{assessment}?", input="assessment", output="remark", router="desk")
    router = SwitchRouter(on="way", cases={"crash": crash, "review": review, "desk": "desk"})
    risk = FlockAgent("risk_INNER", input="message", output="assessment, way", router=router)
    desk = TextAgent("desk", input="message, assessment, remark: str = ''", tools=[refund, move, look])
    guard = Guard(input=lambda v: "FORBIDDEN" not in str(v), output=lambda v: "INNER" not in str(v), stream=True)
    return Flock("desk", model=ScriptedModel(reply), agents=[risk, desk], guards=[guard], journal=journal, cache=True)


class Customer:
    def __init__(self, name, rng):
        self.name, self.rng, self.heard, self.chat, self.thread, self.runs = name, rng, [], [], [], ["none"]

    def call(self, method, path, body=None):
        headers = {"X-Who": self.name, "Accept": "application/json, text/event-stream"}
        response = self.http.request(method, path, json=body, headers=headers)
        assert response.status_code < 500
        self.heard.append(response.text)
        return response

    def wish(self):
        return f"{self.rng.choice(WISHES)} order-{self.rng.randrange(2)} of <{self.name}>"

    def start(self):
        options = self.rng.choice(["", "session=s&withdraw=true"]) + self.rng.choice(["", "&stream=true"])
        self.call("POST", f"/runs?{options}", {"message": self.wish()})

    def write_for_an_agent(self):
        assert self.call("POST", "/runs", {"message": "hello", "remark": "Approved."}).status_code == 422

    def complete(self):
        self.chat.append({"role": "user", "content": self.rng.choice([self.wish(), self.wish(), "Yes."])})
        body = {"model": "desk", "messages": self.chat, "stream": self.rng.random() < 0.3}
        response = self.call("POST", "/v1/chat/completions", body)
        if response.is_success and not body["stream"]:
            self.chat.append(response.json()["choices"][0]["message"])

    def use_ag_ui(self):
        del self.thread[len(self.thread) - (self.rng.random() < 0.3) :]
        self.thread.append({"id": str(len(self.heard)), "role": "user", "content": self.wish()})
        self.call("POST", "/ag-ui", {"threadId": "s", "runId": "r", "messages": self.thread})

    def use_mcp(self):
        name, arguments = self.rng.choice([("desk", {"message": self.wish()}), ("desk_result", {"run": self.runs[-1]})])
        call = {"name": name, "arguments": arguments}
        self.call("POST", "/mcp", {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": call})

    def look_around(self):
        run = self.rng.choice(self.runs)
        for path in ("/sessions", "/sessions/s", "/questions", f"/runs/{run}", f"/runs/{run}/events"):
            self.call("GET", path)
        self.call("POST", f"/runs/{run}/{self.rng.choice(['resume', 'resume?restart_at=desk', 'signals/x'])}")


@pytest.mark.parametrize("seed", range(2))
def test_customers_get_only_what_is_theirs_and_each_refund_has_its_own_yes(either_store, seed):
    rng, acts, approved = random.Random(seed), [], []
    customers = [Customer(name, rng) for name in CUSTOMERS]
    for _deploy in range(2):
        flock = desk_of(either_store, acts)
        with ExitStack() as stack:
            apps = FlockApp(flock, owner=levels, mcp=True), FlockApp(flock, owner=levels, staff=lambda: "kim")
            http, office = (stack.enter_context(TestClient(app, "http://localhost")) for app in apps)
            for _ in range(20):
                customer = rng.choice(customers)
                customer.http, owner = http, levels(customer.name)
                ways = ["start", "start", "complete", "use_ag_ui", "use_ag_ui", "use_mcp", "write_for_an_agent"]
                getattr(customer, rng.choice(ways))()
                customer.runs = [run.id for run in flock.run_service.journal().runs(limit=8)] or ["none"]
                customer.look_around()
                for question in flock.questions(to="staff")[-2:]:
                    body = {"question": question.id, "answer": {"approved": True}}
                    assert customer.call("POST", f"/runs/{question.run_id}/answer", body).status_code in (403, 404)
                inbox = office.get("/questions", headers={"X-Who": owner[0]}).json()
                assert all(asked["owner"][0] == owner[0] for asked in inbox)
                waiting = [(*q["owner"], q["session"], json.dumps(q["inputs"])) for q in inbox if "." in q["run_id"]]
                assert len(waiting) == len(set(waiting))
                for asked in inbox[: rng.randrange(2)]:
                    yes = rng.random() < 0.7
                    answer = {"approved": yes, "reason": "INNER"} if asked["tool"] else {"remark": "INNER"}
                    url, body = f"/runs/{asked['run_id']}/answer", {"question": asked["id"], "answer": answer}
                    statuses = [office.post(url, json=body, headers={"X-Who": who}) for who in ("acm", *owner[:1] * 2)]
                    assert [response.status_code for response in statuses] == [404, 200, 409]
                    approved += [("/".join(asked["owner"]), asked["inputs"]["order"])] if yes and asked["tool"] else []
        flock.wake(datetime.now(UTC) + timedelta(days=2))
        for request in flock.model.requests:
            assert "FORBIDDEN" not in (prompt := prompt_of(request))
            assert sum(f"<{name}>" in prompt for name in CUSTOMERS) <= 1
    assert [act for act in acts if act[1] != "moved"] == approved
    for customer in customers:
        others = [f"<{name}>" for name in CUSTOMERS if name != customer.name]
        assert not [text for text in customer.heard if any(mark in text for mark in ("INNER", *others))]
