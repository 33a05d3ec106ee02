"""A report as tables, and those as plain text or HTML."""

from __future__ import annotations

import io
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import starmap
from typing import TYPE_CHECKING, Any

import rich.box
import rich.table
from rich.console import Console
from rich.text import Text

from flock.display.html.words import money
from flock.display.text import counts_text, harmless, usage_text
from flock.errors import shorten

if TYPE_CHECKING:
    from flock.evaluation.cases import Case
    from flock.evaluation.report import Comparison, Report

_WIDEST_MATRIX = 10
_ROWS_SHOWN = 10
_SCALES = (0.01, 0.02, 0.05, 0.1, 0.25, 0.5, 1.0)
_MOST_POINTS = 400


@dataclass(frozen=True, slots=True)
class Table:
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[object]]
    notes: Sequence[str] = ()
    is_matrix: bool = False


def report_tables(report: Report) -> list[Table]:
    title = f"{report.name}: {len(report.cases):,} row(s)"
    scores = Table(title, ["Metric", "Score (95% interval)"], list(report.scores.items()), [_totals(report)])
    return [
        scores,
        *starmap(_confusion, report.confusions.items()),
        _coverage(report),
        _cases("Worst cases", report.worst(_ROWS_SHOWN)),
    ]


def figures_of(comparison: Comparison) -> Iterator[tuple[Any, ...]]:
    """Each variant's name with each metric, its score, any change from the first variant's, and the usage."""
    for name, report in comparison.reports.items():
        for metric, score in report.scores.items():
            yield name, metric, score, comparison.changes.get(name, {}).get(metric), report.uncached


def comparison_tables(comparison: Comparison) -> list[Table]:
    rows = [
        [name, metric, score, change or "", f"{change.corrected_p:.2g}" if change else "", money(usage)]
        for name, metric, score, change, usage in figures_of(comparison)
    ]
    header = ["Variant", "Metric", "Score", "Change", "p", "Cost"]
    notes = [f"{name}: {_totals(report)}" for name, report in comparison.reports.items()]
    title = "Each variant against the first, with 95% intervals, corrected p-values, and cost as if nothing were cached"
    worse = rows_that_got_worse(comparison)[:_ROWS_SHOWN]
    return [Table(title, header, rows, notes), _cases("Rows that got worse in the last variant", worse)]


def rows_that_got_worse(comparison: Comparison) -> list[Case]:
    pairs = zip(comparison.before.cases, comparison.after.cases, strict=True)
    return [new for old, new in pairs if any(new.scores[name] < old.scores[name] for name in comparison.differences)]


def _totals(report: Report) -> str:
    unpriced = ", cost unknown" if report.usage.cost is None else ""
    reused = f"; {report.reused:,} answer(s) reused from the cache" if report.reused else ""
    return f"{counts_text(report.statuses)}; {usage_text(report.usage)}{unpriced}{reused}."


def _confusion(metric: str, counts: Mapping[str, Mapping[str, int]]) -> Table:
    title = "Routes" if metric == "route" else f"Values of {metric}"
    matrix = dict(sorted(counts.items()))
    names = list(dict.fromkeys([*matrix, *sorted(name for taken in matrix.values() for name in taken)]))
    if len(names) <= _WIDEST_MATRIX:
        rows = [[expected, *(taken.get(name, "·") for name in names)] for expected, taken in matrix.items()]
        return Table(title, ["Expected ↓ Taken →", *names], rows, is_matrix=True)
    mistakes = [(one, other, n) for one, taken in matrix.items() for other, n in taken.items() if one != other]
    commonest = sorted(mistakes, key=lambda mistake: -mistake[2])[:_ROWS_SHOWN]
    return Table(f"{title} most often confused", ["Expected", "Taken", "Rows"], commonest)


def _coverage(report: Report) -> Table:
    points = report.coverage
    spaced = dict.fromkeys(points[(len(points) * fifth - 1) // 5] for fifth in range(1, 6) if points)
    rows = [[f"{point.threshold:g}", f"{point.coverage:.1%}", f"{point.error:.1%}"] for point in spaced]
    return Table("Coverage against error", ["Confidence at least", "Routed", "Wrong among those"], rows)


def _cases(title: str, cases: Iterable[Case]) -> Table:
    def inputs(case: Case) -> str:
        return "\n".join(f"{name}: {shorten(harmless(value), 160)}" for name, value in case.inputs.items())

    return Table(title, ["Row", "Inputs", "Faults"], [[c.place, inputs(c), "\n".join(c.faults)] for c in cases])


def as_plain(tables: Iterable[Table], width: int = 120) -> str:
    text = io.StringIO()
    console = Console(file=text, width=width, color_system=None, force_jupyter=False)
    for table in (table for table in tables if table.rows):
        drawn = rich.table.Table(box=rich.box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
        for heading in table.header:
            drawn.add_column(Text(harmless(heading)), overflow="fold")
        for row in table.rows:
            drawn.add_row(*(Text(harmless(str(cell))) for cell in row))
        for part in (Text(harmless(table.title)), drawn, *(Text(harmless(note)) for note in table.notes), ""):
            console.print(part)
    return "\n".join(line.rstrip() for line in text.getvalue().rstrip().splitlines())


def coverage_plot(curves: Mapping[str, Sequence[tuple[float, float, float]]]) -> str:
    """Coverage against error, as SVG. Each curve's points are a threshold, a coverage and an error."""
    if not (errors := [error for curve in curves.values() for *_, error in curve]):
        return ""
    thinned = {name: curve[:: -(len(curve) // _MOST_POINTS + 1)] for name, curve in curves.items()}
    return draw("coverage", thinned, next(scale for scale in _SCALES if scale >= max(errors)))


def draw(macro: str, *arguments: object) -> str:
    from flock.display.html.templates import environment

    return str(getattr(environment.get_template("evaluation.html").module, macro)(*arguments)).strip()
