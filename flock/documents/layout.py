"""Puts the pieces of a page in the order in which a person reads them.

A page is read line by line, which keeps a table's rows together. Only where running text stands on both sides of a
gutter is the left read before the right.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby, pairwise

_WORD_GAP = 0.8  # Of the line's height. A wider gap parts cells or columns.
_RUNNING_BYTES = 18  # A shorter stretch is a label or a figure.
_GUTTERS_TRIED = 6
_MAX_DEPTH = 8


@dataclass(slots=True)
class Span:
    """A stretch of text on one line. `top` is less than `bottom`."""

    text: str
    left: float
    top: float
    right: float
    bottom: float
    drawn: int
    """Its place in the order of drawing."""

    def adjoins(self, left: float, top: float, right: float, bottom: float) -> bool:
        reach = _WORD_GAP * (self.bottom - self.top)
        return self.is_level_with(top, bottom) and left - self.right < reach and self.left - right < reach

    def is_level_with(self, top: float, bottom: float) -> bool:
        return min(bottom, self.bottom) - max(top, self.top) >= 0.5 * min(bottom - top, self.bottom - self.top)

    def extend(self, text: str, left: float, right: float) -> None:
        self.text += text
        self.left, self.right = min(left, self.left), max(right, self.right)


Line = list[Span]


def in_reading_order(spans: list[Span], depth: int = 0) -> str:
    lines = _lines(spans)
    found = max(_columns(lines), key=lambda found: len(lines[found[1]]), default=None) if depth < _MAX_DEPTH else None
    if found is None:
        return "\n\n".join("\n".join(map(_joined, lines[block])) for block in _blocks(lines))
    gutter, rows = found
    regions = [lines[: rows.start], *_sides(lines[rows], gutter), lines[rows.stop :]]
    return "\n\n".join(
        in_reading_order([s for line in region for s in line], depth + 1) for region in regions if region
    )


def _lines(spans: list[Span]) -> list[Line]:
    lines: list[Line] = []
    for span in sorted(spans, key=lambda span: span.top + span.bottom):
        if lines and lines[-1][0].is_level_with(span.top, span.bottom):
            lines[-1].append(span)
        else:
            lines.append([span])
    return [sorted(line, key=lambda span: span.left) for line in lines]


def _joined(line: Line) -> str:
    pieces = [line[0].text]
    for before, span in pairwise(line):
        gap = (span.left - before.right) / max(span.bottom - span.top, 1)
        pieces += ["\t" if gap >= _WORD_GAP else "" if abs(gap) < 0.1 else " ", span.text]
    return "".join(pieces)


def _blocks(lines: list[Line], offset: int = 0) -> list[slice]:
    """The runs of lines with no empty line between them."""
    breaks = [
        at
        for at, ((above, *_), (below, *_)) in enumerate(pairwise(lines), 1)
        if below.top - above.bottom > 0.9 * (below.bottom - below.top)
    ]
    return [slice(offset + start, offset + stop) for start, stop in pairwise([0, *breaks, len(lines)])]


def _columns(lines: list[Line]) -> Iterator[tuple[float, slice]]:
    """Each gutter between columns of running text, with the lines that it parts."""
    margin = min((line[0].left for line in lines), default=0)
    edges = Counter(round(s.left) for line in lines for s in line if s.left > margin + 50 and _is_long(s))
    for edge, _ in edges.most_common(_GUTTERS_TRIED):
        gutter = edge - 2.0
        crossed = [any(span.left < gutter < span.right for span in line) for line in lines]
        for is_crossed, run in groupby(range(len(lines)), crossed.__getitem__):
            rows = slice(0) if is_crossed else _without_tables(lines, list(run), gutter)
            if _are_columns(*_sides(lines[rows], gutter)):
                yield gutter, rows


def _without_tables(lines: list[Line], run: list[int], gutter: float) -> slice:
    """A page's header, or a table above or below the columns, may have a gap where their gutter is."""
    kept = [
        block
        for block in _blocks(lines[run[0] : run[-1] + 1], run[0])
        if not all(sides := _sides(lines[block], gutter)) or all(map(_is_running, sides))
    ]
    return slice(kept[0].start, kept[-1].stop) if kept else slice(0)


def _sides(lines: list[Line], gutter: float) -> tuple[list[Line], list[Line]]:
    left = ([span for span in line if span.left < gutter] for line in lines)
    right = ([span for span in line if span.left >= gutter] for line in lines)
    return list(filter(None, left)), list(filter(None, right))


def _are_columns(left: list[Line], right: list[Line]) -> bool:
    if min(len(left), len(right)) < 2 or not (_is_running(left) and _is_running(right)):
        return False
    if max(line[0].drawn for line in left[1:-1] or left) < min(line[0].drawn for line in right[1:-1] or right):
        return True
    # In a table of long cells, each row starts with a capital on both sides. In running text, few lines do.
    starts = [line[0] for line in left if _starts_a_cell(line)]
    together = sum(
        any(line[0].is_level_with(start.top, start.bottom) for start in starts)
        for line in right
        if _starts_a_cell(line)
    )
    return together <= max(1, 0.2 * min(len(left), len(right)))


def _is_running(lines: list[Line]) -> bool:
    return 2 * sum(all(map(_is_long, line)) for line in lines) >= len(lines)


def _is_long(span: Span) -> bool:
    return len(span.text.encode(errors="replace")) >= _RUNNING_BYTES


def _starts_a_cell(line: Line) -> bool:
    return line[0].text[0].isupper() or line[0].text[0].isdigit()
