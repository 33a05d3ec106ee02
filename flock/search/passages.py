"""A document's text as entries to index, and the passages around the entries that a search finds.

Entries are cut where their own words say, so that an edit leaves the others alone, and are half full on average. A
passage takes in the neighbouring sentences, on the side that has more of the query's words.
"""

from __future__ import annotations

import json
import os
import re
from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

from flock.common.names import storable
from flock.documents import Document
from flock.documents.splitting import split_by_content
from flock.search.index import Entry, Hit, Index, Query
from flock.search.outline import marks_of
from flock.search.sqlite import coverage

_GAP = re.compile(r"[.!?\n。！？](?:(?<=[.!?])\s+|(?<![.!?])\s*)")
_HITS_A_PASSAGE = 4


@dataclass(frozen=True, slots=True)
class Passage:
    """A stretch of a file's text."""

    path: str
    """The file's path in the folder, with slashes."""
    text: str
    start: int
    end: int
    """`text` is `[start:end]` of the file's text, as `flock.documents` reads it."""
    page: int | None = None
    """The page, slide or sheet, from 1, in a file that has them."""
    score: float = 0.0
    """Higher is better, among the passages of one search."""
    headings: tuple[str, ...] = ()
    """The lines above `text` that it needs: its sections' headings from the top, and then its table's header."""


def entries_of(name: str, document: Document, size: int) -> Iterator[Entry]:
    """Each is also found by its file's name and by its headings."""
    text = storable(document.text)
    marks = list(marks_of(name, text))
    places = [place for place, _ in marks]
    for page, (start, end) in enumerate(pairwise([*(document.page_starts or [0]), len(text)]), 1):
        for piece in split_by_content(text[start:end], size, len):
            if piece.strip():
                own = marks[bisect_right(places, start) - 1 : bisect_right(places, start + len(piece))]
                title = " ".join([os.path.splitext(name)[0], *_unless_in(piece, own[0][1])])
                yield Entry(piece, start, page if document.page_starts else None, None, json.dumps(own), title)
            start += len(piece)


def best_passages(index: Index, query: Query, limit: int, size: int, versions: Mapping[str, str]) -> list[Passage]:
    """They are at most `size` long, and overlap by at most half.

    They come only from these `versions` of the files, whatever another process has put into the index.
    """
    hits = index.search(query, _HITS_A_PASSAGE * limit + 4)
    current = (hit for hit in hits if hit.entry.version == versions.get(hit.source))
    options = [(hit, passage) for hit in current for passage in dict.fromkeys(_around(index, hit, size))]
    covered = coverage(["\n".join([*passage.headings, passage.text]) for _, passage in options], query.ranked)
    scored = [
        (replace(passage, score=hit.similarity + (hit.keywords + share / query.weight) / 2), hit.entry.text.strip())
        for (hit, passage), share in zip(options, covered, strict=True)
    ]
    chosen: list[Passage] = []
    for new, own in sorted(scored, key=lambda option: -option[0].score):
        overlaps = [(old, min(new.end, old.end) - max(new.start, old.start)) for old in chosen if old.path == new.path]
        shared = sum(len(new.text) if own in old.text else length for old, length in overlaps if length > 0)
        if len(chosen) < limit and 2 * shared <= len(new.text):
            chosen.append(new)
    return chosen


def _around(index: Index, hit: Hit, size: int) -> Iterator[Passage]:
    """The hit with sentences on both sides, with those after it, and with those before it."""
    own = hit.entry
    near = index.between(hit.source, own.start - 2 * size, own.start + size)
    near = [entry for entry in near if (entry.page, entry.version) == (own.page, own.version)]
    marks = [mark for entry in near for mark in json.loads(entry.outline)]
    offset = own.start
    text = own.text
    for entry in [*near, *reversed(near)]:
        if entry.start == offset + len(text):
            text += entry.text
        elif entry.start + len(entry.text) == offset:
            offset = entry.start
            text = entry.text + text
    first = own.start - offset
    last = first + len(own.text)
    gaps = [0, *(gap.end() for gap in _GAP.finditer(text)), len(text)]
    room = size - len(own.text)
    for before in (room // 2, 0, room):
        start = min([first, *(gap for gap in gaps if gap >= first - before)])
        end = max([last, *(gap for gap in gaps if gap <= start + size)])
        piece = text[min([start, *(gap for gap in gaps if gap >= end - size)]) : end].lstrip()
        start = offset + end - len(piece)
        piece = piece.rstrip()
        headings = next((lines for place, lines in reversed(marks) if place <= start), ())
        yield Passage(hit.source, piece, start, start + len(piece), own.page, headings=_unless_in(piece, headings))


def _unless_in(text: str, lines: Sequence[str]) -> tuple[str, ...]:
    return tuple(line for line in lines if line not in text.split("\n"))
