"""Times a flow's re-runs against reading and hashing its files: python benchmarks/folders.py [--files N]

The model answers at once and in this process, so all the time is Flock's own.
"""

from __future__ import annotations

import argparse
import hashlib
import json
import os
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from flock import Model
from flock.folders import run_flow
from flock.folders.roles.orchestrator import SHAPES
from flock.messages import OnText, Reply, Request

OUTPUTS = {"map": "{stem}.md", "reduce": "report.md"}


class Instant(Model):
    def __init__(self, shape: str) -> None:
        super().__init__("openai/instant")
        plan = {"shape": SHAPES[shape], "sources": ["docs/"], "output": OUTPUTS[shape], "task": "Summarise."}
        self.plan = json.dumps({"plan": plan | {"fields": [], "answer": "status"}})

    async def complete(self, request: Request, on_text: OnText | None = None) -> Reply:
        return Reply(self.plan if request.schema else hashlib.sha256(str(request.messages).encode()).hexdigest() * 2)


def read_and_hash(folder: Path) -> None:
    for entry in os.scandir(folder):
        with open(entry.path, "rb") as file:
            hashlib.sha256(file.read()).hexdigest()


def timed(work: Callable[[], Any]) -> tuple[float, Any]:
    started = time.perf_counter()
    value = work()
    return time.perf_counter() - started, value


def measure(root: Path, shape: str, files: int, rounds: int) -> str:
    (docs := root / "docs").mkdir()
    (root / "prompt.md").write_text(f"Summarise `docs/` as `out/{OUTPUTS[shape]}`.")
    for number in range(files):
        (docs / f"{number:06}.md").write_text(f"Note {number:06}. A line of it.\n" * 75)
    model = Instant(shape)
    first, result = timed(lambda: run_flow(root, model=model))
    assert result.files == files and not result.failures
    times, calls = [], []
    for round in range(rounds):
        reading, _ = timed(lambda: read_and_hash(docs))
        unchanged, result = timed(lambda: run_flow(root, model=model))
        assert not result.calls and not result.written
        (docs / f"{round * files // rounds:06}.md").write_text("Edited.")
        edited, result = timed(lambda: run_flow(root, model=model))
        assert len(result.written) == 1
        times.append((reading, unchanged, edited))
        calls.append(result.calls.total())
    reading, unchanged, edited = map(statistics.median, zip(*times, strict=True))
    return (
        f"| {shape} | {reading:.2f} s | {unchanged:.2f} s ({unchanged / reading:.1f}×) "
        f"| {edited:.2f} s ({edited / reading:.1f}×) | {max(calls)} | {first:.0f} s |"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=10_000)
    parser.add_argument("--rounds", type=int, default=7)
    arguments = parser.parse_args()
    print("| Shape | Read and hash | Unchanged | One edit | Calls for the edit | First run |\n" + "|---" * 6 + "|")
    for shape in OUTPUTS:
        with tempfile.TemporaryDirectory() as folder:
            print(measure(Path(folder), shape, arguments.files, arguments.rounds), flush=True)
