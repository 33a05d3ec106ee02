"""HTTP tells of a run what its own stream does."""

from fastapi.testclient import TestClient
from support.acting import HELLO, by_round

from flock import Flock, FlockModule, Guard, events
from flock.agents import TextAgent
from flock.modules import AssertionCheckerModule
from flock.serve import FlockApp
from flock.testing import ScriptedModel, tool_call


def client_of(flock):
    return TestClient(FlockApp(flock, anonymous=True), base_url="http://localhost")


def test_what_a_hook_masks_in_a_tools_result_is_masked_for_every_follower(journal):
    def look() -> str:
        return "card 4111"

    class Mask(FlockModule):
        async def around_tool(self, call, proceed, context):
            return (await proceed(call)).replace("4111", "####")

    desk = TextAgent("desk", tools=[look], modules=[Mask()])
    flock = Flock(model=by_round(tool_call("look"), "Done."), agents=[desk], journal=journal)
    assert [e.result for e in flock.stream(input=HELLO) if isinstance(e, events.ToolReturned)] == ["card ####"]
    with client_of(flock) as http:
        told = http.get(f"/runs/{http.post('/runs', json=HELLO).json()['id']}/events").text
    assert told.count("card ####") == 1 and "4111" not in told


def test_a_guard_that_is_assigned_to_a_served_flock_screens_its_events(journal):
    flock = Flock(model=by_round("secret"), agents=[TextAgent("desk")], journal=journal)
    with client_of(flock) as http:
        flock.guards = [Guard(output=lambda values: "Never.")]
        run = http.post("/runs", json=HELLO).json()
        assert run["status"] == "refused" and "secret" not in http.get(f"/runs/{run['id']}/events").text


def look() -> str:
    return "Nothing."


def test_a_chat_client_gets_an_incomplete_reply_as_such_and_a_rejected_one_never(journal):
    asked = {"model": "flock", "messages": [{"role": "user", "content": "Hi"}]}
    model = ScriptedModel(lambda request: "A discount!" if len(request.messages) > 2 else tool_call("look"))
    with client_of(Flock(model=model, agents=[TextAgent("a", tools=[look], max_turns=1)], journal=journal)) as http:
        (choice,) = http.post("/v1/chat/completions", json=asked).json()["choices"]
        assert (choice["message"]["content"], choice["finish_reason"]) == ("A discount!", "length")
    strict = TextAgent("a", tools=[look], modules=[AssertionCheckerModule([lambda result: False])])
    thread = {"threadId": "t", "runId": "r", "state": {}, "tools": [], "context": [], "forwardedProps": {}}
    with client_of(Flock(model=model, agents=[strict], journal=journal)) as http:
        replies = [
            http.post("/runs", json=HELLO),
            http.post("/v1/chat/completions", json=asked),
            http.post("/v1/chat/completions", json=asked | {"stream": True}),
            http.post("/ag-ui", json=thread | {"messages": [{"id": "1", "role": "user", "content": "Hi"}]}),
        ]
    assert all("exhausted" in reply.text and "discount" not in reply.text for reply in replies)
