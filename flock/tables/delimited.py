"""Reads CSV and TSV: finds the header and the separator, and names each row's cells."""

import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, islice, pairwise, zip_longest
from statistics import median_low
from typing import NamedTuple, TextIO

from flock.errors import InputError
from flock.extend import shorten
from flock.tables.columns import FieldNames
from flock.tables.notation import number_readings
from flock.tables.records import CODE_FENCE, Record
from flock.tables.splitting import ONE_COLUMN, split_rows

_HEAD_LINES = 100
_SEPARATORS = "\t;|,"  # On a tie the first wins, as the one least likely to be part of a name.
_EXCEL_HINT = re.compile(r'"?sep=(.)', re.I)
_NO_DATA = re.compile(rf"[,;|\s]*|{CODE_FENCE.pattern}")
_MARKDOWN_RULE = re.compile(r"[-:]{3,}")
_TOTAL = re.compile(r"(grand )?(totals?|sum):?", re.I)


class _Line(NamedTuple):
    """A line near the top of the file, as one separator splits it."""

    number: int
    separator: str
    cells: list[str]
    matches: int


def delimited_records(file: TextIO, fields: FieldNames) -> Iterator[Record]:
    head = list(islice(file, _HEAD_LINES))
    if (header := _find_header(head, fields)) is None:
        return
    titles = _trim(header.cells)
    names = fields.rename((title or f"column {n}" for n, title in enumerate(titles, 1)), header.number)
    separator = header.separator if len(header.cells) > 1 else ONE_COLUMN
    # Titles are blanked rather than parsed, as they may hold stray quotes.
    lines = chain([""] * (header.number - 1), head[header.number - 1 :], file)
    rows = (
        (number, _trim(cells))
        for number, cells in split_rows(lines, separator)
        if number > header.number and _holds_data(cells, separator)
    )
    for (number, cells), (_, following) in pairwise(chain(rows, [(0, list[str]())])):
        if cells == titles and len(titles) > 1:  # Joined files repeat their header.
            continue
        fault = None
        if len(cells) > len(names):
            fault = (
                f"it has {len(cells)} cells but the header has {len(names)}, which leaves "
                f"{shorten(separator.join(cells[len(names) :]), 80)!r} over. "
                f"Put double quotes around a cell that holds {separator!r}."
            )
        elif not following and _is_total(cells):
            fault = f"{cells[0]!r} looks like a row of totals. Remove it or, if it is data, move it up."
        named = zip_longest(names, titles, cells[: len(names)], fillvalue="")
        yield Record(number, {name: cell for name, title, cell in named if title or cell}, fault)


def _find_header(head: list[str], fields: FieldNames) -> _Line | None:
    """The line that names the most inputs; among equals, the first that is as wide as the rows below."""
    hint = _EXCEL_HINT.match(head[0]) if head else None
    splits: dict[int, list[_Line]] = {}
    for separator in hint[1] if hint else _SEPARATORS:
        for number, cells in _split_head(head, separator):
            if not (hint and number == 1) and _holds_data(cells, separator):
                matches = len({fields.match(cell) for cell in cells} - {None})
                splits.setdefault(number, []).append(_Line(number, separator, cells, matches))
    lines = [max(splits[n], key=lambda line: (line.matches, len(line.cells))) for n in sorted(splits)]

    def rank(line: _Line) -> tuple[int, bool]:
        below = [len(_trim(other.cells)) for other in lines if other.number > line.number]
        return line.matches, bool(below) and len(_trim(line.cells)) >= median_low(below)

    return max(lines, key=rank, default=None)


def _split_head(head: list[str], separator: str) -> Iterator[tuple[int, list[str]]]:
    """Splits what it can: the head may end inside a cell, and the separator is only a candidate."""
    done = 0
    while done < len(head):
        skipped = done
        with suppress(InputError):
            for number, cells in split_rows(head[skipped:], separator):
                done = skipped + number
                yield done, cells
            return
        done += 1


def _holds_data(cells: list[str], separator: str) -> bool:
    text = "".join(cells)
    return not (_NO_DATA.fullmatch(text) or (separator == "|" and _MARKDOWN_RULE.fullmatch(text)))


def _is_total(cells: list[str]) -> bool:
    figures = [cell for cell in cells[1:] if cell]
    return bool(_TOTAL.fullmatch(cells[0]) and figures) and all(map(number_readings, figures))


def _trim(cells: list[str]) -> list[str]:
    width = len(cells)
    while width and not cells[width - 1]:
        width -= 1
    return cells[:width]
