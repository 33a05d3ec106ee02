"""What each release's `store.py` does in the same way."""

import tempfile
from pathlib import Path

from released.commands import CRASHED, run_batch_command, write_batch_files
from released.dumps import dump_flow, dump_sqlite
from released.programs import FLOWS, LABELLED, flow_model, sorting_flock

from flock.evaluation import evaluate
from flock.folders import run_flow


def write_missing(stored, writers):
    """Call `write(target, scratch)` for each name that is not in `stored`. What is there is never written again."""
    stored.mkdir(exist_ok=True)
    for name, write in writers.items():
        if not (stored / name).exists():
            with tempfile.TemporaryDirectory() as scratch:
                write(stored / name, Path(scratch))


def flow(target, scratch):
    prompt, _, _ = FLOWS[target.name]
    root = scratch / target.name
    (root / "docs").mkdir(parents=True)
    (root / "prompt.md").write_text(prompt)
    for number in range(3):
        (root / f"docs/{number}.md").write_text(f"Note {number}.")
    assert not run_flow(root, model=flow_model(target.name)).failures
    dump_flow(root, target)


def command_line_batch(target, scratch):
    write_batch_files(scratch)
    assert run_batch_command(scratch, CRASH_AT="3").returncode == CRASHED
    target.write_text(dump_sqlite(scratch / "journal.db"))


def evaluation(target, scratch):
    evaluate(sorting_flock(), LABELLED).save(target)
