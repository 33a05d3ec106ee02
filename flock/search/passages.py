"""A document's text as entries to index, and the passages around the entries that a search finds.

Entries are cut where their own words say, so that an edit leaves the others alone, and are half full on average. A
passage takes in the neighbouring sentences, on the side that has more of the query's words.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

from flock.documents import Document
from flock.documents.splitting import split_by_content
from flock.search.index import Entry, Hit, Index, Query
from flock.search.sqlite import coverage
from flock.search.words import storable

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


def entries_of(document: Document, size: int) -> Iterator[Entry]:
    text = storable(document.text)
    for page, (start, end) in enumerate(pairwise([*(document.page_starts or [0]), len(text)]), 1):
        for piece in split_by_content(text[start:end], size, len):
            if piece.strip():
                yield Entry(piece, start, page if document.page_starts else None)
            start += len(piece)


def best_passages(index: Index, query: Query, limit: int, size: int) -> list[Passage]:
    """They are at most `size` long, and overlap by at most half."""
    hits = index.search(query, _HITS_A_PASSAGE * limit + 4)
    options = [(hit, start, text) for hit in hits for start, text in _around(index, hit, size)]
    covered = coverage([text for *_, text in options], query.terms)
    scores = [hit.similarity + (hit.keywords + share) / 2 for (hit, *_), share in zip(options, covered, strict=True)]
    chosen: list[Passage] = []
    for score, (hit, start, text) in sorted(zip(scores, options, strict=True), key=lambda option: -option[0]):
        others = [passage for passage in chosen if passage.path == hit.source]
        own = hit.entry.text.strip()
        shared = sum(max(0, min(start + len(text), other.end) - max(start, other.start)) for other in others)
        is_shown = any(other.start < start + len(text) and start < other.end and own in other.text for other in others)
        if len(chosen) < limit and 2 * shared <= len(text) and not is_shown:
            chosen.append(Passage(hit.source, text, start, start + len(text), hit.entry.page, score))
    return chosen


def _around(index: Index, hit: Hit, size: int) -> Iterator[tuple[int, str]]:
    """The hit with sentences on both sides, with those after it, and with those before it."""
    offset = hit.entry.start
    text = hit.entry.text
    near = [e for e in index.between(hit.source, offset - 2 * size, offset + size) if e.page == hit.entry.page]
    for entry in near:
        text += entry.text if entry.start == offset + len(text) else ""
    for entry in reversed(near):
        if entry.start + len(entry.text) == offset:
            offset = entry.start
            text = entry.text + text
    first = hit.entry.start - offset
    last = first + len(hit.entry.text)
    gaps = [0, *(gap.end() for gap in _GAP.finditer(text)), len(text)]
    room = size - len(hit.entry.text)
    spans = dict[tuple[int, int], None]()
    for before in (room // 2, 0, room):
        start = min([first, *(gap for gap in gaps if gap >= first - before)])
        end = max([last, *(gap for gap in gaps if gap <= start + size)])
        spans[min([start, *(gap for gap in gaps if gap >= end - size)]), end] = None
    for start, end in spans:
        piece = text[start:end]
        yield offset + end - len(piece.lstrip()), piece.strip()
