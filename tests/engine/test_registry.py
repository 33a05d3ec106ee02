"""An agent is its name, wherever it is held."""

import pytest
from support.acting import HELLO, by_round
from support.agents import choice, constant, prompt_of

from flock import Flock, FlockAgent, FlockContext, WiringError, agent
from flock.agents import MapAgent, ParallelAgent, TextAgent, VoteAgent
from flock.definitions import load_flock, save_flock
from flock.routers import AgentRouter, LLMRouter, SwitchRouter
from flock.testing import ScriptedModel, tool_call


def writer(style, **options):
    return FlockAgent("writer", description=style, **{"input": "topic", "output": "text"} | options)


class Boss(FlockAgent):
    output = "text"

    def __init__(self, worker):
        self.staff = {"first": worker}
        super().__init__()

    def evaluate(self, inputs):
        return self.context.call(self.staff["first"])


HOLDERS = {
    "map": lambda held: MapAgent("holder", agent=held),
    "parallel": lambda held: ParallelAgent("holder", agents=[held]),
    "deep": lambda held: ParallelAgent("holder", agents=[VoteAgent("vote", agent=held, n=1)]),
    "case": lambda held: FlockAgent("holder", router=SwitchRouter(on="topic", cases={"x": None}, default=held)),
    "attribute": Boss,
}
INPUT = {"topic": "bees", "items": ["bees"]}


def model():
    return ScriptedModel(lambda request: dict.fromkeys(request.schema.json["properties"], prompt_of(request)))


@pytest.mark.parametrize("holder", HOLDERS.values(), ids=HOLDERS)
def test_an_edit_reaches_everywhere_and_only_in_its_own_flock(holder):
    held = holder(writer("Prose."))
    flock, other = (Flock(model=model(), agents=[held], cache=True) for _ in range(2))
    assert "Prose." in str(flock.run(input=INPUT))
    flock.add_agent(writer("Verse."))
    assert "Verse." in str(flock.run(input=INPUT)) and "Verse." in str(flock.run(held, INPUT))
    assert "Prose." in str(other.run(input=INPUT))
    assert flock.agents["writer"].description == "Verse." and not flock.check(input_fields=INPUT).warnings


@pytest.mark.parametrize("holder", HOLDERS.values(), ids=HOLDERS)
def test_namesakes_are_refused_unless_they_are_equal(holder):
    with pytest.raises(WiringError, match="Two agents are named 'writer'"):
        Flock(agents=[holder(writer("Prose.")), writer("Verse.")]).check()
    assert Flock(model=model(), agents=[holder(writer("Prose.")), writer("Prose.")]).run(input=INPUT)


def test_an_edit_of_the_fields_reaches_the_holders_signature(tmp_path):
    flock = Flock(model=model(), agents=[HOLDERS["deep"](first := writer("Prose."))])
    first.output = "body"
    assert list(flock.run(input=INPUT)) == ["body"]
    flock.add_agent(writer("Verse.", input="theme", output="poem"))
    loaded = load_flock(tmp_path / "f.yaml", save_flock(flock, tmp_path / "f.yaml", {"model": flock.model}))
    assert [list(each.run(input={"theme": "bees"})) for each in (flock, loaded)] == [["poem"]] * 2


def test_an_edit_reaches_a_tool_and_keeps_what_was_set_on_it():
    (tool := writer("Prose.").as_tool()).approval = True
    flock = Flock(model=by_round(tool_call("writer", theme="bees")), agents=[TextAgent("desk", tools=[tool])])
    flock.add_agent(edited := writer("Verse.", input="theme"))
    assert flock.run(input=HELLO).run.pending[0].inputs == {"theme": "bees"}
    edited.description = "Haiku."
    flock.run(input=HELLO)
    assert [request.tools[0].description for request in flock.model.requests] == ["Verse.", "Haiku."]


def test_a_router_does_not_offer_an_agent_that_is_only_called():
    lead = FlockAgent("lead", input="topic", router=LLMRouter())
    flock = Flock(model=ScriptedModel([choice("finish")]), agents=[lead, MapAgent("all", agent=writer("Prose."))])
    flock.add_agent(writer("Verse."))
    flock.run(input=INPUT)
    assert flock.model.requests[0].schema.json["properties"]["next_agent"]["enum"] == ["all", "finish"]


def test_a_nested_flock_and_each_agent_router_keep_their_own_names():
    inner = Flock("inner", agents=[writer("Inner.")])
    flock = Flock(model=model(), agents=[inner.as_agent(), writer("Outer.")])
    inner.add_agent(writer("Edited."))
    flock.add_agent(writer("Outer again."))
    assert "Edited." in flock.run(input=INPUT).text
    assert Flock(agents=[constant(name, n=1, router=AgentRouter()) for name in "ab"]).check().ok


def test_a_holder_can_still_be_edited_and_an_edit_reaches_python_code():
    first = writer("Prose.")

    @agent(output="text")
    def caller(context: FlockContext) -> str:
        return context.call(first).text

    flock = Flock(model=model(), agents=[MapAgent("all", agent=first), caller])
    flock.add_agent(writer("Verse."))
    flock.agents["all"].max_items = 0
    assert flock.agents["all"].max_items == 0 and "Verse." in flock.run("caller", INPUT).text


def test_a_flock_may_be_held_twice_and_need_not_have_a_name():
    inner, unnamed = Flock("inner", agents=[writer("Prose.")]), [Flock(agents=[constant("c", **{n: 1})]) for n in "ab"]
    holders = [MapAgent("first", agent=inner), MapAgent("second", agent=inner), ParallelAgent("both", agents=unnamed)]
    assert Flock(agents=holders).run("both") == {"a": 1, "b": 1}
