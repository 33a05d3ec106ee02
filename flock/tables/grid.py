"""What delimited text and sheets share: a header somewhere near the top, and rows of cells below it."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, pairwise, zip_longest
from statistics import median_low
from typing import Any, NamedTuple

from flock.documents.sheets import trim
from flock.errors import shorten
from flock.tables.columns import FieldNames
from flock.tables.notation import number_readings
from flock.tables.records import Record

HEAD_LINES = 100
_TOTAL = re.compile(r"(grand )?(totals?|sum):?", re.I)


class Line(NamedTuple):
    """A line near the top of the file, which may be the header."""

    number: int
    cells: list[str]
    matches: int
    """How many inputs it names."""
    separator: str = ""


def best_header(lines: Sequence[Line]) -> Line | None:
    """The line that names the most inputs; among equals, the first that is as wide as the rows below."""

    def rank(line: Line) -> tuple[int, bool]:
        below = [len(trim(other.cells)) for other in lines if other.number > line.number]
        return line.matches, bool(below) and len(trim(line.cells)) >= median_low(below)

    return max(lines, key=rank, default=None)


def named_records(header: Line, rows: Iterable[tuple[int, list[Any]]], fields: FieldNames) -> Iterator[Record]:
    """The rows below the header, with their cells under its names."""
    titles = trim(header.cells)
    separator = header.separator
    names = fields.rename((title or f"column {n}" for n, title in enumerate(titles, 1)), header.number)
    for (number, cells), (_, following) in pairwise(chain(rows, [(0, list[Any]())])):
        if cells == titles and len(titles) > 1:  # Joined files repeat their header.
            continue
        fault = None
        if len(cells) > len(names) and separator:
            fault = (
                f"it has {len(cells)} cells but the header has {len(names)}, which leaves "
                f"{shorten(separator.join(cells[len(names) :]), 80)!r} over. "
                f"Put double quotes around a cell that holds {separator!r}."
            )
        elif not following and _is_total(cells):
            fault = f"{cells[0]!r} looks like a row of totals. Remove it or, if it is data, move it up."
        named = zip_longest(names, titles, cells[: len(names)], fillvalue="")
        values = {name: cell for name, title, cell in named if title or cell != ""}
        if not separator:  # In a sheet, a cell beside the table is a remark, not a sign of a stray comma.
            values |= {f"column {n}": cell for n, cell in enumerate(cells, 1) if n > len(names) and cell != ""}
        yield Record(number, values, fault)


def _is_total(cells: list[Any]) -> bool:
    figures = [str(cell) for cell in cells[1:] if cell != ""]
    return bool(figures and _TOTAL.fullmatch(str(cells[0]))) and all(map(number_readings, figures))
