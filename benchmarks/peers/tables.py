"""The results as Markdown."""

from statistics import median

from .plan import CASES, ROWS, TARGETS

_MEASURES = {"cpu": "CPU", "mib": "memory", "bytes": "bytes"}
_PER_SECOND = {"µs a step": 1e6, "ms a call": 1e3, "ms a loop": 1e3}


def middle(case, row, measure="cpu"):
    return median(taken[measure] for taken in case["samples"][row])


def ratio(case, row, measure="cpu", other="floor"):
    return middle(case, row, measure) / middle(case, other, measure)


def number(value):
    return f"{value:,.0f}" if value >= 99.95 else f"{value:.1f}" if value >= 9.995 else f"{value:#.3g}"


def title(key, case):
    return CASES[key].title.format(size=case["size"])


def comparable(results):
    return {key: case for key, case in results["cases"].items() if "floor" in case["samples"]}


def hardware(results):
    return "{cores} cores of {processor}, {system}, Python {python}".format(**results["machine"])


def markdown(results):
    versions = sorted({f"{name} {version}" for venv in results["versions"].values() for name, version in venv.items()})
    parts = [f"Medians on {hardware(results)}. Versions: {', '.join(versions)}.", "### Targets", _targets(results)]
    for key, case in comparable(results).items():
        parts += [f"### {CASES[key].workload.upper()}. {title(key, case)}", _case(key, case)]
    return "\n\n".join(parts)


def _targets(results):
    lines = []
    for key, row, measure, most, other in TARGETS:
        if case := results["cases"].get(key):
            cells = ["", "missed" if row in case["failures"] else "not measured"]
            if {row, other} <= case["samples"].keys():
                found = ratio(case, row, measure, other)
                cells = [f"{found:.2f}×", "met" if found <= most else "missed"]
            whose = "the floor" if other == "floor" else ROWS[other].label
            workload = title(key, case) + (", journal on" if row == "flock_journal" else "")
            lines.append([workload, f"{most}× {whose}'s {_MEASURES[measure]}", *cells])
    return _table(["Workload", "At most", "Flock", "Target"], lines)


def _case(key, case):
    workload, unit = CASES[key].workload, CASES[key].unit
    scale = _PER_SECOND[unit] / case["size"] if unit in _PER_SECOND else 1

    def spread(row):
        values = [taken["cpu"] * scale for taken in case["samples"][row]]
        return f"{number(min(values))}–{number(max(values))} ({len(values)})" if values[1:] else "(1)"

    columns = {
        f"CPU, {unit}": lambda row: number(middle(case, row) * scale),
        "÷ floor": lambda row: number(ratio(case, row)),
        "Range (runs)": spread,
    }
    if workload != "w1":
        columns[f"Wall, {unit}"] = lambda row: number(middle(case, row, "wall") * scale)
    if workload == "w3":
        columns["Bytes"] = lambda row: number(middle(case, row, "bytes"))
        columns["Bytes ÷ floor"] = lambda row: number(ratio(case, row, "bytes"))
    if workload in ("w1", "w5", "w6"):
        columns["Peak MiB"] = lambda row: number(middle(case, row, "mib"))
    if workload in ("w5", "w6"):
        columns["Most in flight"] = lambda row: f"{middle(case, row, 'peak_in_flight'):,.0f}"
    ranked = sorted(case["samples"], key=lambda row: middle(case, row))
    lines = [[ROWS[row].label, *(cell(row) for cell in columns.values())] for row in ranked]
    lines += [[ROWS[row].label, why, *[""] * (len(columns) - 1)] for row, why in case["failures"].items()]
    return _table(["", *columns], lines)


def _table(heads, lines):
    head, *body = (f"| {' | '.join(cells)} |" for cells in (heads, *lines))
    return "\n".join([head, "|---" * len(heads) + "|", *body])
