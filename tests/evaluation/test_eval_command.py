import json
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner
from support.documents import cells, workbook

from flock.cli import main
from flock.evaluation import Prompts
from flock.journal import Journal

APP = """
from flock import Flock, FlockAgent
from flock.testing import ScriptedModel

def answer(request):
    instructions, text, *_ = (message["content"] for message in request.messages)
    return "?" if "crash" in text else {"team": "loans" if "loan" in text and "Loans" in instructions else "cards"}

def is_short(row, result):
    return len(result.team) < 9

flock = Flock(model=ScriptedModel(answer), agents=[FlockAgent("sorter", input="text", output="team")])
"""


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path[:])
    Path("app.py").write_text(APP)
    Path("rows.csv").write_text("text,team,word\nmy card,cards,card\nmy loan,loans,card\n")
    return lambda *more: CliRunner().invoke(
        main, ["eval", "app.py", "--inputs", "rows.csv", *more], catch_exceptions=False
    )


def means(report):
    return {name: score["mean"] for name, score in report["scores"].items()}


def test_it_scores_a_file_and_is_free_the_second_time(run):
    first, second, afresh = (json.loads(done.stdout) for done in (run(), run(), run("--no-cache", "--limit", "1")))
    assert means(first) == means(second) == {"exact:team": 0.5}
    assert [report["usage"]["calls"] for report in (first, second, afresh)] == [2, 0, 1]


def test_metrics_are_named_on_the_command_line(run):
    done = run("--metric", "contains:team=word", "--metric", "app.py:is_short", "--out", "report.html")
    assert (done.exit_code, means(json.loads(done.stdout))) == (0, {"contains:team=word": 1, "is_short": 1})
    assert "is_short" in Path("report.html").read_text()


def test_saved_prompts_are_compared_with_the_flocks_own(run):
    Prompts(agents={"sorter": {"instructions": "Loans matter."}}).save("prompts.json")
    found = json.loads(run("--prompts", "prompts.json", "--against", "app.py").stdout)
    assert (found["differences"]["exact:team"]["mean"], means(found["after"])) == (0.5, {"exact:team": 1})


def test_a_failed_row_is_scored_and_sets_the_exit_status(run):
    Path("rows.csv").write_text("text,team\nmy card,cards\ncrash,cards\n")
    done = run()
    assert (done.exit_code, means(json.loads(done.stdout))) == (1, {"exact:team": 0.5})


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--metric", "exakt:team"], "Did you mean 'exact'"),
        (["--metric", "exact"], "name the output"),
        (["--metric", "route"], "no route to score"),
        (["--metric", "app.py:is_shrt"], "Did you mean 'is_short'"),
        (["--metric", "other.py:f"], "an existing file"),
        (["--out", "report.pdf"], ".html, .json, .svg"),
        (["--out", "nowhere/report.html"], "does not exist"),
        (["--prompts", "absent.json"], "cannot be read"),
        (["--inputs", "absent.csv"], "absent.csv"),
    ],
)
def test_a_mistake_gets_a_message(run, arguments, message):
    done = run(*arguments)
    assert (done.exit_code, done.stdout) == (2, "")
    assert message in done.stderr


def test_a_sheet_is_scored_and_its_rows_are_saved_as_a_workbook(run):
    rows = [["Labels"], ["text", "team"], ["=my card", "cards"]]
    Path("rows.xlsx").write_bytes(workbook(Old=[*rows[:2], ["my loan", "loans"]], New=rows))
    assert run("--inputs", "rows.xlsx", "--sheet", "New", "--out", "report.xlsx").exit_code == 0
    found = dict(zip(*cells("report.xlsx"), strict=True))
    assert found.items() >= {"case.place": "Row 3", "text": "=my card", "case.exact:team": 1}.items()
    assert run("--against", "app.py", "--out", "both.xlsx").exit_code == 0
    assert {"before.exact:team", "after.exact:team"} < set(cells("both.xlsx")[0])


def test_a_low_score_fails_the_command(run):
    assert run("--fail-under", "0.5").exit_code == 0
    done = run("--fail-under", "0.6", "--out", "report.json")
    assert (done.exit_code, Path("report.json").exists()) == (4, True)
    assert "exact:team is 50.0%" in done.stderr
    assert run("--fail-under", "60").exit_code == 2


def test_an_estimate_runs_only_its_sample_which_the_evaluation_reuses(run):
    Path("rows.csv").write_text("text,team\n" + "my card,cards\n" * 10)
    assert json.loads(run("--estimate", "--out", "report.json").stdout)["cost"] is None
    assert json.loads(run("--estimate", "--sample", "4").stdout)["calls"] == 10
    assert json.loads(run("--estimate").stdout).items() >= {"cached": 4, "calls": 6}.items()
    assert json.loads(run().stdout)["usage"]["calls"] == 6
    assert not Path("report.json").exists()
    assert run("--sample", "4").exit_code == run("--estimate", "--sample", "4", "--no-cache").exit_code == 2
    listed = [CliRunner().invoke(main, ["runs", *more]).stdout.count("\n") for more in ([], ["--evaluations"])]
    assert listed == [0, 14]


def test_a_batch_goes_on_from_its_estimates_sample(run):
    def command(*more):
        return CliRunner().invoke(main, ["run", "app.py", *more], catch_exceptions=False)

    Path("rows.csv").write_text("text\n" + "".join(f"card {number}\n" for number in range(10)))
    assert "text: hello" in json.loads(command("--set", "text=hello", "--estimate").stdout)["prompts"][0]
    assert json.loads(command("--inputs", "rows.csv", "--estimate", "--sample", "4").stdout)["calls"] == 10
    assert command("--inputs", "rows.csv").stdout.count("finished") == 10
    assert len(Journal(".flock/journal.db").runs()) == 10


def test_a_sentence_is_a_metric(run):
    Path("app.py").write_text(
        APP.replace(
            '    return "?"',
            "    if 'Judge' in instructions:\n        return {'passed': True, 'reason': ''}\n    return \"?\"",
        )
    )
    done = run("--metric", "The team fits the text.", "--owner", "ada")
    assert means(json.loads(done.stdout)) == {"The team fits the text.": 1}
