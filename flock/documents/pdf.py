"""PDFs, as text in reading order, as pictures of their pages, or cut into shorter PDFs."""

from __future__ import annotations

import io
import math
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

from flock.documents.document import Document, check_pages
from flock.documents.extra import library
from flock.documents.layout import Span, in_reading_order
from flock.documents.pictures import PAGE_PIXELS, as_png
from flock.documents.text import reading
from flock.media import Image

_pdfium = threading.Lock()  # PDFium is not thread-safe.
_LINE_END_HYPHEN = 2


@contextmanager
def open_pdf(data: bytes) -> Iterator[Any]:
    with reading(".pdf file"), _pdfium, library("pypdfium2").PdfDocument(data) as pdf:
        check_pages(len(pdf))
        pdf.init_forms()  # Or a form's ticks and entries would not be drawn.
        yield pdf


def read_pdf(data: bytes) -> Document:
    with open_pdf(data) as pdf:
        pages = [_text(pdf, number) for number in range(len(pdf))]
    document = Document.of_pages(pages)
    if blank := [str(number) for number, page in enumerate(pages, 1) if not page.strip()]:
        document.warnings.append(f"no text on page {', '.join(blank)}; a scan needs a model that sees.")
    return document


def page_picture(pdf: Any, number: int) -> Image:
    with closing(pdf[number]) as page:
        return as_png(page.render(scale=PAGE_PIXELS / max(page.get_size())).to_pil())


def excerpt(pdf: Any, pages: range) -> bytes:
    with type(pdf).new() as shorter:
        shorter.import_pages(pdf, list(pages))
        shorter.save(file := io.BytesIO())
    return file.getvalue()


def _text(pdf: Any, number: int) -> str:
    raw = library("pypdfium2.raw")
    with closing(pdf[number]) as page:
        # What was typed into a form becomes part of the page, once that is loaded again.
        filled = raw.FPDFPage_GetAnnotCount(page) and raw.FPDFPage_Flatten(page, raw.FLAT_NORMALDISPLAY)
        if not filled:
            return _laid_out(page)
    with closing(pdf[number]) as page:
        return _laid_out(page)


def _laid_out(page: Any) -> str:
    with closing(page.get_textpage()) as characters:
        directions = sorted(_spans(characters.raw).values(), key=len, reverse=True)
    text = "\n\n".join(map(in_reading_order, directions))
    return text.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "replace")


def _spans(characters: Any) -> dict[int, list[Span]]:
    """The stretches of unbroken text, by the quarter turns at which they are written, each turned upright."""
    raw = library("pypdfium2.raw")
    spans: dict[int, list[Span]] = {}
    box = raw.FS_RECTF()
    last = None
    last_turns = 0
    gap = ""
    for index in range(raw.FPDFText_CountChars(characters)):
        code = raw.FPDFText_GetUnicode(characters, index)
        letter = "-" if code == _LINE_END_HYPHEN else chr(min(code, 0x10FFFF))
        if letter.isspace() or not code or not raw.FPDFText_GetLooseCharBox(characters, index, box):
            gap = " "
            continue
        turns = round(raw.FPDFText_GetCharAngle(characters, index) / (math.pi / 2)) % 4
        left, top, right, bottom = box.left, -box.top, box.right, -box.bottom
        for _ in range(turns):
            left, top, right, bottom = top, -right, bottom, -left
        if last and turns == last_turns and last.adjoins(left, top, right, bottom):
            last.extend(gap + letter, left, right)
        else:
            last = Span(letter, left, top, right, bottom, index)
            last_turns = turns
            spans.setdefault(turns, []).append(last)
        gap = ""
    return spans
