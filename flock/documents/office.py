"""Word, PowerPoint, OpenDocument, RTF and EPUB files as Markdown.

anydoc reads them. Each is first rewritten to say what a person sees: XML by the rules of `shown.xsl`.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from itertools import count
from pathlib import Path

from flock.documents.archives import MAX_LOADED_XML, packed, unpacked, unread
from flock.documents.document import Document
from flock.documents.extra import library

_REWRITTEN = re.compile(r"(word/(charts/)?|ppt/(slides|notesSlides|comments|charts)/)?\w+\.xml")
_SLIDE = "\ufdd0"  # The marks that `shown.xsl` sets. Unicode keeps them out of texts.
_HIDDEN_SLIDE = "\ufdd1"
_RTF_TOKEN = re.compile(rb"\\([a-zA-Z]+)(-?\d+)? ?|\\'..|\\.|[{}]|[^\\{}]+", re.DOTALL)
_RTF_CHARACTER = re.compile(rb"u|tab|line|bullet|e[mn](dash|space)|[lr](dbl)?quote")
_RTF_RAISED = re.compile(rb"(\\\\)|\\super\b(?![^{}]{0,200}\\chftn) ?")
_CHAPTER = re.compile(r"\.x?html?$")
_BOOK_RAISED = re.compile(rb"<sup\b[^<>]*>(?!<a)")


def read_office(data: bytes) -> Document:
    etree = library("lxml.etree")
    parts = unpacked(data, MAX_LOADED_XML)
    names = list(filter(_REWRITTEN.fullmatch, parts))
    together = etree.Element("parts")  # One tree, since a style in one part may hide text in another.
    together.extend(etree.fromstring(parts[name]) for name in names)
    rules = etree.XSLT(etree.parse(Path(__file__).with_name("shown.xsl")))
    shown = dict(zip(names, map(etree.tostring, rules(together).getroot()), strict=True))
    warnings = sorted({entry.message for entry in rules.error_log}) + unread(shown.values())
    return Document(_markdown(packed(parts | shown)), warnings=warnings)


def read_slides(data: bytes) -> Document:
    whole = read_office(data)

    def text_of(slide: str, number: int) -> str:
        if _HIDDEN_SLIDE in slide:
            whole.warnings.append(f"the hidden slide {number} is left out.")
            return ""
        return slide.strip() and f"## Slide {number}{slide.rstrip()}"

    slides = whole.text.replace("\n## ", "\n### ").split(_SLIDE)[1:]
    return Document.of_pages(map(text_of, slides, count(1)), whole.warnings)


def read_rich_text(data: bytes) -> Document:
    shown = _RTF_RAISED.sub(lambda found: found[1] or b"^", b"".join(_seen_tokens(data)))
    return Document(_markdown(shown, "rtf"), warnings=unread([data]))


def _seen_tokens(data: bytes) -> Iterator[bytes]:
    """RTF without text that is hidden or deleted. A group inherits either, and may switch it off for itself."""
    unseen = frozenset[bytes]()
    outer = []
    for found in _RTF_TOKEN.finditer(data):
        token, word = found[0], found[1]
        if token == b"{":
            outer.append(unseen)
        elif token == b"}":
            unseen = outer.pop() if outer else unseen
        elif word == b"plain":
            unseen = frozenset()
        elif word in (b"v", b"deleted"):
            unseen = unseen - {word} if found[2] == b"0" else unseen | {word}
        elif unseen and (_RTF_CHARACTER.fullmatch(word) if word else token != rb"\*"):
            continue
        if not (unseen and word == b"super"):
            yield token


def read_book(data: bytes) -> Document:
    etree = library("lxml.etree")
    parts = unpacked(data, MAX_LOADED_XML)
    for name in filter(_CHAPTER.search, parts):  # anydoc would drop the rest of one at a stray `&` or an open tag.
        chapter = etree.HTML(_BOOK_RAISED.sub(rb"\g<0>^", parts[name]), etree.HTMLParser(encoding="utf-8"))
        parts[name] = etree.tostring(chapter)
    return Document(_markdown(packed(parts)), warnings=unread(parts.values()))


def _markdown(data: bytes, kind: str | None = None) -> str:
    return str(library("anydoc").to_markdown_bytes(data, kind)).strip()
