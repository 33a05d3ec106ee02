"""Repeated rows, comparisons, saved reports, judges, and what keeps an evaluation apart from traffic."""

import itertools
import json
from pathlib import Path
from xml.etree import ElementTree

import pytest
from scipy.stats import binomtest

from flock import Flock, FlockAgent, FlockContext, InputError, LimitError, Limits, OutputError, WiringError, agent
from flock.agents import HumanAgent, TextAgent
from flock.evaluation import Comparison, Report, compare, contains, evaluate, judge
from flock.journal import Journal
from flock.journal.reports.listings import Browser
from flock.journal.reports.reviews import Reviews
from flock.journal.reports.statistics import by_agent, over_time
from flock.messages import Usage
from flock.models import Cascade
from flock.routers import LLMRouter
from flock.testing import ScriptedModel

TOSSES = [{"topic": "a coin", "side": "heads"}] * 100
NUMBERS = [{"number": number, "is_even": number % 2 == 0} for number in range(20)]
POLITE = "The reply is polite."


def coin(router=None, **options):
    sides = itertools.cycle(["heads", "tails"])
    toss = FlockAgent("toss", input="topic", output="side: Literal['heads', 'tails']", router=router)
    return Flock(model=ScriptedModel(lambda _: {"side": next(sides)}), agents=[toss], **options)


def parity(right_below, cost=0.01, **options):
    def answer(request):
        number = int(request.messages[-1]["content"].split()[-1])
        return {"is_even": (number % 2 == 0) == (number < right_below)}

    model = ScriptedModel(answer, name=f"below {right_below}", usage=Usage(1, 10, 5, cost))
    return Flock(model=model, agents=[FlockAgent("parity", input="number: int", output="is_even: bool")], **options)


def chat(reply="Thank you.", verdict=None):
    def answer(request):
        if not request.schema:
            return reply
        return verdict or {"passed": "Thank" in request.messages[-1]["content"], "reason": "It is curt."}

    return Flock(model=ScriptedModel(answer), agents=[TextAgent("chat")])


def test_repeated_rows_are_separate_samples_and_free_the_second_time(either_store):
    first, second = (evaluate(coin(journal=either_store), TOSSES) for _ in range(2))
    assert first.scores["exact:side"].mean == 0.5
    assert (first.usage.calls, second.usage.calls) == (100, 0)
    assert [case.predictions for case in second.cases] == [case.predictions for case in first.cases]
    assert evaluate(coin(journal=either_store), [{"topic": "new", "side": "heads"}, *TOSSES]).usage.calls == 1


@pytest.mark.parametrize("batch_id", [None, "tosses"])
def test_so_are_the_rows_of_a_batch_that_differ_only_in_a_number(journal, batch_id):
    flock = coin(cache=True, journal=journal)
    rows = [{"topic": "a coin", "trial": number} for number in range(6)]
    first = [row.result.side for row in flock.run_batch("toss", rows, concurrency=1, batch_id=batch_id)]
    assert first == ["heads", "tails"] * 3 == [row.result.side for row in flock.run_batch("toss", rows)]
    assert len(flock.model.requests) == 6


def test_a_resumed_row_stays_its_own_sample():
    flock = coin(cache=True)
    flock.add_agent(HumanAgent("ask", output="topic", router="toss"))
    paused = [outcome.result.run for outcome in flock.run_batch("ask", [{}, {}])]
    assert [flock.resume(run, {"topic": "a coin"}).side for run in paused] == ["heads", "tails"]


def test_variants_are_compared_with_the_first_and_p_values_are_corrected():
    found = compare({"poor": parity(10), "fair": parity(14), "good": parity(20, cost=0.1)}, NUMBERS)
    fair, good = (found.changes[name]["exact:is_even"] for name in ("fair", "good"))
    assert (fair.mean, good.mean) == pytest.approx((0.2, 0.5))
    assert (fair.corrected_p, good.corrected_p) == pytest.approx((binomtest(4, 4).pvalue, 2 * binomtest(10, 10).pvalue))
    frame = found.to_pandas().set_index("variant")
    assert list(frame["mean"]) == [0.5, 0.7, 1]
    assert list(frame["cost"]) == pytest.approx([0.2, 0.2, 2])
    assert frame["change.corrected_p"]["good"] == good.corrected_p
    assert all(text in str(found) for text in ("+50.0 points", "0.0039", "$2.00"))
    assert len(ElementTree.fromstring(found.plot()).findall(".//{*}circle")) == 3


def test_a_variants_name_stays_text():
    found = compare({"<script>": parity(10)}, NUMBERS)
    assert "<script" not in found._repr_html_() and "&lt;script" in found.plot()


def test_cost_is_as_if_nothing_were_cached(journal):
    def variants():
        cascade = parity(20, journal=journal)
        cascade.model = Cascade([parity(10).model, cascade.model])
        return {"alone": parity(20, journal=journal), "cascade": cascade}

    first, second = (compare(variants(), NUMBERS) for _ in range(2))
    assert [report.usage.calls for report in second.reports.values()] == [0, 0]
    assert list(second.to_pandas()["cost"]) == pytest.approx(list(first.to_pandas()["cost"]))
    assert second.before.uncached.calls == 20 <= second.after.uncached.calls


def test_the_repeats_of_a_row_count_once():
    once, often = (evaluate(parity(10), NUMBERS, repeats=repeats) for repeats in (1, 5))
    assert (often.usage.calls, len(often.cases), often.scores) == (100, 100, once.scores)
    with pytest.raises(InputError, match="same rows"):
        often.against(once)


def test_limits_cover_all_variants_and_a_faulty_one_costs_nothing():
    with pytest.raises(LimitError, match="max_calls=30"):
        compare({"a": parity(10), "b": parity(20)}, NUMBERS, limits=Limits(max_calls=30))
    with pytest.raises(InputError, match="name the metrics"):
        compare({"a": (first := parity(10)), "b": coin()}, [row | {"topic": "t"} for row in NUMBERS])
    assert not first.model.requests


@pytest.mark.parametrize(
    ("variants", "options", "message"),
    [
        ({}, {}, "by name"),
        ([coin()], {}, "by name"),
        ({"a": 1}, {}, "a Flock"),
        ({"a": coin()}, {"repeats": 0}, "repeats"),
    ],
)
def test_a_mistaken_comparison_is_refused(variants, options, message):
    with pytest.raises(WiringError, match=message):
        compare(variants, TOSSES, **options)


def test_a_report_keeps_its_predictions_and_confusions_in_its_files(tmp_path):
    report = evaluate(parity(15), NUMBERS, repeats=2)
    assert report.confusion == {"true": {"true": 16, "false": 4}, "false": {"false": 14, "true": 6}}
    assert "Values of exact:is_even" in str(report)
    report.save(tmp_path / "report.json")
    loaded = Report.load(tmp_path / "report.json")
    assert (loaded.to_dict(), str(loaded)) == (report.to_dict(), str(report))
    assert loaded.to_pandas().equals(report.to_pandas())
    assert list(loaded.to_pandas()["case.predicted.is_even"][14:17]) == [True, True, False]


def test_a_comparison_is_saved_and_loaded(tmp_path):
    found = compare({"a": parity(10), "b": parity(14), "c": parity(20)}, NUMBERS)
    found.save(tmp_path / "all.json")
    found.save(tmp_path / "all.csv")
    assert str(Comparison.load(tmp_path / "all.json")) == str(found)
    assert "b.predicted.is_even" in (tmp_path / "all.csv").read_text()


@pytest.mark.parametrize("release", ["v0_1", "v0_2"])
def test_a_released_report_loads(release):
    report = Report.load(Path(__file__).parents[1] / "released" / release / "stored/evaluation.json")
    assert (report.scores["route"].mean, report.confusion["loans"]) == (0.75, {"cards": 1, "loans": 1})
    assert report.to_pandas()["case.run"].notna().all()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("{", "is not as"),
        ("[]", "is not as"),
        ('{"format": 1, "cases": [{"run": 1}], "name": ""}', "is not as"),
        ('{"format": 9}', "newer"),
    ],
)
def test_a_file_that_is_no_report_is_named(tmp_path, text, message):
    (path := tmp_path / "other.json").write_text(text)
    with pytest.raises(InputError, match=message):
        Report.load(path)


def test_an_owner_and_deps_reach_the_runs():
    @agent(output="seen")
    def look(text, context: FlockContext):
        return f"{context.owner} {context.deps} {context.is_evaluation}"

    report = evaluate(Flock(agents=[look]), [{"text": "a", "seen": "ada shop True"}], owner="ada", deps="shop")
    assert report.cases[0].score == 1


def test_a_row_may_hold_a_conversation(tmp_path):
    earlier = [{"role": "user", "content": "I am Ada."}, {"role": "assistant", "content": "Hello."}]
    rows = [{"messages": messages, "message": "Who am I?", "reply": "Ada"} for messages in (earlier, None)]
    (path := tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    flock = Flock(model=ScriptedModel(lambda request: request.messages[0]["content"]), agents=[TextAgent("chat")])
    for data in (rows, path):
        assert [case.score for case in evaluate(flock, data, contains("reply")).cases] == [1, 0]
    with pytest.raises(InputError, match=r"Row 2: messages\[0\]"):
        evaluate(flock, [rows[0], rows[0] | {"messages": [{"role": "bot"}]}], cache=False)
    assert len(flock.model.requests) == 2


def test_a_sentence_is_judged_by_the_first_variants_model():
    variants = {"kind": chat(), "curt": chat("No.")}
    first, second = (compare(variants, [{"message": "Help?"}], POLITE) for _ in range(2))
    assert [report.scores[POLITE].mean for report in first.reports.values()] == [1, 0]
    assert first.after.cases[0].faults == (f"{POLITE} (It is curt.)",)
    assert [len(flock.model.requests) for flock in variants.values()] == [3, 1]
    assert (first.after.usage.calls, first.after.uncached.calls, second.after.usage.calls) == (2, 1, 0)


def test_a_judge_has_its_own_model_counts_in_the_limits_and_never_fails_in_silence():
    rows = [{"message": "Help?", "hint": "Be kind"}]
    model = ScriptedModel([{"passed": False, "reason": ""}])
    assert evaluate(chat(), rows, judge(POLITE, model=model)).cases[0].score == 0
    assert "Be kind" in model.requests[0].messages[-1]["content"]
    with pytest.raises(LimitError):
        evaluate(chat(), rows, POLITE, limits=Limits(max_calls=1))
    with pytest.raises(OutputError, match="'judge'"):
        evaluate(chat(verdict="Perhaps."), rows, POLITE)


def test_an_evaluation_is_neither_traffic_nor_an_example(either_store):
    model = ScriptedModel(lambda _: {"next_agent": "person", "confidence": 0.9, "reasoning": ""})
    agents = [FlockAgent("desk", input="text", router=LLMRouter()), HumanAgent("person", input="text", output="reply")]
    flock = Flock(model=model, agents=agents, journal=either_store)
    real = flock.run("desk", {"text": "real"}).run.id
    (case,) = evaluate(flock, [{"text": "test", "route": "person"}]).cases
    fork = flock.fork(case.run_id, 0).run.id
    browser = Browser(either_store)
    assert [run.id for run in browser.runs()] == [found.row.id for found in browser.search()] == [real]
    assert [run.id for run in browser.runs(evaluations=True)] == [fork, case.run_id]
    assert (browser.statuses(), over_time(browser).total.count, by_agent(browser).runs) == ({"paused": 1}, 1, 1)
    assert [one.run_id for one in (*flock.questions(), *Reviews(browser, "flock").queue())] == [real, real]
    assert [decision.run_id for decision in browser.decisions("desk")] == [real]
    browser.correct(case.run_id, "desk", "person")
    assert [decision.run_id for decision in browser.decisions("desk")] == [case.run_id, real]


def test_a_cascade_learns_nothing_from_an_evaluation(journal):
    flock = parity(20, journal=journal)
    flock.model = Cascade([parity(10).model, flock.model])
    evaluate(flock, NUMBERS)
    assert not list(Journal(journal).savings())
    flock.run("parity", {"number": 1})
    assert Journal(journal).savings()["parity"].requests == 1
