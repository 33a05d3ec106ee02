"""Reads CSV and TSV: finds the header and the separator, and names each row's cells."""

import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, islice
from typing import TextIO

from flock.documents.sheets import trim
from flock.errors import InputError
from flock.tables.columns import FieldNames
from flock.tables.grid import HEAD_LINES, Line, best_header, named_records
from flock.tables.records import CODE_FENCE, Record
from flock.tables.splitting import ONE_COLUMN, split_rows

_SEPARATORS = "\t;|,"  # On a tie the first wins, as the one least likely to be part of a name.
_EXCEL_HINT = re.compile(r'"?sep=(.)', re.I)
_NO_DATA = re.compile(rf"[,;|\s]*|{CODE_FENCE.pattern}")
_MARKDOWN_RULE = re.compile(r"[-:]{3,}")


def delimited_records(file: TextIO, fields: FieldNames) -> Iterator[Record]:
    head = list(islice(file, HEAD_LINES))
    if (header := _find_header(head, fields)) is None:
        return
    separator = header.separator if len(header.cells) > 1 else ONE_COLUMN
    # Titles are blanked rather than parsed, as they may hold stray quotes.
    lines = chain([""] * (header.number - 1), head[header.number - 1 :], file)
    rows = (
        (number, trim(cells))
        for number, cells in split_rows(lines, separator)
        if number > header.number and _holds_data(cells, separator)
    )
    yield from named_records(header._replace(separator=separator), rows, fields)


def _find_header(head: list[str], fields: FieldNames) -> Line | None:
    hint = _EXCEL_HINT.match(head[0]) if head else None
    splits: dict[int, list[Line]] = {}
    for separator in hint[1] if hint else _SEPARATORS:
        for number, cells in _split_head(head, separator):
            if not (hint and number == 1) and _holds_data(cells, separator):
                splits.setdefault(number, []).append(Line(number, cells, fields.count(cells), separator))
    return best_header([max(splits[n], key=lambda line: (line.matches, len(line.cells))) for n in sorted(splits)])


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
