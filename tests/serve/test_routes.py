import asyncio
import base64
import threading
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated, Literal

import aiohttp
import httpx
import pytest
from fastapi import FastAPI, Header, HTTPException
from pydantic import BaseModel, Field, SecretStr
from support.served import SECRET, events, running, until

from flock import Flock, FlockAgent, Image, WiringError, agent
from flock.agents import HumanAgent, MapAgent
from flock.journal import Journal
from flock.serve import FlockApp, checking
from flock.testing import ScriptedModel, tool_call

YES = {"question": "1/0", "answer": {"approved": True}}


def start(http, item="pen", **request):
    response = http.post("/runs?wait=false", json={"item": item}, **request)
    assert response.status_code in (200, 202), response.text
    return response.json()["id"]


def recorded(stream):
    return [(id, name) for id, name, _ in stream if id]


def test_a_run_is_started_and_read(http):
    run = http.post("/runs", json={"item": "pen", "count": 3}).json()
    assert (run["status"], run["outputs"], run["path"]) == ("finished", {"receipt": "pen 30"}, ["price", "ship"])
    assert http.get(f"/runs/{run['id']}").json() == run


def test_a_run_can_be_left_and_waited_for_later(http, shop):
    shop.hold.touch()
    started = http.post("/runs?wait=false", json={"item": "pen"})
    assert (started.status_code, started.json()["status"], started.json()["outputs"]) == (202, "running", None)
    shop.hold.unlink()
    assert http.get(f"/runs/{started.json()['id']}?wait=true").json()["outputs"] == {"receipt": "pen 10"}


def test_a_client_that_hangs_up_loses_no_run(http, shop):
    shop.hold.touch()
    request = {"json": {"item": "pen"}, "headers": {"Idempotency-Key": "k"}}
    with pytest.raises(httpx.ReadTimeout):
        http.post("/runs", timeout=0.3, **request)
    shop.hold.unlink()
    until(lambda: "ship pen" in shop.noted())
    assert http.post("/runs", **request).json()["status"] == "finished"
    assert shop.noted() == ["price pen", "ship pen"]


def test_bad_input_names_the_field_and_starts_nothing(http, shop):
    for body, where in [
        (b"", ["item"]),
        (b'{"item": 3}', ["item"]),
        (b'{"item": "a", "count": 0}', ["count"]),
        (b'{"item": "a", "count": "2"}', ["count"]),
        (b'{"item": "a", "cuont": 2}', ["cuont"]),
        (b'{"item": "a", "ship_to": {}}', ["ship_to", "city"]),
        (b'{"item": "a", "ship_to": {"city": "b", "since": "then"}}', ["ship_to", "since"]),
        (b'{"item": "a", "ship_to": {"city": "b", "x": ' + b"[" * 150 + b"]" * 150 + b"}}", []),
        (b"[" * 100_000, []),
        (b"[]", []),
        (b'{"item": "\xff"}', []),
        (b'{"item": "\\ud800"}', []),
        (b'{"item": "a", "count": NaN}', []),
    ]:
        response = http.post("/runs", content=body)
        assert (response.status_code, [f["loc"] for f in response.json()["detail"]]) == (422, [["body", *where]]), body
    assert shop.noted() == []
    assert http.post("/runs", content='\ufeff{"item": "é"}\r\n'.encode()).json()["outputs"] == {"receipt": "é 10"}


def test_a_failure_is_told_without_its_key(http, monkeypatch):
    monkeypatch.setenv("BANK_API_KEY", SECRET)
    run = http.post("/runs", json={"item": "bomb"}).json()
    assert (run["status"], run["outputs"]) == ("failed", None)
    assert run["error"].endswith("The bank refused [redacted]")
    assert list(events(http, run["id"]))[-1][1:] == ("run_failed", {"address": "", "error": run["error"]})


def test_a_pause_is_answered_once_and_only_with_what_fits(http):
    run = http.post("/runs", json={"item": "car"}).json()
    (question,), url = run["pending"], f"/runs/{run['id']}/answer"
    assert (run["status"], question["id"], question["schema"]["required"]) == ("paused", "1/0", ["approved"])
    wrong = http.post(url, json=YES | {"answer": {"approved": "perhaps"}})
    assert (wrong.status_code, wrong.json()["detail"][0]["loc"]) == (422, ["body", "answer", "approved"])
    rude = http.post(url + "?wait=false", json=YES | {"answer": {"approved": True, "note": "rude"}})
    assert rude.status_code == 422
    assert "note: Value error, be polite" in rude.json()["detail"][0]["msg"]
    assert http.post(url, json=YES | {"question": "7"}).status_code == 409
    with ThreadPoolExecutor(4) as pool:
        replies = list(pool.map(lambda _: http.post(url, json=YES), range(4)))
    assert sorted(reply.status_code for reply in replies) == [200, 409, 409, 409]
    assert http.get(f"/runs/{run['id']}").json()["outputs"] == {"receipt": "car 10"}


def test_several_questions_are_answered_one_by_one(journal):
    ask = HumanAgent("ask", input="word: str", output="ok: bool")
    flock = Flock(agents=[MapAgent("each", agent=ask, over="words", item="word", into="oks")], journal=journal)
    with running(FlockApp(flock)) as http:
        run = http.post("/runs", json={"words": ["a", "b"]}).json()
        for left in (2, 1):
            assert len(run["pending"]) == left
            answer = {"question": run["pending"][-1]["id"], "answer": {"ok": left == 2}}
            run = http.post(f"/runs/{run['id']}/answer", json=answer).json()
        assert run["outputs"] == {"oks": [{"ok": False}, {"ok": True}]}


@pytest.mark.parametrize("item", ["pen", "car"], ids=["running", "paused"])
def test_a_run_is_cancelled(http, shop, item):
    shop.hold.touch()
    run_id = start(http, item)
    until(lambda: http.get(f"/runs/{run_id}").json()["path"])
    assert [http.post(f"/runs/{run_id}/cancel").json()["status"] for _ in range(2)] == ["cancelled"] * 2
    assert http.post(f"/runs/{run_id}/answer", json=YES).status_code == 409
    assert [name for _, name in recorded(events(http, run_id))].count("run_cancelled") == 1
    assert Journal(shop.flock.journal).summary(run_id).error == "Cancelled."


def test_an_ended_run_is_not_cancelled_and_others_runs_are_not_found(http, shop):
    run_id = http.post("/runs", json={"item": "pen"}).json()["id"]
    assert http.post(f"/runs/{run_id}/cancel").status_code == 409
    for other in ("nothing", shop.flock.run(input={"item": "pen"}).run.id):
        replies = [http.get(f"/runs/{other}"), http.get(f"/runs/{other}/events"), http.post(f"/runs/{other}/cancel")]
        assert [reply.status_code for reply in replies] == [404] * 3


def test_a_stream_goes_on_from_any_event_across_a_pause(http):
    run_id = http.post("/runs", json={"item": "car"}).json()["id"]
    before = recorded(events(http, run_id))
    assert [name for _, name in before] == ["run_started", "step_finished", "run_paused"]
    assert list(events(http, run_id, before[-1][0])) == []
    http.post(f"/runs/{run_id}/answer", json=YES)
    whole = recorded(events(http, run_id))
    assert whole[:3] == before
    assert [name for _, name in whole[3:]] == ["answered", "step_finished", "run_finished"]
    for index, (id, _) in enumerate(whole[:-1], 1):
        assert recorded(events(http, run_id, id)) == whole[index:]
    assert http.get(f"/runs/{run_id}/events", headers={"Last-Event-ID": str(whole[-1][0])}).status_code == 204


def test_text_is_live_only_and_comes_before_its_reply(journal):
    go, replies = threading.Event(), [tool_call("look"), {"said": "one\n\nevent: two"}]

    async def script(_):
        await asyncio.to_thread(go.wait)
        return replies.pop(0) if len(replies) > 1 else replies[0]

    def look() -> str:
        return "seen"

    talk = FlockAgent("talk", input="item", output="said", tools=[look])
    with running(FlockApp(Flock(agents=[talk], model=ScriptedModel(script), journal=journal))) as http:
        stream = events(http, run_id := start(http))
        assert next(stream)[1] == "run_started"
        go.set()
        live = list(stream)
        assert [(name, bool(id)) for id, name, _ in live if name != "partial"] == [
            *[("model_replied", True), ("tool_called", False), ("tool_returned", True), ("text_delta", False)],
            *[("model_replied", True), ("step_finished", True), ("run_finished", True)],
        ]
        last_partial = [data["value"] for _, name, data in live if name == "partial"][-1]
        assert live[-1][2]["outputs"] == last_partial == {"said": "one\n\nevent: two"}
        assert list(events(http, run_id, 1)) == [event for event in live if event[0]]


def test_a_repeated_key_starts_no_second_run(http, shop):
    key = {"Idempotency-Key": "order 1"}
    with ThreadPoolExecutor(16) as pool:
        assert len(set(pool.map(lambda _: start(http, headers=key), range(32)))) == 1
    assert http.post("/runs", content=b'{ "item" : "pen" }', headers=key).json()["status"] == "finished"
    assert http.post("/runs", json={"item": "ink"}, headers=key).status_code == 409
    assert http.post("/runs?session=s", json={"item": "pen"}, headers=key).status_code == 409
    assert shop.noted() == ["price pen", "ship pen"]


def test_runs_in_flight_are_limited_but_repeats_are_not(shop):
    shop.hold.touch()
    with running(FlockApp(shop.flock, max_runs=2)) as http:
        first, _ = start(http, headers={"Idempotency-Key": "a"}), start(http)
        refused = http.post("/runs", json={"item": "pen"})
        assert (refused.status_code, refused.headers["retry-after"]) == (429, "1")
        assert start(http, headers={"Idempotency-Key": "a"}) == first
        http.post(f"/runs/{first}/cancel")
        assert start(http) != first


async def test_a_thousand_runs_are_held_at_once_and_none_is_lost(journal):
    inside, everyone = [], asyncio.Event()

    @agent(output="twice: int")
    async def double(n: int):
        inside.append(n)
        if len(inside) == 1000:
            everyone.set()
        await everyone.wait()
        return {"twice": 2 * n}

    with running(FlockApp(Flock(agents=[double], journal=journal))) as http:
        async with aiohttp.ClientSession(str(http.base_url), raise_for_status=True) as client:

            async def run(n):
                started = await (await client.post("/runs?wait=false", json={"n": n})).json()
                return started["id"]

            async def twice(run_id):
                return (await (await client.get(f"/runs/{run_id}?wait=true")).json())["outputs"]["twice"]

            ids = await asyncio.gather(*map(run, range(1000)))
            assert await asyncio.gather(*map(twice, ids)) == list(range(0, 2000, 2))
    assert len(inside) == 1000


def test_a_session_remembers_and_waits_for_its_pause(journal):
    class Count(FlockAgent):
        input, output = "text: str", "earlier: int"

        async def evaluate(self, inputs):
            if inputs["text"] == "ask":
                await self.context.ask("Well?")
            return {"earlier": len(self.context.messages)}

    with running(FlockApp(Flock(agents=[Count()], journal=journal))) as http:

        def say(session, text="hi"):
            return http.post("/runs", params={"session": session}, json={"text": text})

        assert [say(session).json()["outputs"]["earlier"] for session in "aab"] == [0, 2, 0]
        paused, refused = say("a", "ask").json(), say("a")
        assert refused.status_code == 409
        assert paused["id"] in refused.json()["detail"]
        http.post(f"/runs/{paused['id']}/cancel")
        assert say("a").json()["outputs"] == {"earlier": 4}


def test_mounted_it_is_guarded_and_takes_deps_from_the_request(shop):
    def user(x_user: Annotated[str, Header()]):
        if x_user != "ada":
            raise HTTPException(403)
        return f" for {x_user}"

    (site := FastAPI()).mount("/api/shop", FlockApp(shop.flock, deps=user, max_body=100))
    with running(site, headers={"X-User": "ada"}) as http:
        http.base_url = http.base_url.join("/api/shop")
        run = http.post("/runs", json={"item": "car"}).json()
        assert http.post(f"/runs/{run['id']}/answer", json=YES).json()["outputs"] == {"receipt": "car 10 for ada"}
        assert list(events(http, run["id"]))[-1][1] == "run_finished"
        for headers in ({"X-User": "bob"}, {"Host": "other.test"}, {"Origin": "https://other.test"}):
            assert http.get(f"/runs/{run['id']}", headers=headers).status_code == 403
        assert http.post("/runs", json={"item": "x" * 100}).status_code == 413
        description = http.get("/openapi.json").json()
        assert description["servers"] == [{"url": "/api/shop"}]
        assert "Input" in description["components"]["schemas"]


def test_the_description_comes_from_the_agents_types(http):
    schemas = http.get("/openapi.json").json()["components"]["schemas"]
    given = schemas["Input"]
    assert (given["required"], given["properties"]["item"]["description"]) == (["item"], "What to buy.")
    assert given["properties"]["count"].items() >= {"minimum": 1, "maximum": 99, "default": 1}.items()
    assert schemas["Input.Address"]["required"] == ["city"]
    assert schemas["Run"]["properties"]["outputs"]["anyOf"][0]["properties"]["receipt"]["type"] == "string"


def test_files_come_in_and_odd_values_go_out(journal):
    halves = {"\udc00": "\ud800"}

    @agent(output="size: int, ratio: float, data: bytes, halves: dict, photo: Image")
    def measure(photo: Image):
        return {"size": len(photo.data), "ratio": float("inf"), "data": b"\xff", "halves": halves, "photo": photo}

    with running(FlockApp(Flock(agents=[measure], journal=journal))) as http:
        photo = {"data": base64.b64encode(b"\x89PNG\xfb\xff").decode()}
        outputs = http.post("/runs", json={"photo": photo}).json()["outputs"]
        assert outputs.items() >= {"size": 6, "ratio": None, "data": "_w==", "halves": halves}.items()
        assert http.post("/runs", json={"photo": outputs["photo"]}).json()["outputs"]["size"] == 6
        assert http.post("/runs", json={"photo": "photo.png"}).status_code == 422


def test_an_integer_too_long_for_a_client_is_refused_coming_in_and_quoted_going_out(journal):
    @agent(output="powers: list[int]")
    def power(n: int):
        return {"powers": [10 ** (n - 1), -(10**n)]}

    with running(FlockApp(Flock(agents=[power], journal=journal))) as http:
        assert http.post("/runs", content=b'{"n": %s}' % (b"9" * 4301)).status_code == 422
        run = http.post("/runs", json={"n": 4300}).json()
        assert run["outputs"] == {"powers": [10**4299, "-1" + "0" * 4300]}
        assert list(events(http, run["id"]))[-1][2]["outputs"] == run["outputs"]


def test_a_multiple_is_judged_as_the_agent_judges_it(journal):
    class Dose(BaseModel):
        grams: float = Field(multiple_of=0.1)

    @agent(output="grams: float")
    def weigh(dose: Dose):
        return {"grams": dose.grams}

    with running(FlockApp(Flock(agents=[weigh], journal=journal))) as http:
        assert http.post("/runs", json={"grams": 0.3}).json()["outputs"] == {"grams": 0.3}
        for grams in (0.35, 10**400):
            (fault,) = http.post("/runs", json={"grams": grams}).json()["detail"]
            assert fault["loc"] == ["body", "grams"]


class Sum(BaseModel):
    terms: list["Term"]
    kind: Literal["sum"]


class Product(BaseModel):
    terms: list["Term"]
    kind: Literal["product"]


Term = Annotated[Sum | Product, Field(discriminator="kind")]


def test_a_recursive_union_is_not_checked_once_for_each_way_down(journal):
    @agent(output="kind: str")
    def read(term: Term):
        return {"kind": term.kind}

    def nested(term):
        for _ in range(40):
            term = {"terms": [term], "kind": "product"}
        return {"term": term}

    with running(FlockApp(Flock(agents=[read], journal=journal))) as http:
        assert http.post("/runs", json=nested({"terms": [], "kind": "sum"})).json()["outputs"] == {"kind": "product"}
        (fault,) = http.post("/runs", json=nested({"terms": 1, "kind": "sum"})).json()["detail"]
        assert fault["loc"] == ["body", "term", *["terms", 0] * 40, "terms"]
        (fault,) = http.post("/runs", json={"term": {"kind": "product"}}).json()["detail"]
        assert (fault["loc"], fault["type"]) == (["body", "term", "terms"], "missing")


def test_a_long_check_holds_up_no_other_request_and_revives_no_cancelled_run(http, monkeypatch):
    run_id = http.post("/runs", json={"item": "car"}).json()["id"]
    began, go_on, fits = threading.Event(), threading.Event(), checking._surely_fits

    def slow(schema, given):
        if given == YES["answer"]:
            began.set()
            go_on.wait()
        return fits(schema, given)

    monkeypatch.setattr(checking, "_surely_fits", slow)
    with ThreadPoolExecutor(1) as pool:
        answering = pool.submit(http.post, f"/runs/{run_id}/answer", json=YES)
        try:
            until(began.is_set)
            assert http.post(f"/runs/{run_id}/cancel").json()["status"] == "cancelled"
        finally:
            go_on.set()
        assert answering.result().json() == {"detail": "The run is cancelled, so it has no open question."}


def test_agents_that_fill_the_loops_threads_keep_no_run_from_starting(journal):
    go_on = threading.Event()

    @agent(output="ok: bool")
    async def block(item: str):
        return {"ok": await asyncio.to_thread(go_on.wait)}

    with running(FlockApp(Flock(agents=[block], journal=journal))) as http:
        try:
            assert len({start(http) for _ in range(40)}) == 40
        finally:
            go_on.set()


def test_what_cannot_be_served_is_refused_at_once(journal):
    @agent(output="ok: bool")
    def sign_in(password: SecretStr): ...

    @agent(output="ok: bool")
    def wait(event: threading.Event): ...

    for flock, cause in [
        (Flock(agents=[FlockAgent("a", input="x", output="y")]), "journal"),
        (Flock(agents=[sign_in], journal=journal), "secret"),
        (Flock(agents=[wait], journal=journal), "no JSON form"),
    ]:
        with pytest.raises(WiringError, match=cause):
            FlockApp(flock)
