import asyncio
import itertools
import random

import pytest
from support.agents import choice, constant, prompt_of
from support.servers import OpenAIServer, http_error

from flock import Flock, FlockAgent, ModelError, OutputError, agent
from flock.agents import MapAgent
from flock.evaluators import DeclarativeEvaluator
from flock.modules import AssertionCheckerModule
from flock.routers import AgentRouter, DefaultRouter, FeedbackRetryRouter, LLMRouter
from flock.testing import ScriptedModel, tool_call


def counting():
    numbers = itertools.count()
    return ScriptedModel(lambda request: dict.fromkeys(request.schema.json["properties"], str(next(numbers))))


def reuse(result):
    return [step.reused or step.changed for step in result.run.steps]


@pytest.mark.parametrize("on_disk", [True, False])
def test_only_an_edited_agent_and_those_whose_inputs_change_run_again(journal, on_disk):
    agents = [
        FlockAgent("a", input="topic", output="x", router=DefaultRouter(hand_off="b")),
        FlockAgent("b", input="x", output="y", router=DefaultRouter(hand_off="c")),
        FlockAgent("c", input="x", output="z", router=DefaultRouter(hand_off="d")),
        FlockAgent("d", input="y", output="w"),
    ]
    flock = Flock(model=counting(), agents=agents, cache=True, journal=journal if on_disk else None)
    first, second = (flock.run(input={"topic": "bees"}) for _ in range(2))
    assert (reuse(first), reuse(second)) == ([["new"]] * 4, [True] * 4)
    assert (second.run.state, second.run.usage.calls) == (first.run.state, 0)
    agents[1].description = "Edited."
    assert reuse(flock.run(input={"topic": "bees"})) == [True, ["instructions"], True, ["inputs"]]


def test_the_model_its_settings_and_the_signature_are_in_the_key(journal):
    with OpenAIServer() as server:

        def run(output="n", name=None, **options):
            model = server.model(name, **options)
            return reuse(Flock(model=model, cache=True, journal=journal).run(FlockAgent("a", output=output)))[0]

        assert [run(), run(api_key="another")] == [["new"], True]
        assert run("n | a word") == ["signature"]
        assert run("n | a word", temperature=1) == ["settings"]
        assert run("n | a word", "openai/other", temperature=1) == ["model"]


CELL = """
from flock import FlockAgent
RATES = {"a": 2}
def scale(n):
    return n * RATES["a"]
class Work(FlockAgent):
    output = "n"
    def __init__(self, offset=0, **options):
        self.offset, self.runs = offset, 0
        super().__init__(**options)
    def evaluate(self, inputs):
        self.runs += 1
        log.append(1)
        tally["runs"] = len(log)
        return {"n": scale(10) + self.offset}
work = Work(pure=True)
"""


@pytest.mark.parametrize(
    ("old", "new", "reused", "n"),
    [
        ("def scale", "\n# A comment.\ndef scale", True, 20),
        ("scale(10)", "scale(11)", ["code"], 22),
        ("n * RATES", "n + RATES", ["code"], 12),
        ('"a": 2', '"a": 3', ["code"], 30),
        ("Work(pure", "Work(1, pure", ["code"], 21),
        ("pure=True", "", [], 20),
    ],
)
def test_a_pure_agents_code_is_in_the_key_even_with_no_source_file(old, new, reused, n):
    flock, notebook = Flock(cache=True), {"__name__": "__main__", "log": [], "tally": {}}
    for cell in (CELL, CELL.replace(old, new)):
        exec(cell, notebook)
        result = flock.run(notebook["work"])
    assert (reuse(result), result.n) == ([reused], n)


@pytest.mark.parametrize(("pure", "calls"), [(False, 2), (True, 0)])
def test_an_agent_with_tools_is_reused_only_if_pure(pure, calls):
    def now() -> str:
        return "noon"

    flock = Flock(model=ScriptedModel([tool_call("now"), {"n": "1"}] * 2), cache=True)
    flock.add_agent(FlockAgent("a", output="n", tools=[now], pure=pure))
    assert [flock.run().run.usage.calls for _ in range(2)] == [2, calls]


@pytest.mark.parametrize("router", [LLMRouter(), AgentRouter()])
def test_a_models_decision_is_reused_and_the_threshold_applied_anew(router):
    flock = Flock(
        model=ScriptedModel([choice("b", 0.6)]), agents=[constant("a", router=router), constant("b")], cache=True
    )
    assert [flock.run().run.path for _ in range(2)] == [["a", "b"]] * 2
    router.config.confidence_threshold = 0.9
    assert flock.run().run.status == "unsure"


def test_invalid_replies_are_never_cached():
    flock = Flock(model=ScriptedModel([{}, {}, {}, {"n": 1}]), agents=[FlockAgent("a", output="n: int")], cache=True)
    with pytest.raises(OutputError):
        flock.run()
    assert flock.run().n == flock.run().n == 1


def test_retries_reach_the_model_and_modules_run_again():
    judged = []
    checker = AssertionCheckerModule([lambda result: judged.append(result["n"]) or result["n"] > 1])
    retried = FlockAgent("a", output="n: int", modules=[checker], router=FeedbackRetryRouter(max_retries=3))
    flock = Flock(model=ScriptedModel([{"n": 1}] * 3 + [{"n": 2}]), agents=[retried], cache=True)
    assert [flock.run().run.usage.calls for _ in range(2)] == [4, 0]
    assert judged == [1, 1, 1, 2] * 2


def test_samples_of_one_prompt_differ_and_a_rerun_finds_them_in_order():
    numbers = itertools.count()

    @agent(router=DefaultRouter(hand_off=FlockAgent("sample", input="item", output="n: int")))
    async def dawdle(item: str) -> None:
        await asyncio.sleep(random.random() / 50)

    flock = Flock(
        model=ScriptedModel(lambda _: {"n": next(numbers)}), agents=[MapAgent("all", agent=dawdle)], cache=True
    )
    first, second = (flock.run(input={"items": ["same"] * 5}) for _ in range(2))
    assert len({child["n"] for child in first.results}) == 5
    assert (second.results, second.run.usage.calls) == (first.results, 0)


def test_a_resumed_run_does_not_reuse_its_own_earlier_rounds(journal):
    twice = DefaultRouter(hand_off=lambda context, _: None if context.history else "a")
    model = ScriptedModel([{"n": 1}, ModelError("Down."), {"n": 2}])
    flock = Flock(model=model, agents=[FlockAgent("a", output="n: int", router=twice)], cache=True, journal=journal)
    with pytest.raises(ModelError):
        flock.run(run_id="r")
    assert flock.resume("r").n == 2


def test_a_pure_fan_out_is_free_until_anything_in_it_changes():
    worker = FlockAgent("work", input="item, tone", output="text")
    flock = Flock(model=counting(), agents=[MapAgent("all", agent=worker, pure=True)], cache=True)

    def run(items, tone="dry"):
        (step,) = flock.run(input={"items": items, "tone": tone}).run.steps
        return step.reused, len(step.children), step.usage.calls

    assert [run([1, 2]), run([1, 2]), run([3, 1, 2]), run([1, 2], "warm")] == [
        (False, 2, 2),
        (True, 2, 0),
        (False, 3, 1),
        (False, 2, 2),
    ]
    worker.description = "Edited."
    assert run([1, 2]) == (False, 2, 2) and "Edited." in prompt_of(flock.model.requests[-1])


@pytest.mark.parametrize(
    "cell",
    [
        "class Rule:\n def __init__(self): self.n = EDIT\ndef work(): return Rule().n",
        "class Settings(BaseModel):\n n: int = EDIT\ndef work(): return Settings().n",
        "class Box: pass\nclass Rule:\n n = EDIT\n def go(self):\n  box = Box()\n  box.n = self.n\n  return box.n\n"
        "def work(): return Rule().go()",
        "TEXT = string.Template('EDIT')\ndef work(): return int(TEXT.substitute())",
        "SPAN = range(EDIT)\ndef work(): return len(SPAN)",
        "child = agent(lambda: EDIT, name='child', output='n')\n"
        "def work(context: FlockContext): return context.call(child).n",
        "class Inner(BaseModel):\n n: Annotated[int, AfterValidator(lambda n: EDIT)]\n"
        "class Out(BaseModel):\n n: Inner\ndef work() -> Out: return {'n': {'n': 0}}",
    ],
)
def test_an_edit_is_seen_wherever_it_is(cell):
    imports = (
        "import string\nfrom typing import *\nfrom pydantic import AfterValidator, BaseModel\nfrom flock import *\n"
    )
    flock, seen = Flock(cache=True), []
    for value in "112":
        exec(imports + cell.replace("EDIT", value), notebook := {"__name__": "__main__"})
        result = flock.run(agent(notebook["work"], pure=True, **({} if "Out" in cell else {"output": "n"})))
        seen.append((getattr(result.n, "n", result.n), result.run.steps[0].reused))
    assert seen == [(1, False), (1, True), (2, False)]


def test_an_evaluators_own_prompt_is_in_the_key():
    def run(text):
        class Own(DeclarativeEvaluator):
            def messages(self, agent, inputs):
                return [{"role": "user", "content": text}]

        return flock.run(FlockAgent("a", output="n", evaluator=Own())).n

    flock = Flock(model=counting(), cache=True)
    assert [run(text) for text in "aab"] == ["0", "0", "1"]


def test_neither_a_collected_failure_nor_a_fallbacks_reply_is_kept():
    mapped = MapAgent("all", agent=FlockAgent("a", input="item", output="n"), errors_into="errors", pure=True)
    flock = Flock(model=ScriptedModel([ModelError("Down."), {"n": "1"}]), agents=[mapped], cache=True)
    assert [len(flock.run(input={"items": [1]}).errors) for _ in range(3)] == [1, 0, 0]
    with OpenAIServer([http_error(500), {"n": "main"}]) as server:
        model = server.model(max_retries=0, fallbacks=[ScriptedModel([{"n": "spare"}])])
        flock = Flock(model=model, agents=[FlockAgent("a", output="n")], cache=True)
        assert [flock.run().n for _ in range(3)] == ["spare", "main", "main"]


PROGRAM = """
from pydantic import BaseModel, computed_field, field_validator
from flock import FlockAgent, agent
from flock.evaluators import DeclarativeEvaluator

RATE = {rate}
TABLE = dict(a={table})

class Order(BaseModel):
    net: int

    @computed_field
    @property
    def gross(self) -> int:
        return self.net + {tax}

class Label(BaseModel):
    text: str

    @field_validator("text")
    @classmethod
    def mark(cls, text):
        return text + "{mark}"

class Fees:
    __slots__ = ("flat",)

    def __init__(self):
        self.flat = {flat}

def fee(extra={extra}):
    return Fees().flat + extra + TABLE["a"]

class Priced(BaseModel):
    order: Order

@agent(pure=True, router="label")
def price(n: int) -> Priced:
    return Priced(order=Order(net=n * RATE + fee()))

class WithDeps(DeclarativeEvaluator):
    def messages(self, agent, inputs):
        return [dict(role="system", content=agent.context.deps), *super().messages(agent, inputs)]

label = FlockAgent("label", description="Say {word}.", input="order", output=Label, evaluator=WithDeps(seed={seed}))
"""


@pytest.mark.parametrize("seed", range(4))
def test_over_random_edits_a_run_with_the_cache_equals_one_without(journal, seed):
    rng, hits = random.Random(seed), 0
    knobs = dict.fromkeys(("rate", "table", "tax", "mark", "flat", "extra", "word", "seed", "deps"), 1)
    model = ScriptedModel(lambda request: {"text": f"{prompt_of(request)} {dict(request.settings)}"})
    for _ in range(25):
        knobs[rng.choice(list(knobs))] = rng.randint(1, 2)
        exec(PROGRAM.format(**knobs), names := {"__name__": "__main__"})
        options = {"model": model, "agents": [names["price"], names["label"]], "deps": f"customer {knobs['deps']}"}
        cached = Flock(**options, journal=journal, cache=True).run(input={"n": 3})
        assert cached == Flock(**options).run(input={"n": 3})
        hits += sum(step.reused for step in cached.run.steps)
    assert hits > 15
