"""What must hold for the files that every release has stored of the same program."""

import json

from released.commands import run_batch_command, viewed_evaluation, write_batch_files
from released.dumps import restore_flow, restore_sqlite
from released.programs import flow_model
from temporalio.client import WorkflowHistory
from temporalio.worker import Replayer

from flock.folders import run_flow
from flock.temporal import FlockWorkflow

CALLS_FOR_AN_EDIT = {"summaries": 1, "report": 2}


def the_same_command_pays_only_for_the_other_rows(stored, folder):
    """The stored batch's process died at order 3."""
    write_batch_files(folder)
    restore_sqlite((stored / "command_line_batch.sql").read_text(), folder / "journal.db")
    done = run_batch_command(folder)
    receipts = [json.loads(line).get("receipt") for line in done.stdout.splitlines()]
    assert receipts == ["paid 1", None, "paid 2", "paid 2", "paid 3", "paid 4"], done.stderr
    assert (folder / "paid.txt").read_text().split() == ["3", "4"]


def the_viewer_shows_the_evaluation(stored, journal):
    page = viewed_evaluation(stored / "evaluation.json", journal)
    score_and_interval = ["75.0%", "30.1%", "95.4%"]
    usage_and_worst_case = ["60 tokens", "a loan to pay off my card"]
    assert [text for text in score_and_interval + usage_and_worst_case if text not in page] == []


def the_flow_pays_only_for_an_edit(stored, folder):
    name = stored.name
    root = restore_flow(stored, folder / name)
    result = run_flow(root, model=flow_model(name))
    assert (result.usage.calls, result.failures) == (0, {})
    assert texts_in(root / "out") == texts_in(stored / "out")
    (root / "docs/1.md").write_text("Edited.")
    assert run_flow(root, model=flow_model(name)).usage.calls == CALLS_FOR_AN_EDIT[name]


def texts_in(folder):
    return {path.name: path.read_text() for path in folder.iterdir()}


async def the_history_replays(file, run_id):
    history = WorkflowHistory.from_json(run_id, file.read_text())
    replayer = Replayer(workflows=[FlockWorkflow], build_id="test")
    replayed = await replayer.replay_workflow(history, raise_on_replay_failure=False)
    assert replayed.replay_failure is None
