import runpy
from pathlib import Path

import pandas
import pytest

from flock import Flock, FlockAgent, FlockModule, Guard, LimitError, Limits, WiringError, agent
from flock.agents import MapAgent
from flock.evaluation import evaluate
from flock.extend import FlockRouter
from flock.journal import Journal
from flock.messages import Reply, Usage
from flock.testing import ScriptedModel, tool_call

ROWS = [{"text": "word " * number} for number in range(1, 101)]
COST = sum(len(row["text"]) + len("text: ") for row in ROWS) / 1000


def priced_by_length(request):
    size = len(request.messages[-1]["content"])
    return Reply('{"label": "a"}', usage=Usage(1, size, 1, size / 1000))


def labeller(settings=None, **options):
    label = FlockAgent("label", description="Label it.", input="text", output="label", **settings or {})
    return Flock(model=ScriptedModel(priced_by_length), agents=[label], **options)


def test_with_nothing_to_go_by_it_shows_the_prompts_and_says_so(journal):
    found = (flock := labeller(journal=journal)).estimate("label", ROWS)
    assert (found.rows, found.cached, found.calls, found.cost, found.high) == (100, 0, None, None, None)
    assert "cannot be known" in found.basis
    assert len(found.prompts) == 3 and found.prompts[0].startswith("Label it.") and "text: word" in found.prompts[0]
    assert not flock.model.requests
    assert Journal(journal).runs() == Journal(journal).runs(evaluations=True) == []


def test_it_goes_by_earlier_runs_of_the_flock_as_it_is(journal):
    flock = labeller(journal=journal)
    list(flock.run_batch("label", ROWS[::20]))
    found = flock.estimate("label", pandas.DataFrame(ROWS))
    assert (found.calls, found.basis) == (100, "It goes by 5 earlier run(s).")
    assert found.cost == pytest.approx(COST, rel=0.05)
    flock.agents["label"].description = "Label it at length."
    assert flock.estimate("label", ROWS).cost is None


def test_cached_rows_are_free(journal):
    flock = labeller(journal=journal, cache=True)
    list(flock.run_batch("label", ROWS[:60]))
    found = flock.estimate("label", [*ROWS, ROWS[0]])
    assert (found.cached, found.calls, len(flock.model.requests)) == (60, 41, 60)
    found = flock.estimate("label", ROWS[:60])
    assert (found.calls, found.cost, found.high) == (0, 0, 0)
    assert flock.estimate("label", ROWS, owner="ada").cached == 0


def test_none_of_the_applications_code_runs():
    ran = []

    def note(text: str) -> str:
        ran.append(text)
        return text

    class Watch(FlockModule):
        def on_initialize(self, agent, inputs, context):
            ran.append("module")

    class Own(FlockRouter):
        def route(self, agent, result, context):
            ran.append("router")

    flocks = [
        Flock(agents=[agent(name="label", output="label")(note)], cache=True),
        labeller({"tools": [note], "pure": True}, cache=True),
        labeller({"modules": [Watch()]}, cache=True),
        labeller({"router": Own()}, cache=True),
        labeller({"instructions": lambda context: note("instructions")}, cache=True),
        labeller(modules=[Watch()], cache=True),
        labeller(guards=[Guard(input=lambda values: not note(""))], deps_for=lambda *_: note("deps"), cache=True),
    ]
    for flock in flocks:
        list(flock.run_batch("label", ROWS[:2]))
        ran.clear()
        flock.estimate("label", ROWS[:4])
        assert ran == []


def test_a_fan_outs_first_prompts_are_its_items():
    flock = labeller()
    flock.add_agent(MapAgent("all", agent=flock.agents["label"], over="texts", item="text", into="labels"))
    assert "text: first" in flock.estimate("all", [{"texts": ["first", "second"]}]).prompts[0]


@pytest.mark.parametrize("cache", [False, True])
def test_the_job_reuses_the_sample(cache):
    flock = labeller(cache=cache)
    found = flock.estimate("label", ROWS, sample=20)
    assert (found.calls, len(flock.model.requests)) == (100, 20)
    assert found.cost == pytest.approx(COST, rel=0.01)
    flock.estimate("label", ROWS, sample=20)
    assert [row.result.label for row in flock.run_batch("label", ROWS)] == ["a"] * 100
    assert len(flock.model.requests) == 100


def test_so_does_an_evaluation():
    rows = [row | {"label": "a"} for row in ROWS]
    (flock := labeller()).estimate("label", rows, sample=20)
    assert evaluate(flock, rows).usage.calls == 80


@pytest.mark.parametrize("batch_id", [None, "mails"])
def test_a_sampled_rows_tool_acts_once(journal, batch_id):
    sent = []

    def send(text: str) -> str:
        sent.append(text)
        return "Sent."

    def answer(request):
        return {"label": "a"} if request.messages[-1]["role"] == "tool" else tool_call("send", text="Hello")

    def mailer():
        flock = labeller({"tools": [send]}, journal=journal)
        flock.model = ScriptedModel(answer)
        return flock

    rows = ROWS[:3] * 3
    flock = mailer()
    assert flock.estimate("label", rows, sample=5, batch_id=batch_id).calls == 18
    list((mailer() if batch_id else flock).run_batch("label", rows, batch_id=batch_id))
    assert len(sent) == 9


def test_a_sample_is_not_reused_after_an_edit():
    flock = labeller()
    flock.estimate("label", ROWS[:5], sample=5)
    flock.agents["label"].description = "Label it at length."
    list(flock.run_batch("label", ROWS[:5]))
    assert len(flock.model.requests) == 10


def test_a_model_without_a_price_gives_calls_but_no_cost():
    flock = labeller()
    flock.model = ScriptedModel(lambda _: {"label": "a"}, usage=Usage(1, 10, 5, None))
    found = flock.estimate("label", ROWS, sample=5)
    assert (found.calls, found.tokens, found.cost) == (100, 1500, None)
    assert "no price" in found.basis


def test_odd_jobs():
    assert labeller().estimate("label", []).cost == 0
    assert labeller().estimate("label", iter(ROWS), sample=500).high == pytest.approx(COST)
    assert labeller().estimate("label", ["no row", {}, None], sample=2).cost is None
    with pytest.raises(WiringError, match="sample"):
        labeller().estimate("label", ROWS, sample=-1)
    with pytest.raises(LimitError, match="max_calls=3"):
        labeller().estimate("label", ROWS, sample=20, limits=Limits(max_calls=3))


def test_the_interval_holds_the_cost_of_the_mmlu_replay(shared):
    measure = runpy.run_path(Path(__file__).parents[2] / "benchmarks/estimate.py")["measure"]
    truth, draws = measure(shared / "data/cascades", "gpt-4o", sample=20, draws=20)
    assert sum(draw.low <= truth <= draw.high for draw in draws) >= 17
    assert all(draw.high < 1.5 * truth for draw in draws)
