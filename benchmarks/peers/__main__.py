"""Runs Flock beside other frameworks, and prints the tables. See README.md."""

import argparse
import json
import os
import shutil
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from . import chart, tables, venvs
from .plan import CASES, ROWS, rows_of
from .sample import SampleError, allow_many_sockets, sample

WORKLOADS = sorted({case.workload for case in CASES.values()})
ALWAYS_REPEATED = {"floor", "flock", "flock_journal"}
"""The targets rest on these rows, and they are quick."""


def arguments():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.peers", description=__doc__)
    option = parser.add_argument
    option("--peers", nargs="+", choices=ROWS, default=list(ROWS), metavar="ROW", help=", ".join(ROWS))
    option("--workloads", nargs="+", choices=WORKLOADS, default=WORKLOADS)
    option("--repeat", type=int, default=7, help="rounds")
    option("--allowance", type=float, default=10, help="seconds on one case, after which a peer is not repeated")
    option("--timeout", type=int, default=90, help="seconds for one sample")
    option("--scale", type=float, default=1, help="multiplies every size: 0.02 is a smoke test")
    option("--venvs", type=Path, default=Path(tempfile.gettempdir(), "peer-venvs"))
    option("--out", type=Path, help="write the results to this JSON file")
    option("--chart", type=Path, help="write the chart to this SVG file")
    option("--read", type=Path, help="measure nothing, and report on this JSON file")
    args = parser.parse_args()
    if not args.read and not shutil.which("uv"):
        parser.error("uv is needed: pip install uv")
    return args


def measure(args):
    rows = {name: row for name, row in ROWS.items() if name in ("floor", *args.peers)}
    pythons, versions = {}, {}
    for name in dict.fromkeys(row.adapter for row in rows.values()):
        pythons[name], versions[name] = venvs.prepare(args.venvs, name)
    cases = {
        # Steps come in pairs, so sizes are even.
        key: {"size": max(2 * round(case.size * args.scale / 2), 2), "samples": {}, "failures": {}}
        for key, case in CASES.items()
        if case.workload in args.workloads
    }
    results = {"format": 1, "machine": venvs.machine(), "versions": versions, "cases": cases}
    pairs = [(key, name) for key in cases for name in rows_of(CASES[key]) if name in rows]
    spent = Counter()
    allow_many_sockets()
    for turn in range(args.repeat):  # Rows take turns, so that a slow spell of the machine falls on all of them.
        for key, name in pairs:
            case, row, started = cases[key], rows_of(CASES[key])[name], time.monotonic()
            out_of_time = spent[key, name] > args.allowance
            if name in case["failures"] or (turn and out_of_time and name not in ALWAYS_REPEATED):
                continue
            try:
                taken = sample(
                    row, CASES[key].workload, case["size"], args.timeout, pythons[row.adapter], pythons["floor"]
                )
                case["samples"].setdefault(name, []).append(taken | {"load": round(os.getloadavg()[0], 2)})
                note = f"{taken['cpu']:.3g} s of CPU"
            except SampleError as error:
                case["failures"][name], note = str(error), f"{error}\n{error.details}"
                case["samples"].pop(name, None)
            spent[key, name] += time.monotonic() - started
            print(f"Round {turn + 1}, {key}, {name}: {note}", file=sys.stderr)
            if args.out:
                args.out.write_text(json.dumps(results) + "\n")
    return results


if __name__ == "__main__":
    args = arguments()
    results = json.loads(args.read.read_text()) if args.read else measure(args)
    print(tables.markdown(results))
    if args.chart:
        args.chart.write_text(chart.svg(results), encoding="utf-8")
