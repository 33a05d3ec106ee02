import json
import math
import random
import re
from datetime import date
from xml.etree import ElementTree

import pandas
import pytest
from scipy.stats import binomtest

from flock import Flock, FlockAgent, FlockError, InputError, LimitError, Limits, ModelError, WiringError, agent
from flock.agents import HumanAgent
from flock.evaluation import Difference, Score, close, contains, evaluate, exact, overlap, route
from flock.messages import Usage
from flock.routers import DefaultRouter, LLMRouter
from flock.testing import ScriptedModel


def obedient(request):
    """The message says what to decide: a name and a confidence."""
    name, confidence = request.messages[-1]["content"].split()[1:3]
    if name == "crash":
        return ModelError("The server fell over.")
    return {"next_agent": name, "confidence": float(confidence), "reasoning": ""}


def desk(reply=obedient, fallback=None, **options):
    def team(name):
        return agent(name=name, output="team")(lambda text: name)

    router = LLMRouter(candidates=["cards", "loans", "person"], fallback_agent=fallback)
    agents = [FlockAgent("desk", input="text", router=router), team("cards"), team("loans")]
    model = ScriptedModel(reply, usage=Usage(1, 10, 5, 0.25))
    return Flock("bank", model=model, agents=[*agents, HumanAgent("person", input="text", output="team")], **options)


def rows(*pairs):
    return [{"text": text, "route": label, "team": label} for text, label in pairs]


MIXED = rows(
    ("cards 0.9", "cards"),
    ("cards 0.6", "loans"),
    ("loans 0.9", "cards"),
    ("loans 0.7", "loans"),
    ("cards 0.1", "cards"),
    ("crash 1", "cards"),
    ("person 0.8", "person"),
    ("finish 1", "loans"),
)


def echo(annotation="str"):
    def evaluate(text):
        return json.loads(text)

    return Flock(agents=[agent(name="echo", output=f"answer: {annotation}" if annotation else "answer")(evaluate)])


def test_every_row_counts_however_its_run_ends():
    report = evaluate(desk(), MIXED)
    assert {name: score.mean for name, score in report.scores.items()} == {"route": 3 / 8, "exact:team": 2 / 8}
    assert report.statuses == {"finished": 5, "unsure": 1, "failed": 1, "paused": 1}
    assert report.confusion == {
        "cards": {"(failed)": 1, "cards": 1, "loans": 1, "unsure": 1},
        "loans": {"cards": 1, "finish": 1, "loans": 1},
        "person": {"person": 1},
    }
    assert (report.usage.calls, report.usage.cost) == (7, 1.75)
    assert [case.place for case in report.worst(3)] == ["Row 8", "Row 3", "Row 2"]
    assert "The server fell over." in report.cases[5].faults[0]


@pytest.mark.parametrize("fallback", [None, "cards"])
def test_coverage_is_of_all_rows_and_leaves_out_doubts(fallback):
    assert evaluate(desk(fallback=fallback), MIXED).coverage == [
        (1, 1 / 8, 1),
        (0.9, 3 / 8, 2 / 3),
        (0.8, 4 / 8, 2 / 4),
        (0.7, 5 / 8, 2 / 5),
        (0.6, 6 / 8, 3 / 6),
    ]


def test_a_second_evaluation_is_free(journal):
    first = evaluate(flock := desk(), MIXED[:4])
    second = evaluate(flock, MIXED[:4])
    assert (first.usage.calls, second.usage.calls, second.reused, second.scores) == (4, 0, 4, first.scores)
    assert evaluate(flock, MIXED[:4], cache=False).usage.calls == 4
    assert not flock.cache
    assert [evaluate(desk(journal=journal), MIXED[:4]).usage.calls for _ in range(2)] == [4, 0]


def test_what_stops_the_batch_gives_no_partial_score():
    with pytest.raises(LimitError, match="max_calls=3"):
        evaluate(desk(), MIXED, limits=Limits(max_calls=3))
    with pytest.raises(ModelError, match="bad key"):
        evaluate(desk(lambda _: ModelError("bad key", affects_all=True)), MIXED[:1])


def test_labels_never_reach_the_flock():
    class Peek(FlockAgent):
        input, output = "text, team: str | None", "team: str"

        def evaluate(self, inputs):
            return {"team": inputs["team"] or self.context.state.get("note", "unknown")}

    report = evaluate(Flock(agents=[Peek()]), [{"text": "a", "team": "cards", "note": "cards"}])
    assert report.cases[0].faults == ("exact:team: expected 'cards', got 'unknown'",)


def test_the_route_scored_is_that_of_the_first_agent_with_a_choice():
    flock = desk()
    flock.add_agent(FlockAgent("door", router=DefaultRouter(hand_off="desk")))
    assert evaluate(flock, MIXED[:1], route(), start_agent="door").confusion == {"cards": {"cards": 1}}
    assert evaluate(flock, MIXED[:1], route(at="door"), start_agent="door").confusion == {"cards": {"desk": 1}}


@pytest.mark.parametrize(
    ("annotation", "got", "metric", "label", "score"),
    [
        ("str", "New  York", exact, " new york", 1),
        ("str", "007", exact, "7", 0),
        ("str", "7", exact, 7, 1),
        ("int", 1200, exact, "1200", 1),
        ("", 3, exact, "3.0", 1),
        ("", True, exact, "yes", 1),
        ("bool", False, exact, "yes", 0),
        ("set[int]", [1, 2], exact, "[2, 1]", 1),
        ("date", "2024-01-31", exact, date(2024, 1, 31), 1),
        ("int | None", None, exact, "", 1),
        ("str | None", "None", exact, None, 0),
        ("str", "Please FREEZE it.", contains, "freeze", 1),
        ("str", "Please wait.", contains, "freeze", 0),
        ("str", "the red card", overlap, "A red card, lost", 4 / 7),
        ("str", "मैं किताब", overlap, "मौ किताब", 1 / 2),
        ("str", "我喜欢猫。", overlap, "我喜欢狗", 3 / 4),
        ("list[str]", ["one\ntwo", "three"], overlap, "one two three", 1),
        ("list[str]", ['Say "hi"'], contains, 'say "hi"', 1),
        ("str | None", None, contains, "null", 0),
        ("list[str]", ["Red", "green"], exact, '["red", "Green"]', 1),
        ("list[str]", ["red", "green"], exact, '["red"]', 0),
        ("float", 100.9, close, "100", 1),
        ("float", 102, close, 100, 0),
        ("str", "many", close, 100, 0),
    ],
)
def test_built_in_metrics(annotation, got, metric, label, score):
    report = evaluate(echo(annotation), [{"text": json.dumps(got), "gold": label}], metric("answer", "gold"))
    assert report.statuses == {"finished": 1}
    assert report.cases[0].score == pytest.approx(score)


def test_a_negative_tolerance_is_refused():
    with pytest.raises(WiringError, match="0 or more"):
        close("answer", absolute=-1)


def test_a_data_frame_scores_as_its_rows_do():
    assert evaluate(desk(), pandas.DataFrame(MIXED)).scores["route"].mean == 3 / 8


def test_a_row_that_is_rightly_left_unrouted_is_no_worst_case():
    report = evaluate(desk(), rows(("cards 0.1", "unsure"), ("cards 0.1", "cards")), route())
    assert [case.score for case in report.cases] == [1, 0]
    assert [case.place for case in report.worst()] == ["Row 2"]


def test_a_metric_of_ones_own_sees_the_row_and_only_finished_runs():
    def half(row, result):
        return (result.get("team") == row["team"]) / 2

    assert [case.score for case in evaluate(desk(), MIXED, half).cases] == [0.5, 0, 0, 0.5, 0, 0, 0, 0]


@pytest.mark.parametrize(
    ("metrics", "error", "message"),
    [
        (exact("tean"), WiringError, "Did you mean 'team'"),
        (exact("team", "teams"), InputError, "'teams' is missing"),
        (route(at="dsk"), WiringError, "Did you mean 'desk'"),
        ("exact", WiringError, "A metric is built in"),
        ([], WiringError, "at least one metric"),
        (lambda row: 1, WiringError, r"must take \(row, result\)"),
        ([route(), route("team")], WiringError, "Two metrics"),
        (lambda row, result: None, WiringError, "Row 1.*gave None"),
        (lambda row, result: math.nan, WiringError, "gave nan"),
        (lambda row, result: 1 / 0, FlockError, "Row 1.*ZeroDivisionError"),
    ],
)
def test_a_faulty_metric_is_named(metrics, error, message):
    with pytest.raises(error, match=message):
        evaluate(desk(), MIXED[:1], metrics)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ([], "no rows"),
        ({"text": "a"}, "a list of dicts"),
        ([("a", "cards")], "Row 1 is not a dict"),
        ([{"text": "a", "category": "x"}], "name the metrics"),
        ([*MIXED, {"text": "a", "route": "card", "team": "x"}], "Row 9, column 'route'.*Did you mean 'cards'"),
        ([*MIXED, {"text": "a", "team": "x"}], "Row 9, column 'route': The label is empty"),
        ([*MIXED, {"text": "a", "route": "cards", "team": math.nan}], "Row 9, column 'team': The label is empty"),
        (pandas.DataFrame([*MIXED, {"route": "cards", "team": "x"}]), "Row 9: it lacks 'text'"),
        ([*MIXED, {"route": "cards", "team": "x"}], "Row 9: it lacks 'text'"),
    ],
)
def test_faulty_rows_are_refused_before_any_call(data, message):
    with pytest.raises(InputError, match=message):
        evaluate(flock := desk(), data)
    assert not flock.model.requests


def test_a_file_as_a_spreadsheet_saves_it(tmp_path):
    (path := tmp_path / "rows.csv").write_text("\ufeffText;Route\r\ncards 1;Cards \r\n;\r\ncards 1;LOANS\r\n")
    report = evaluate(desk(), path)
    assert [(case.place, case.score) for case in report.cases] == [("Line 2", 1), ("Line 4", 0)]
    path.write_text("text,route\ncards 1,cards\ncards 1,\ncards 1,lones\n")
    with pytest.raises(InputError, match=r"(?s)2 row\(s\).*Line 3.*Line 4.*'loans'"):
        evaluate(desk(), path)


def test_two_variants_are_compared_row_by_row():
    always_cards = desk(lambda _: {"next_agent": "cards", "confidence": 1, "reasoning": ""})
    before, after = evaluate(desk(), MIXED), evaluate(always_cards, MIXED)
    change = after.against(before).differences["route"]
    assert (change.mean, change.better, change.worse, change.p_value) == (1 / 8, 3, 2, pytest.approx(1))
    assert "+12.5 points" in str(after.against(before))
    with pytest.raises(InputError, match="same rows"):
        after.against(evaluate(desk(), MIXED[::-1]))


def test_intervals_and_the_test_agree_with_scipy():
    rng = random.Random(0)
    for count in (1, 2, 7, 100, 3000):
        for right in {0, count, rng.randint(0, count), count // 2}:
            values, known = [1] * right + [0] * (count - right), binomtest(right, count)
            score = Score.of(values)
            assert (score.low, score.high) == pytest.approx(known.proportion_ci(method="wilson"), abs=1e-9)
            assert Difference.of([1 - value for value in values], values).p_value == pytest.approx(known.pvalue)


@pytest.mark.parametrize(("count", "gain", "loss"), [(20, 0.1, 0), (60, 0.15, 0.05), (200, 0.3, 0.3)])
def test_the_paired_interval_covers_the_truth(count, gain, loss):
    rng, covered = random.Random(0), 0
    for _ in range(500):
        pairs = rng.choices([(0, 1), (1, 0), (1, 1)], [gain, loss, 1 - gain - loss], k=count)
        change = Difference.of(*zip(*pairs, strict=True))
        covered += change.low <= gain - loss <= change.high
    assert covered >= 465


def test_text_stays_text_in_every_form_of_a_report(tmp_path):
    hostile = "<script>alert(1)</script>[bold]\x1b[2J"
    flock = desk()
    flock.name = hostile
    report = evaluate(flock, [*MIXED, *rows((f"cards 1 {hostile}", "loans"))])
    for suffix in ("html", "json", "svg"):
        report.save(tmp_path / f"report.{suffix}")
    assert "<script" not in report._repr_html_()
    assert report._repr_html_() in (tmp_path / "report.html").read_text()
    assert "</script>[bold]\\x1b" in str(report)
    assert len(ElementTree.parse(tmp_path / "report.svg").findall(".//{*}circle")) == len(report.coverage)
    assert len(json.loads((tmp_path / "report.json").read_text())["cases"]) == 9


def test_many_routes_are_shown_as_their_commonest_confusions():
    names = [f"team{number}" for number in range(30)]
    first = FlockAgent("desk", input="text", router=LLMRouter())
    flock = Flock(model=ScriptedModel(obedient), agents=[first, *map(FlockAgent, names)])
    report = evaluate(flock, [{"text": "team0 1", "route": name} for name in [*names, "team7"]])
    assert re.search(r"most often confused\n.*\n.*\nteam7 +team0 +2", str(report))
