"""The headings that each place in a text stands under: those of its sections, and then its table's header."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator

_PART = re.compile(
    r"^(?P<fence>```|~~~)(?s:.*?)^(?P=fence)|"
    r"^(?P<level>#{1,6}) .+|(?P<table>(?:^\|.*\n?){2,}|(?:^.*\S\t.*\n{0,2}){2,})",
    re.MULTILINE,
)
_HEADER = re.compile(r"^(?!.*\d[.,]\d\d\b)(?=.*[^\s|-] *[|\t][ \t|]*[^\s|-]).+", re.MULTILINE)
"""A row with two filled cells and no amount. One with fewer is a title, or a rule."""
_PROSE = re.compile(r"\.(mdx?|markdown|txt|rst|pdf|docx|odt|rtf|epub|pptx|xls.?|ods|parquet|html?|eml|mht|msg)|")
"""In other files, such as code, `#` starts a comment."""
_LONGEST = 1000


def marks_of(name: str, text: str) -> Iterator[tuple[int, list[str]]]:
    """Places in the file of that name, in order, each with the lines that are the headings from there on."""
    yield 0, []
    suffix = os.path.splitext(name)[1].lower()
    if suffix in (".csv", ".tsv"):
        yield 0, [text[:_LONGEST].partition("\n")[0]]
    sections: dict[int, str] = {}
    for part in _PART.finditer(text) if _PROSE.fullmatch(suffix) else ():
        if level := len(part["level"] or ""):
            sections = {outer: line for outer, line in sections.items() if outer < level}
            sections[level] = part[0][:_LONGEST]
            yield part.start(), [*sections.values()]
        elif part["table"] and (header := _HEADER.search(part[0][: 10 * _LONGEST])):
            yield part.start(), [*sections.values(), header[0][:_LONGEST]]
            yield part.end(), [*sections.values()]
