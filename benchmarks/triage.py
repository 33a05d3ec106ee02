"""Scores the triage example's routing from the rows that `flockctl run` wrote.

flockctl run examples/triage.py --inputs ../shared/data/banking77/sample.csv --out results.jsonl
python benchmarks/triage.py results.jsonl
"""

import json
import sys
from collections import Counter
from pathlib import Path

from banking_teams import TEAM_OF

rows = [json.loads(line) for line in Path(sys.argv[1]).read_text(encoding="utf-8").splitlines()]
counts = Counter()
for row in rows:
    first = row["path"][1] if len(row["path"]) > 1 else "nobody"
    right = first == TEAM_OF[row["category"]]
    counts["unsure" if first == "colleague" else "right team" if right else "wrong team"] += 1
    counts["retried"] += row["path"].count(first) > 1
    counts["passed on after a retry"] += first != "colleague" and row["path"][-1:] == ["colleague"]
    counts["failed"] += row["status"] == "failed"
print(f"{len(rows)} messages: {dict(counts)}")
