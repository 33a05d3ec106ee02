"""What `--out` may replace, and how rows and exit statuses show what is not a plain success."""

import csv
import json
import os
import time
from pathlib import Path

import pytest

from flock.tables import read_rows

APP = """
    import os, time

    @agent(output="y")
    def double(x: int) -> int:
        open("calls", "a").write("x")
        while os.path.exists("hold"):
            time.sleep(0.01)
        if os.path.exists(f"stop-{x}"):
            raise ModelError("A wrong key.", affects_all=True)
        if os.path.exists("broken"):
            raise ValueError("Broken.")
        from rates import RATE
        return x * RATE

    flock = Flock(agents=[double])
"""
BATCH = ("run", "app.py", "--inputs", "in.csv", "--concurrency", "1")
TO_FILE = (*BATCH, "--out", "out.csv")


@pytest.fixture(autouse=True)
def app(flockctl):
    flockctl.write(APP)
    Path("rates.py").write_text("RATE = 2")
    Path("in.csv").write_text("x\n1\n2\n3\n")


def column(path, name="status"):
    return [row.values[name] for row in read_rows(path, {}, [])]


@pytest.mark.parametrize("out", ["out.csv", "out.jsonl", "out.xlsx", "out.parquet"])
def test_its_own_file_is_replaced_with_or_without_the_record(flockctl, out):
    assert flockctl(*BATCH, "--out", out).exit_code == 0
    Path(out).chmod(0o600)
    assert flockctl(*BATCH, "--out", out, "--limit", "2").exit_code == 0
    assert column(out) == ["finished"] * 2 and Path(out).stat().st_mode & 0o777 == 0o600
    Path(f".{out}.flock").unlink()
    assert flockctl(*BATCH, "--out", out).exit_code == 0
    assert len(column(out)) == 3 and not list(Path().glob("*partial*"))


@pytest.mark.parametrize("has_record", [True, False])
def test_results_that_someone_labelled_are_replaced_only_on_request(flockctl, has_record):
    flockctl(*TO_FILE)
    labelled = Path("out.csv").read_text().replace("\n", ",label\n")
    Path("out.csv").write_text(labelled)
    if not has_record:
        Path(".out.csv.flock").unlink()
    refused = flockctl(*TO_FILE)
    assert refused.exit_code == 2 and "--overwrite" in refused.stderr
    assert (Path("out.csv").read_text(), Path("calls").read_text()) == (labelled, "xxx")
    assert flockctl(*TO_FILE, "--overwrite").exit_code == 0 and "label" not in Path("out.csv").read_text()


@pytest.mark.parametrize("command", [TO_FILE, ("run", "app.py", "--set", "x=1", "--out", "out.csv")])
def test_good_results_are_not_replaced_by_none(flockctl, command):
    flockctl(*command)
    Path("broken").touch()
    failed = flockctl(*command)
    assert failed.exit_code == 1 and "out.flock-partial.csv" in failed.stderr
    assert (column("out.csv")[0], column("out.flock-partial.csv")[0]) == ("finished", "failed")
    flockctl(*command, "--overwrite")
    assert column("out.csv")[0] == "failed"


def test_a_stopped_batch_keeps_both_the_old_file_and_its_own_rows(flockctl):
    flockctl(*TO_FILE)
    Path("stop-2").touch()
    assert flockctl(*TO_FILE, "--no-journal").exit_code == 1
    assert (column("out.csv"), column("out.flock-partial.csv")) == (["finished"] * 3, ["finished", "failed"])


def test_a_second_command_is_refused_and_a_file_put_there_meanwhile_stays(flockctl):
    Path("hold").touch()
    first = flockctl.spawn(*TO_FILE)
    while not Path("calls").exists():
        assert first.poll() is None
        time.sleep(0.01)
    second = flockctl(*TO_FILE)
    assert second.exit_code == 1 and "Another command" in second.stderr and not Path("out.csv").exists()
    Path("out.csv").write_text("mine")
    Path("hold").unlink()
    assert "--overwrite" in first.communicate()[1]
    assert (Path("out.csv").read_text(), column("out.flock-partial.csv")) == ("mine", ["finished"] * 3)


def test_a_link_is_written_through_and_a_pipe_is_refused(flockctl):
    Path("out.csv").symlink_to("real.csv")
    flockctl(*TO_FILE)
    assert Path("out.csv").is_symlink() and len(column("real.csv")) == 3
    os.mkfifo("pipe.csv")
    assert flockctl(*BATCH, "--out", "pipe.csv", "--overwrite").exit_code == 2


def test_an_evaluation_replaces_only_its_own_report(flockctl):
    Path("labelled.csv").write_text("x,y\n1,2\n")
    Path("page.html").write_text("mine")
    command = ("eval", "app.py", "--inputs", "labelled.csv", "--out", "page.html")
    assert (flockctl(*command).exit_code, Path("page.html").read_text()) == (2, "mine")
    assert [flockctl(*command, *flags).exit_code for flags in (["--overwrite"], [])] == [0, 0]


@pytest.mark.parametrize("named", [(), ("--batch", "march")])
@pytest.mark.parametrize("rate", [2, 1000])
def test_rows_from_before_an_edit_to_a_module_are_kept_and_marked(flockctl, named, rate):
    Path("stop-3").touch()
    assert flockctl.spawn(*BATCH, *named).wait() == 1
    Path("stop-3").unlink()
    Path("rates.py").write_text(f"RATE = {rate}")
    again = flockctl.spawn(*BATCH, *named)
    rows = [json.loads(line) for line in again.communicate()[0].splitlines()]
    notes = None if rate == 2 else ["outdated: This row ran before a change to the module rates."]
    assert [(row["y"], row.get("notes")) for row in rows] == [(2, notes), (4, notes), (3 * rate, None)]
    assert again.returncode == (4 if notes else 0)


@pytest.mark.parametrize("outcome", ["unsure", "exhausted"])
def test_an_answer_that_was_not_accepted_is_no_success(flockctl, outcome):
    flockctl.write(f"""
        router = DefaultRouter(hand_off=lambda context, result: HandOffRequest(outcome="{outcome}"))
        flock = Flock(agents=[agent(output="y", router=router, name="same")(lambda x: x)])
    """)
    single = flockctl("run", "app.py", "--set", "x=1")
    assert (single.exit_code, flockctl(*BATCH).exit_code) == (4, 4) and outcome in single.stderr


@pytest.mark.parametrize(("output", "name"), [("y", "notes"), ("notes", "run.notes")])
def test_a_table_shows_the_notes_without_taking_an_outputs_name(flockctl, output, name):
    for version in (1, 2):
        flockctl.write(f"flock = Flock(agents=[agent(output='{output}', name='a')(lambda x: {version})])")
        flockctl(*TO_FILE, "--batch", "march")
    row = next(csv.DictReader(Path("out.csv").read_text("utf-8-sig").splitlines()))
    assert row[output] == "1" and json.loads(row[name])[0].startswith("outdated: ")


@pytest.mark.parametrize("command", [("runs",), ("prune", "--keep", "0"), BATCH])
def test_an_empty_journal_path_never_stands_for_the_default(flockctl, monkeypatch, command):
    flockctl(*BATCH)
    assert "--journal is empty" in flockctl(*command, "--journal", "").stderr
    monkeypatch.setenv("FLOCK_JOURNAL", "")
    assert "$FLOCK_JOURNAL is empty" in flockctl(*command).stderr
    monkeypatch.delenv("FLOCK_JOURNAL")
    assert len(flockctl("runs").rows) == 3
