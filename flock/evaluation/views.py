"""A report as tables, and those as plain text or HTML."""

from __future__ import annotations

import io
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from html import escape
from typing import TYPE_CHECKING

import rich.box
import rich.table
from rich.console import Console
from rich.text import Text

from flock.display.text import harmless, usage_text
from flock.extend import shorten

if TYPE_CHECKING:
    from flock.evaluation.cases import Case
    from flock.evaluation.report import Comparison, Report

_WIDEST_MATRIX, _ROWS_SHOWN = 10, 10
_CELL = "padding:.25em .8em;text-align:left;vertical-align:top;border-bottom:1px solid #8884;overflow-wrap:break-word"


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
    return [scores, _confusion(report), _coverage(report), _cases("Worst cases", report.worst(_ROWS_SHOWN))]


def comparison_tables(comparison: Comparison) -> list[Table]:
    before, after = comparison.before, comparison.after
    rows = [
        [name, before.scores[name], after.scores[name], change, change.better, change.worse, f"{change.p_value:.2g}"]
        for name, change in comparison.differences.items()
    ]
    header = ["Metric", "Before", "After", "Change", "Better", "Worse", "p"]
    notes = [f"Before: {_totals(before)}", f"After: {_totals(after)}"]
    worse = [
        new
        for old, new in zip(before.cases, after.cases, strict=True)
        if any(new.scores[name] < old.scores[name] for name in comparison.differences)
    ]
    title = f"Both variants on {len(after.cases):,} row(s), with 95% intervals"
    return [Table(title, header, rows, notes), _cases("Rows that got worse", worse[:_ROWS_SHOWN])]


def _totals(report: Report) -> str:
    statuses = ", ".join(f"{count:,} {status}" for status, count in report.statuses.items())
    unpriced = ", cost unknown" if report.usage.cost is None else ""
    reused = f"; {report.reused:,} answer(s) reused from the cache" if report.reused else ""
    return f"{statuses}; {usage_text(report.usage)}{unpriced}{reused}."


def _confusion(report: Report) -> Table:
    matrix = report.confusion
    names = list(dict.fromkeys([*matrix, *sorted(name for taken in matrix.values() for name in taken)]))
    if len(names) <= _WIDEST_MATRIX:
        rows = [[expected, *(taken.get(name, "·") for name in names)] for expected, taken in matrix.items()]
        return Table("Routes", ["Expected ↓ Taken →", *names], rows, is_matrix=True)
    mistakes = [(one, other, n) for one, taken in matrix.items() for other, n in taken.items() if one != other]
    commonest = sorted(mistakes, key=lambda mistake: -mistake[2])[:_ROWS_SHOWN]
    return Table("Routes most often confused", ["Expected", "Taken", "Rows"], commonest)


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
    console = Console(file=(text := io.StringIO()), width=width, color_system=None, force_jupyter=False)
    for table in (table for table in tables if table.rows):
        drawn = rich.table.Table(box=rich.box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
        for heading in table.header:
            drawn.add_column(Text(harmless(heading)), overflow="fold")
        for row in table.rows:
            drawn.add_row(*(Text(harmless(str(cell))) for cell in row))
        for part in (Text(harmless(table.title)), drawn, *(Text(harmless(note)) for note in table.notes), ""):
            console.print(part)
    return "\n".join(line.rstrip() for line in text.getvalue().rstrip().splitlines())


def as_html(tables: Iterable[Table], plot: str) -> str:
    first, *rest = (_html_table(table) for table in tables if table.rows)
    # These classes keep a notebook from reading dollar signs as mathematics.
    return f'<div class="tex2jax_ignore mathjax_ignore">{first}{plot}{"".join(rest)}</div>'


def as_page(body: str) -> str:
    return (
        '<!doctype html><html lang="en"><meta charset="utf-8"><title>Evaluation</title>'
        '<meta name="viewport" content="width=device-width"><meta name="color-scheme" content="light dark">'
        f'<body style="font:15px system-ui,sans-serif;max-width:64em;margin:2em auto;padding:0 1em">{body}'
    )


def _html_table(table: Table) -> str:
    def cell(row: Sequence[object], column: int) -> str:
        value, wrap, shade = row[column], "pre-wrap" if column else "pre", ""
        if table.is_matrix and isinstance(value, int):
            share = value / sum(count for count in row if isinstance(count, int))
            hue = "46,160,67" if table.header[column] == row[0] else "218,54,51"
            shade = f";background:rgba({hue},{0.1 + share / 2:.2f})"
        return f'<td style="{_CELL};white-space:{wrap}{shade}">{_text(value)}</td>'

    header = "".join(f'<th style="{_CELL}">{_text(heading)}</th>' for heading in table.header)
    rows = "".join(f"<tr>{''.join(cell(row, column) for column in range(len(row)))}</tr>" for row in table.rows)
    notes = "".join(f"<p>{_text(note)}</p>" for note in table.notes)
    return (
        f'<h4>{_text(table.title)}</h4><table style="border-collapse:collapse"><tr>{header}</tr>{rows}</table>{notes}'
    )


def _text(value: object) -> str:
    return escape(harmless(str(value)))
