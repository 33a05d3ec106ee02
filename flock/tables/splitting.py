"""Splits delimited text into cells.

The `csv` module does not fit typed files: it either rejects a space after a closing quote or lets an
unclosed quote swallow rows unnoticed, and its limit on a cell's size is global to the process.
"""

import re
from collections.abc import Iterable, Iterator

from flock.errors import InputError

MAX_QUOTED_CELL = 10_000_000
"""Characters; keeps an unclosed quote from pulling a huge file into memory."""

ONE_COLUMN = "\n"
"""The separator of a file that has none: only the end of the line ends a cell."""

_OPENING_QUOTE = re.compile(r'[ \xa0]*"')
_QUOTED_TEXT = re.compile(r'(?:[^"]++|"")*+')


def split_rows(lines: Iterable[str], separator: str) -> Iterator[tuple[int, list[str]]]:
    """Each row's first line number and its cells, without their padding."""
    numbered = enumerate(lines, 1)
    for number, line in numbered:
        if '"' in line:
            cells = _split_quoted(line, separator, number, numbered)
        else:
            cells = line.removesuffix("\n").split(separator)
        yield number, [cell.strip() for cell in cells]


def _split_quoted(line: str, separator: str, number: int, more: Iterator[tuple[int, str]]) -> list[str]:
    cells: list[str] = []
    start = 0
    line = line.removesuffix("\n")
    while start <= len(line):
        quoted = None
        after = start
        if opening := _OPENING_QUOTE.match(line, start):
            quoted, line, after = _read_to_closing_quote(line, opening.end(), number, more)
        end = line.find(separator, after)
        end = len(line) if end < 0 else end
        if quoted is not None and not line[after:end].strip():
            cells.append(quoted)
        elif quoted is not None and "\n" in quoted:  # The quote that closed it opens a cell of a later row.
            raise _unclosed(number)
        else:  # Quotes that do not wrap the whole cell belong to its text.
            cells.append(line[start:end])
        start = end + 1
    return cells


def _read_to_closing_quote(line: str, start: int, number: int, more: Iterator[tuple[int, str]]) -> tuple[str, str, int]:
    """The quoted text, the line on which it closes, and the position after the quote."""
    parts = []
    size = 0
    while (text := _QUOTED_TEXT.match(line, start)) and size <= MAX_QUOTED_CELL:
        parts.append(text[0].replace('""', '"'))
        if text.end() < len(line):
            return "\n".join(parts), line, text.end() + 1
        if (following := next(more, None)) is None:
            raise _unclosed(number)
        start = 0
        line = following[1].removesuffix("\n")
        size += len(text[0]) + 1
    raise InputError(
        f"Line {number}: a quoted cell runs past {MAX_QUOTED_CELL:,} characters. Close its quote, or shorten it."
    )


def _unclosed(number: int) -> InputError:
    return InputError(
        f'Line {number}: a quote (") is never closed, so it swallows the rows after it. '
        'Close it, or write a quote inside a quoted cell twice ("").'
    )
