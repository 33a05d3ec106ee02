"""Routing accuracy and time of the triage example, on the embedded model unless $FLOCK_MODEL names another.

python benchmarks/triage.py ../shared/data/banking77/sample.csv --journal triage.db

With the same journal, an interrupted measurement goes on where it stopped.
"""

import argparse
import csv
import runpy
import statistics
from collections import Counter
from pathlib import Path

from banking_teams import TEAM_OF

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("messages", type=Path)
parser.add_argument("--journal", required=True)
options = parser.parse_args()

flock = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "triage.py"))["flock"]
flock.journal = options.journal
with options.messages.open(encoding="utf-8", newline="") as file:
    rows = list(csv.DictReader(file))

counts, seconds = Counter(), []
for outcome in flock.run_batch("desk", rows, concurrency=1, batch_id="triage"):
    run = outcome.result.run if outcome.result is not None else outcome.error.run
    first = run.path[1] if len(run.path) > 1 else "nobody"
    right = first == TEAM_OF[outcome.input["category"]]
    counts["unsure" if first == "colleague" else "right team" if right else "wrong team"] += 1
    counts["retried"] += run.path.count(first) > 1
    counts["passed on after a retry"] += first != run.path[-1]
    counts["failed"] += outcome.error is not None
    seconds.append(sum(step.seconds for step in run.steps))

print(f"{len(rows)} messages: {dict(counts)}")
print(f"Seconds a message: mean {statistics.mean(seconds):.1f}, median {statistics.median(seconds):.1f}")
