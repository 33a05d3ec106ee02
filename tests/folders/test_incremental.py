import json
import math
import os
import random
import shutil

import pytest
from support.servers import http_error

from flock import FlockError, LimitError, Limits
from flock.folders import Plan

FILES = {"a.md": "Apples.", "b.md": "Bees.", "sub/c.md": "Cats."}
ORDER_FIELDS = ["number", "supplier", "items", "total", "approval"]


def stamps(folder):
    return {path: (path.stat().st_ino, path.stat().st_mtime_ns) for path in folder.rglob("*")}


@pytest.mark.parametrize(
    ("name", "plan", "data", "first", "edit", "output"),
    [
        ("summaries", {"shape": "map"}, "docs", 4, 1, "backups.summary.md"),
        ("report", {"shape": "reduce"}, "notes", 6, 2, "report.md"),
        ("table", {"shape": "table"}, "invoices", 6, 2, "inv-201.txt.json"),
        ("orders", {"shape": "map", "fields": ORDER_FIELDS}, "orders", 5, 1, "po-301.pdf.json"),
    ],
)
def test_the_examples_cost_what_the_manual_says(flow, name, plan, data, first, edit, output):
    flow.example(name, **plan)
    assert flow.calls() == first
    assert {body["temperature"] for body in flow.sent} == {0}
    before, written = stamps(flow.out), flow.outputs()
    for path in [flow.root / "prompt.md", *(flow.root / data).iterdir()]:
        os.utime(path, (1, 1))
    unchanged = flow.run()
    assert (flow.sent, unchanged.reused_calls, unchanged.changed, stamps(flow.out)) == ([], first, {}, before)

    edited = min((flow.root / data).iterdir())
    edited.write_bytes(edited.read_bytes() + (b"Total: 1\n" if name == "table" else b"\n% More.\n"))
    result = flow.run()
    assert (len(flow.sent), result.reused_calls, list(result.changed)) == (edit, first - edit, [edited.name])
    assert [path for path, text in flow.outputs().items() if text != written[path]] == result.written == [output]
    assert Plan.model_validate_json((flow.root / ".flock/plan.json").read_text()) == result.plan


def test_a_table_takes_the_labels_of_the_data(flow):
    flow.example("table", shape="table")
    proposed = ["Total", "invoice", "Invoice", "currency", "Due date", "Vendor"]
    flow.intercept = lambda text: {"columns": proposed} if text.count("File:") > 1 else None
    assert flow.run().answer.endswith("Columns: invoice, vendor, due_date, total.")
    row = {"invoice": "202", "vendor": "Hilltop Dairy", "due_date": "2026-03-09", "total": "$180.50"}
    assert json.loads(flow.outputs()["inv-202.txt.json"]) == row


def test_the_orchestrator_sees_nothing_of_the_files(flow):
    flow.create("map", FILES)
    flow.run()
    request = flow.sent[0]
    for folder in ("docs", "out", ".flock"):
        shutil.rmtree(flow.root / folder)
    flow.create("map", {"other.md": "Else."})
    flow.run()
    assert flow.sent[0] == request


def test_requests_differ_only_in_their_last_message(flow):
    flow.create("map", FILES)
    flow.run()
    assert len({json.dumps(body | {"messages": body["messages"][:-1]}) for body in flow.sent[1:]}) == 1


def test_additions_deletions_and_lost_outputs(flow):
    flow.create("map", FILES)
    flow.run()
    flow.write("docs/d.md", "Dogs.")
    assert flow.calls() == 1
    (flow.root / "docs/sub/c.md").unlink()
    (flow.out / "a.summary.md").unlink()
    result = flow.run()
    assert (flow.sent, result.removed, result.written) == ([], ["sub/c.summary.md"], ["a.summary.md"])
    assert sorted(os.listdir(flow.out)) == ["a.summary.md", "b.summary.md", "d.summary.md"]


@pytest.mark.parametrize("shape", ["map", "reduce"])
def test_only_a_plan_or_a_model_that_differs_redoes_the_work(flow, shape):
    flow.create(shape, FILES)
    first = flow.calls()
    prompt = (flow.root / "prompt.md").read_text()
    flow.write("prompt.md", f"Please. {prompt}")
    assert (flow.run().calls, flow.run().written) == ({"orchestrator": 1}, [])
    flow.create(shape, {}, f"In French. {prompt}", task="Do it in French.")
    assert flow.calls() == first
    assert flow.calls(model="openai/gpt-4o") == first


def test_a_new_naming_moves_the_outputs_at_no_worker_call(flow):
    flow.create("map", FILES)
    flow.run()
    flow.write("prompt.md", "Summarise `docs/` as `out/short/<name>.txt`.")
    assert flow.run().calls == {"orchestrator": 1}
    assert sorted(flow.outputs()) == ["short/a.txt", "short/b.txt", "short/sub/c.txt"]


def test_files_with_one_stem_get_an_output_each(flow):
    flow.create("map", {"a.md": "One.", "a.txt": "Two."})
    flow.run()
    assert sorted(flow.outputs()) == ["a.md.summary.md", "a.txt.summary.md"]


@pytest.mark.parametrize(("shape", "left"), [("map", 1), ("reduce", 2)])
def test_a_stopped_run_resumes(flow, shape, left):
    flow.create(shape, FILES)
    with pytest.raises(LimitError):
        flow.run(limits=Limits(max_calls=2))
    assert flow.calls() == left


def test_a_crash_during_a_write_leaves_the_old_output_and_is_mended(flow, monkeypatch):
    flow.create("map", {"a.md": "Apples."})
    flow.run()
    before = flow.outputs()
    flow.write("docs/a.md", "Apricots.")
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", lambda _: os.close(-1))
        assert "cannot be written" in flow.run().failures["a.md"]
    assert flow.outputs() == before
    assert (flow.run().written, flow.sent) == (["a.summary.md"], [])


@pytest.mark.parametrize(("shape", "again"), [("map", 1), ("reduce", 3)])
def test_a_failed_file_spares_the_rest_and_is_tried_again(flow, shape, again):
    flow.create(shape, FILES | {"broken.pdf": b"%PDF-1.4 and no more"} | {f"{n}.md": "Note." for n in range(20)})
    flow.intercept = lambda text: http_error(500) if "Bees" in text else None
    result = flow.run()
    assert sorted(result.failures) == ["b.md", "broken.pdf"]
    assert result.written and result.answer.endswith("2 failed.")
    flow.intercept = lambda text: None
    result = flow.run()
    assert (list(result.failures), len(flow.sent), len(result.written)) == (["broken.pdf"], again, 1)
    assert (list(flow.run().failures), flow.sent) == (["broken.pdf"], [])


def test_an_unreadable_file_or_a_missing_folder_loses_no_output(flow):
    flow.create("map", FILES)
    flow.run()
    before = flow.outputs()
    (flow.root / "docs/a.md").unlink()
    os.mkfifo(flow.root / "docs/a.md")
    assert flow.run().failures == {"a.md": "It is not a regular file."}
    shutil.rmtree(flow.root / "docs")
    with pytest.raises(FlockError, match="docs/, which is not there"):
        flow.run()
    assert flow.outputs() == before


def test_a_report_goes_with_its_last_input(flow):
    flow.create("reduce", {"a.md": "Apples."})
    flow.run()
    (flow.root / "docs/a.md").unlink()
    assert (flow.run().answer, flow.outputs()) == ("There are no files to read.", {})


def test_a_change_costs_few_calls_and_gives_what_a_fresh_run_does(flow):
    names, dice = [f"{number:03}.md" for number in range(120)], random.Random(1)
    flow.create("reduce", {name: f"Note {name}" for name in names})
    flow.run()
    for round, name in enumerate(dice.sample(names, 6)):
        if round % 3 == 2:
            (flow.root / "docs" / name).unlink()
        else:
            flow.write(f"docs/{name}{'.txt' * (round % 3)}", "Changed.")
        assert 1 <= flow.calls() <= (4 if round % 3 == 0 else math.log2(len(names)))
    report = flow.outputs()
    shutil.rmtree(flow.out)
    shutil.rmtree(flow.root / ".flock")
    flow.run()
    assert flow.outputs() == report


@pytest.mark.parametrize("shape", ["map", "reduce"])
def test_everything_is_read_and_every_request_fits_a_small_context(flow, shape):
    lines = [f"Zeile {number} ist schön." for number in range(600)]
    flow.create(shape, {"long.txt": "\n".join(lines)} | {f"{number}.md": "Short." for number in range(12)})
    flow.options = {"context_tokens": 2000}
    flow.intercept = lambda text: f"{hash(text)} " + "note " * 80
    assert "long.txt: too long" in flow.run().warnings[0]
    sent = [flow.text_of(body) for body in flow.sent[1:]]
    assert max(len(text.encode()) for text in sent) < 1600
    assert set(lines) <= {line for text in sent for line in text.splitlines()}
    flow.write("docs/long.txt", "\n".join([*lines, "Ende."]))
    flow.run()
    assert sum("Zeile" in flow.text_of(body) for body in flow.sent) == 1


def test_a_model_that_never_shortens_is_an_error(flow):
    flow.create("reduce", FILES)
    flow.options, flow.intercept = {"context_tokens": 2000}, lambda text: "word " * 250
    with pytest.raises(FlockError, match="does not shorten"):
        flow.run()


def test_a_question_is_answered_from_the_files(flow):
    flow.create("reduce", FILES, "What is in the docs folder?")
    flow.intercept = lambda text: "Nature." if text.count("From ") == 3 else None
    assert (flow.run().answer, flow.run().answer, flow.sent, flow.out.exists()) == ("Nature.", "Nature.", [], False)

    flow.create("reduce", {}, answer={"question": "How many?"})
    flow.intercept = lambda text: {"file": "All.", "answer": "Three."} if text.count("From ") == 3 else None
    assert (flow.run().answer, flow.outputs()) == ("Three.", {"report.md": "All.\n"})

    flow.create("map", {}, answer={"question": "Which one stings?"})
    flow.intercept = lambda text: "The bee." if text.count("From ") == 3 else None
    assert (flow.run().answer, len(flow.outputs()), "report.md" in flow.outputs()) == ("The bee.", 3, False)
