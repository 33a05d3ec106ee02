"""Agents, routers and modules behave as Python's classes do."""

from dataclasses import dataclass
from enum import Enum
from typing import Generic, Literal, TypeVar

import pytest
from pydantic import BaseModel, create_model
from support.acting import HELLO
from support.agents import constant

from flock import Flock, FlockAgent, FlockContext, Guard, GuardError, LimitError, WiringError, agent
from flock.agents import MapAgent, TextAgent
from flock.extend import Declaration
from flock.modules import AssertionCheckerModule
from flock.routers import DefaultRouter, FeedbackRetryRouter, SwitchRouter
from flock.testing import ScriptedModel

In, Out, T = TypeVar("In"), TypeVar("Out"), TypeVar("T")
BEES = {"topic": "bees"}


class Topic(BaseModel):
    topic: str


class Draft(BaseModel):
    text: str


class Page(BaseModel, Generic[T]):
    items: list[T]


class House(FlockAgent[In, Out]):
    pass


class Swapped(House[Out, In], Generic[In, Out]):
    pass


class OnTopic(House[Topic, Out]):
    pass


def writing(**options):
    return Flock(model=ScriptedModel(lambda _: {"text": "bees"}), **options)


@pytest.mark.parametrize("base", [House[Topic, Draft], Swapped[Draft, Topic], OnTopic[Draft]])
def test_type_arguments_are_filled_in_through_generic_bases(base):
    class Writer(base):
        pass

    class Child(Writer):
        pass

    for writer in (Writer(), Child(), base("writer")):
        assert writing().run(writer, BEES).text == "bees"


def test_a_type_argument_may_be_part_of_another_and_must_declare_fields():
    class Drafts(OnTopic[Page[Draft]]):
        pass

    assert str(Drafts().output_signature) == "items: list[Draft]"

    @dataclass
    class Plain:
        text: str

    with pytest.raises(WiringError, match="Pydantic class"):
        OnTopic[Plain]("writer")


@pytest.mark.parametrize("is_first", [True, False])
def test_a_mixins_settings_hold_wherever_it_stands(is_first):
    class ThenEdit:
        router, temperature = "editor", 0.3

        def instructions(context):
            return "Be brief."

    class Writer(*[ThenEdit, House[Topic, Draft]][:: 1 if is_first else -1]):
        pass

    flock = writing(agents=[writer := Writer(), constant("editor", edited=1), constant("other", edited=2)])
    assert flock.run(input=BEES).run.path == ["writer", "editor"]
    assert flock.model.requests[0].settings == {"temperature": 0.3}
    assert "Be brief." in flock.model.requests[0].messages[0]["content"]
    writer.router = "other"
    assert flock.run(input=BEES).edited == 2


def test_any_argument_may_be_a_class_attribute():
    class Capped(MapAgent):
        agent, max_items = constant("each", n=1), 2

    class Patient(FeedbackRetryRouter):
        max_retries = 3

    class Never(AssertionCheckerModule):
        rules = (lambda result: False,)

    class Closed(Guard):
        def input(self, values):
            return False

    with pytest.raises(LimitError, match="max_items=2"):
        Flock().run(Capped(), {"items": [1, 2, 3]})
    assert len(Flock().run(Capped(max_items=3), {"items": [1, 2, 3]}).results) == 3
    for router, attempts in ((Patient(), 4), (Patient(max_retries=0), 1)):
        writer = House[Topic, Draft]("writer", router=router, modules=[Never()])
        assert len(writing().run(writer, BEES).run.steps) == attempts
    with pytest.raises(GuardError):
        writing(guards=[Closed()]).run(TextAgent("desk"), HELLO)


def test_a_plain_def_gets_results_from_its_parents_and_from_the_context():
    class Loud(House[Topic, Draft]):
        async def evaluate(self, inputs):
            return Draft(text=(await super().evaluate(inputs)).text.upper())

    class Louder(Loud):
        def evaluate(self, inputs):
            self.context.store.put("space", "mark", "!")
            made = self.context.cached({"inputs": 1}, lambda: {"mark": self.context.store.get("space", "mark")})
            return Draft(text=super().evaluate(inputs).text + made["mark"])

    class Counted(MapAgent):
        def evaluate(self, inputs):
            return {"results": [{"count": len(super().evaluate(inputs)["results"])}]}

    class Explained(DefaultRouter):
        def route(self, current_agent, result, context):
            decision = super().route(current_agent, result, context)
            decision.reasoning = "Because."
            return decision

    assert writing().run(Louder(), BEES).text == "BEES!"
    run = writing().run(Counted(agent=Louder(), router=Explained()), {"items": ["a", "b"]}).run
    assert (run.state["results"], run.steps[0].hand_off.reasoning) == ([{"count": 2}], "Because.")


def test_a_subclass_or_a_mixin_with_other_work_loses_the_declaration():
    class Free(FlockAgent):
        output = "text"

        def evaluate(self, inputs):
            return {"text": ""}

        def declare_work(self, definition):
            return Declaration(max_calls=0)

    class Asks:
        def evaluate(self, inputs):
            return {"text": self.context.complete("Well?").text}

    kinds = [Free, type("Same", (Free,), {}), type("Mixed", (Asks, Free), {})]
    assert [writing(agents=[kind()]).check().max_calls for kind in kinds] == [0, 0, None]


def test_a_run_can_do_without_the_cache_also_after_a_pause():
    @agent(output="topic")
    def wait(topic: str, context: FlockContext) -> str:
        context.ask("Go on?")
        return topic

    wait.router = House[Topic, Draft]("writer")
    flock = writing(agents=[wait], cache=True)
    calls = [
        flock.resume(flock.run(input=BEES, cache=cache).run, "yes").run.usage.calls for cache in (None, None, False)
    ]
    assert calls == [1, 0, 1]


def chapter_classes(**more):
    level = Enum("Level", {"LOW": 1})
    return level, create_model("Chapter", title=(str, ...), level=(level, ...), **more)


def test_a_class_that_is_defined_again_is_the_same_class():
    (level, old), (_, new), (_, other) = chapter_classes(), chapter_classes(), chapter_classes(pages=(int, ...))

    def flock(wanted):
        outline = constant(
            "outline",
            create_model("Outline", chapters=(list[old], ...)),
            router="count",
            chapters=[old(title="Hives", level=level.LOW)],
        )
        return Flock(
            agents=[outline, constant("count", input=create_model("Brief", chapters=(list[wanted], ...)), n=1)]
        )

    run = flock(new).run().run
    assert type(run.steps[1].inputs["chapters"][0]) is new
    assert type(run.read(create_model("Book", chapters=(list[new], ...))).chapters[0]) is new
    with pytest.raises(WiringError, match="another class of that name"):
        flock(other).run()


class Approve(BaseModel):
    reason: str


class Decline(BaseModel):
    reason: str
    appeal: bool = False


def test_classes_with_the_same_fields_are_told_apart(tmp_path):
    router = SwitchRouter(on="kind", cases={"Approve": constant("pay", paid=True), "Decline": None})
    judge = FlockAgent("judge", output=Approve | Decline, router=router)
    model = ScriptedModel([{"one_of": {"kind": "Decline", "reason": "Too much."}}])
    flock = Flock(model=model, agents=[judge], journal=tmp_path / "runs.db", cache=True)
    assert [flock.run(output=Approve | Decline) for _ in range(2)] == [Decline(reason="Too much.")] * 2

    class Always(FlockAgent[Approve | Decline, Approve | Decline]):
        def evaluate(self, inputs):
            return Decline(reason=type(inputs).__name__)

    assert Flock().run(Always(), Decline(reason=""), output=Approve | Decline) == Decline(reason="Decline")
    with pytest.raises(WiringError, match="Approve or a Decline"):
        FlockAgent("judge", output=create_model("Verdicts", each=(list[Approve | Decline], ...)))
    reader = constant("reader", input=create_model("All", results=(list[Approve | Decline], ...)), n=1)
    run = (
        Flock()
        .run(
            MapAgent("all", agent=constant("c", Approve | Decline, kind="Decline", reason=""), router=reader),
            {"items": [1]},
        )
        .run
    )
    assert run.steps[1].inputs["results"] == [Decline(reason="")]
    tagged = [create_model(name, type=(Literal[name], ...)) for name in ("Yes", "No")]
    assert "kind" not in FlockAgent("judge", output=tagged[0] | tagged[1]).output_signature.fields
