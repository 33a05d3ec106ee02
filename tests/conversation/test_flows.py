from __future__ import annotations

import asyncio
import uuid
from pathlib import Path
from typing import Any

import pytest
from pydantic import BaseModel
from support.servers import OpenAIServer

from flock import Flock, FlockAgent, FlockError, InputError, LimitError, Limits, Model, ModelError, WiringError
from flock.agents import HumanAgent
from flock.conversation import Agent, Flow, FlowAPIModel, Message, MessageHistory, create_unique_id
from flock.routers import DefaultRouter
from flock.testing import ScriptedModel


class Talk(Flow):
    """Each turn is an agent, a conversation's label, and whether to open it anew."""

    def __init__(self, *turns: tuple[Agent, str, bool]) -> None:
        super().__init__()
        self.turns = turns
        self.agents = [agent for agent, _, _ in turns]

    def _flow(self, sample: dict[str, Any], api_key: str, dry_run: bool = False) -> None:
        history, ids = self.message_history, dict[str, str]()
        for agent, label, anew in self.turns:
            ids.setdefault(label, create_unique_id(history.conversation_ids))
            response = agent(self.state, history, ids[label], anew, api_key, dry_run)["response_message"]
            self._update_state(history, parents=[response.message_id], **response.metadata)


def poet() -> Agent:
    return Agent("poet", system="Be brief.", prompt="Write on {{ topic }}.", followup="Better than {{ reply }}.")


def talk(*agents: Agent) -> Talk:
    return Talk(*((agent, "a", False) for agent in agents))


def said(model: ScriptedModel, call: int) -> list[str]:
    return [message["content"] for message in model.requests[call].messages]


def echo(request: Any) -> str:
    return str(request.messages[-1]["content"])


def test_turns_are_kept_per_conversation() -> None:
    agent, model = poet(), ScriptedModel(["1", "2", "3", "4", "5"])
    flow = Talk((agent, "a", True), (agent, "b", True), (agent, "a", False), (agent, "a", True), (agent, "a", False))
    [state] = FlowAPIModel(flow, model=model).run([{"topic": "{{ 6 * 7 }}"}])
    opening = ["Be brief.", "Write on {{ 6 * 7 }}."]
    assert said(model, 0) == said(model, 1) == said(model, 3) == opening
    assert said(model, 2) == [*opening, "1", "Better than 2."]
    assert said(model, 4) == [*opening, "4", "Better than 4."]
    assert [uuid.UUID(each).version for each in state.message_history.conversation_ids] == [4, 4]
    assert state.run and state.run.usage.calls == 5


class Score(BaseModel):
    points: int


class Verdict(BaseModel):
    score: Score


def test_a_typed_agent_keeps_its_turns_and_its_classes(tmp_path: Path) -> None:
    judge = Agent(FlockAgent("judge", input="topic", output=Verdict))
    model = ScriptedModel([{"score": {"points": 1}}, {"score": {"points": 2}}])
    for _ in range(2):  # The second time, from the journal.
        flows = FlowAPIModel(talk(judge, judge), model=model, journal=tmp_path / "j.db")
        [state] = flows.run([{"topic": "owls"}], batch_id="b")
        assert state["score"]["value"] == Score(points=2)
    assert said(model, 1)[1:] == ["topic: owls", '{"score":{"points":1}}', "topic: owls"]


def test_a_value_is_traced_to_its_messages_and_no_others() -> None:
    aside = Agent("aside", prompt="Hum.", reply_as="tune")
    critic = Agent("critic", prompt="Rate {{ reply }}", extract={"stars": r"(\d) stars"}, reply_as="review")
    model = ScriptedModel(["Hoot", "Mmm", "I give 4 stars"])
    [state] = FlowAPIModel(talk(poet(), aside, critic), model=model).run([{"topic": "owls"}])
    assert state["stars"]["value"] == "4"
    assert [(message.message_type, message.content) for message in state.trace("stars")] == [
        ("sample", "topic"),
        ("system", "Be brief."),
        ("prompt", "Write on owls."),
        ("response", "Hoot"),
        ("state_update", "reply"),
        ("prompt", "Rate Hoot"),
        ("response", "I give 4 stars"),
        ("state_update", "review, stars"),
    ]


def test_update_state() -> None:
    class Updates(Flow):
        def _flow(self, sample: dict[str, Any], api_key: str, dry_run: bool = False) -> None:
            self._update_state(self.message_history, kept=None, new=None)
            self._update_state(self.message_history, keys_to_update=["picked"], picked=1, skipped=2)

    [state] = FlowAPIModel(Updates()).run([{"kept": 0}])
    assert {key: entry["value"] for key, entry in state.items()} == {"kept": 0, "new": None, "picked": 1}
    assert state.trace("picked")[0].message_type == "sample"


def test_samples_run_at_once_apart_and_past_a_failure() -> None:
    all_in = asyncio.Barrier(6)

    async def reply(request: Any) -> Any:
        await asyncio.wait_for(all_in.wait(), 20)
        return ModelError("down") if "3" in echo(request) else echo(request)

    samples: list[Any] = [*({"topic": n} for n in range(6)), {"subject": 1}, "text"]
    states = FlowAPIModel(talk(poet()), model=ScriptedModel(reply)).run(samples)
    assert [s["reply"]["value"] for s in states if not s.error] == [f"Write on {n}." for n in (0, 1, 2, 4, 5)]
    assert "needs 'topic'" in str(states[6].error) and isinstance(states[7].error, InputError)
    with pytest.raises(ModelError, match="down"):
        states[3]["reply"]


def test_a_list_of_flows_shares_the_samples() -> None:
    flows = [talk(Agent("agent", prompt=letter)) for letter in "ab"]
    states = FlowAPIModel(flows, model=ScriptedModel(echo)).run([{}, {}, {}])
    assert [state["reply"]["value"] for state in states] == ["a", "b", "a"]


def test_a_limit_stops_a_flow_and_a_resume_repeats_nothing(tmp_path: Path) -> None:
    agent, model = poet(), ScriptedModel(["1", "2", "3"])
    options: dict[str, Any] = {"model": model, "journal": tmp_path / "j.db"}
    [stopped] = FlowAPIModel(talk(agent, agent, agent), limits=Limits(max_calls=2), **options).run([{"topic": "owls"}])
    assert isinstance(stopped.error, LimitError) and stopped.run
    state = FlowAPIModel(talk(agent, agent, agent), **options).resume(stopped.run.id)
    assert state["reply"]["value"] == "3" and len(model.requests) == 3


def test_a_person_takes_a_turn_and_ids_stay_the_same() -> None:
    made = []

    class Asks(Talk):
        def _flow(self, sample: dict[str, Any], api_key: str, dry_run: bool = False) -> None:
            made.append(create_unique_id())
            super()._flow(sample, api_key, dry_run)

    editor = Agent(HumanAgent("editor", input="reply", output="verdict: str"))
    flows = FlowAPIModel(Asks((poet(), "a", True), (editor, "a", True)), model=ScriptedModel(["Hoot"]))
    [paused] = flows.run([{"topic": "owls"}])
    assert paused.status == "paused" and paused.run
    with pytest.raises(FlockError, match="paused"):
        paused["verdict"]
    assert flows.resume(paused.run.id, "fine")["verdict"]["value"] == "fine"
    assert made[0] == made[1]


def test_a_second_run_comes_from_the_cache() -> None:
    agent, judge = poet(), Agent(FlockAgent("judge", input="reply", output="n: int"))
    model = ScriptedModel(["1", "2", {"n": 1}, {"n": 2}, "other"])
    flows = FlowAPIModel(talk(agent, agent, judge, judge), model=model, cache=True)
    assert [flows.run([{"topic": "owls"}])[0]["n"]["value"] for _ in range(2)] == [2, 2]
    assert len(model.requests) == 4


def test_the_cache_notices_a_new_template(tmp_path: Path) -> None:
    for prompt in ("one", "two"):
        flows = FlowAPIModel(
            talk(Agent("a", prompt=prompt)), model=ScriptedModel(echo), cache=True, journal=tmp_path / "j"
        )
        assert flows.run([{}])[0]["reply"]["value"] == prompt


def test_a_dry_run_shows_prompts_and_calls_nothing(capsys: pytest.CaptureFixture[str]) -> None:
    judge = Agent(FlockAgent("judge", description="Be fair.", input="reply", output="n: int"))
    [state] = FlowAPIModel(talk(poet(), judge), model=ScriptedModel()).run([{"topic": "owls"}], dry_run=True)
    shown = capsys.readouterr().out
    assert all(text in shown for text in ("Be brief.", "Write on owls.", "Be fair.", "reply: <reply>"))
    assert state["n"]["value"] is None and state.run and not state.run.steps[0].children


def test_the_api_key_is_used_and_never_stored(tmp_path: Path) -> None:
    key = "sk-flow-0123456789abcdef"
    with OpenAIServer() as server:
        own = Agent("own", prompt="Hi", model=Model("openai/y", api_base=server.url, api_key="sk-own"))
        model = Model("openai/x", api_base=server.url)
        flows = FlowAPIModel(talk(poet(), own), api_key=key, model=model, journal=tmp_path / "j.db", cache=True)
        [state] = flows.run([{"topic": "owls"}])
    assert state["reply"]["value"] == "ok" and state.run and state.run.usage.calls == 2
    assert [headers["Authorization"] for headers in server.headers] == [f"Bearer {key}", "Bearer sk-own"]
    assert key not in repr([state, state.message_history.to_dict(), state.run.steps, vars(flows)])
    assert not any(key.encode() in file.read_bytes() for file in tmp_path.iterdir() if file.is_file())


def test_a_flow_is_an_agent_of_a_flock() -> None:
    after = FlockAgent("judge", input="reply", output="n: int")
    flow = talk(poet()).as_agent("verse", input="topic", output="reply: str", router=DefaultRouter(hand_off=after))
    flock = Flock(model=ScriptedModel(["Hoot", {"n": 3}]), agents=[flow])
    result = flock.run("verse", {"topic": "owls"})
    assert (result.n, result.run.path, result.run.usage.calls) == (3, ["verse", "judge"], 2)
    assert len(result.run.state["flock.flow.verse"]["history"]) == 5
    with pytest.raises(WiringError, match="topic"):
        flock.run("verse", {})


def test_a_flow_without_a_signature_takes_and_gives_everything() -> None:
    result = Flock(model=ScriptedModel(["Hoot"])).run(talk(poet()), {"topic": "owls", "hidden_tests": "x"})
    assert result == {"topic": "owls", "reply": "Hoot"}


def test_a_flows_own_model_serves_its_agents() -> None:
    flow = talk(poet()).as_agent(model=ScriptedModel(["Hoot"]))
    assert Flock(model=ScriptedModel()).run(flow, {"topic": "owls"}).reply == "Hoot"


def test_history() -> None:
    history, first = MessageHistory(), Message(message_creator="a", content="hi", conversation_id="c")
    stored = history.add_message(first)
    first.parents.append("changed later")
    second = history.add_message(Message(message_creator="b", content="yo", parents=[stored.message_id]))
    assert stored.parents == [] and second.message_index == 1 and history.flow_run_ids == ["c"]
    assert history.get_messages_by("b") == [second] == [history.get_latest_message()]
    assert [fields["content"] for fields in history.to_dict()["history"]] == ["hi", "yo"]
    with pytest.raises(InputError, match="nobody"):
        history.add_message(Message(message_creator="b", content="?", parents=["nobody"]))
    history.remove_messages([stored.message_id])
    assert history.trace(second.message_id) == [second] and history.to_string() == "[1] b (note)\nyo"


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: Agent("a", prompt="{{ open"), "not valid Jinja"),
        (lambda: Agent("a", prompt="", extract={"x": "("}), "not a regular expression"),
        (lambda: Agent("a", prompt="{{ hidden_tests }}"), "never see hidden tests"),
        (lambda: Agent("a"), "prompt="),
        (lambda: poet()({}, MessageHistory()), "only in a running flow"),
        (lambda: talk().state, "only while it runs"),
        (lambda: FlowAPIModel([]), "instance of Flow"),
        (lambda: FlowAPIModel(talk()).run({"topic": {}}), "list of samples"),  # type: ignore[dict-item]
        (lambda: FlowAPIModel(Flow()).run([{}])[0]["x"], "must override"),
    ],
)
def test_mistakes_are_named(mistake: Any, message: str) -> None:
    with pytest.raises(FlockError, match=message):
        mistake()


def test_an_agent_reads_its_task_data_and_not_the_flock_around_it() -> None:
    agent = Agent("a", prompt="{{ topic }}{% if notes %} {{ notes }}{% endif %}", input="topic")
    flock = Flock(agents=[talk(agent).as_agent(input="topic", output="reply")], model=ScriptedModel(echo))
    assert flock.run(input={"topic": "tea", "notes": "private"}).reply == "tea"


def test_a_flow_calls_another() -> None:
    inner = Agent(talk(poet()).as_agent("inner"))
    [state] = FlowAPIModel(talk(inner), model=ScriptedModel(echo)).run([{"topic": "tea"}])
    assert state["reply"]["value"] == "Write on tea."


def test_a_turn_added_by_hand_is_remembered() -> None:
    class Seeded(Flow):
        def _flow(self, sample: dict[str, Any], api_key: str, dry_run: bool = False) -> None:
            history = self.message_history
            common: dict[str, Any] = {"message_creator": "a", "conversation_id": "c"}
            history.add_message(Message(content="unasked", message_type="response", **common))
            asked = history.add_message(Message(content="Q", message_type="prompt", **common))
            history.add_message(Message(content="A", message_type="response", parents=[asked.message_id], **common))
            Agent("a", prompt="Go on.")({}, history, "c")

    FlowAPIModel(Seeded(), model=(model := ScriptedModel(echo))).run([{}])
    assert said(model, 0) == ["Q", "A", "Go on."]


def test_the_key_is_masked_in_a_flows_own_error(tmp_path: Path) -> None:
    class Leaky(Flow):
        def _flow(self, sample: dict[str, Any], api_key: str, dry_run: bool = False) -> None:
            raise ValueError(f"refused ?key={api_key}")

    [state] = FlowAPIModel(Leaky(), api_key="hunter2hunter2", journal=tmp_path / "j.db").run([{}])
    assert "ValueError: refused" in str(state.error) and "hunter2" not in str(state.error)
    assert not any(b"hunter2" in path.read_bytes() for path in tmp_path.iterdir() if path.is_file())


def test_a_flow_that_could_not_run_is_refused() -> None:
    async def _flow(self: Flow, sample: Any, api_key: str, dry_run: bool = False) -> None: ...

    with pytest.raises(WiringError, match="plain `def`"):
        type("Waiting", (Flow,), {"_flow": _flow})
    with pytest.raises(WiringError, match=r"super\(\)"):
        FlowAPIModel(type("Forgetful", (Flow,), {"__init__": lambda self: None})())


def test_repeated_samples_get_replies_of_their_own_from_the_cache() -> None:
    api = FlowAPIModel(talk(poet()), model=ScriptedModel(["1", "2", "3"]), cache=True)
    for _ in range(2):
        states = api.run([{"topic": "tea"}] * 3, concurrency=1)
        assert [state["reply"]["value"] for state in states] == ["1", "2", "3"]
