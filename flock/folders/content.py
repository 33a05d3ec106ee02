"""Turns a file's bytes into what a model can take, in parts that each fit its context."""

from __future__ import annotations

import io
import threading
import zipfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Literal

from flock.errors import FlockError, InputError
from flock.extend import PDF, Image, Media
from flock.folders.extra import library
from flock.media import MAX_BYTES
from flock.messages import ChatModel
from flock.models.prices import table_entry

Sight = Literal["pdf", "images", "text"]
Part = list[str | Media]
Warn = Callable[[str], None]

MAX_PAGES = 2000
_IMAGES = (".png", ".jpg", ".jpeg", ".gif", ".webp")
_TOKENS_A_PAGE, _PAGES_A_CALL, _PAGE_PIXELS = 3000, 20, 1600
_LEAST_ROOM = 500
_pdfium = threading.Lock()  # PDFium is not thread-safe.


@dataclass(frozen=True)
class Reading:
    """How files are put to one model."""

    sight: Sight
    encoding: str
    room: int
    """The bytes of text that one request may hold. No token is shorter than a byte, so they always fit."""

    @classmethod
    def of(cls, model: ChatModel, task: str, sight: Sight | None, encoding: str) -> Reading:
        listed, context = table_entry(model.name), model.context_tokens()
        sees: Sight = "images" if listed.get("supports_vision") else "text"
        # A quarter is for the reply and the roles' own words.
        if (room := context * 3 // 4 - size(task)) < _LEAST_ROOM:
            raise InputError(f"The task leaves no room for a file in the {context:,} tokens of {model.name}.")
        return cls(sight or ("pdf" if listed.get("supports_pdf_input") else sees), encoding, room)

    def parts(self, data: bytes, suffix: str, warn: Warn) -> list[Part]:
        try:
            if suffix in _IMAGES:
                return [[self._image(data)]]
            if suffix == ".pdf":
                with _pdfium, library("pypdfium2").PdfDocument(data) as pdf:
                    return self._pdf(pdf, data, warn)
            text = _word(data, warn) if suffix == ".docx" else self._text(data)
        except FlockError:
            raise
        except Exception as error:  # On a damaged file, these parsers raise nearly anything.
            raise InputError(f"It is not a readable {suffix} file: {error}") from None
        return self._split(text, has_header=suffix in (".csv", ".tsv"))

    def _text(self, data: bytes) -> str:
        try:
            text = io.TextIOWrapper(io.BytesIO(data), self.encoding).read()
            if "\0" in text:
                raise UnicodeError
        except UnicodeError:
            raise InputError(
                f"It is not {self.encoding.removesuffix('-sig')} text, a PDF, a .docx or an image. "
                "If it is text, save it as UTF-8 or pass its encoding, such as --encoding cp1252."
            ) from None
        return text

    def _split(self, text: str, has_header: bool = False) -> list[Part]:
        if not text.strip():
            raise InputError("It has no text.")
        header, newline, rows = text.partition("\n")
        if has_header and size(text) > self.room and size(header) < self.room // 2:
            return [[header + newline + piece] for piece in split(rows, self.room - size(header) - 1)]
        return [[piece] for piece in split(text, self.room)]

    def _image(self, data: bytes) -> Image:
        if self.sight == "text":
            raise InputError("It is an image, and the model reads only text. Choose one that sees.")
        with library("PIL.Image").open(io.BytesIO(data)) as image:
            image.verify()
        return Image(data=data)

    def _pdf(self, pdf: Any, data: bytes, warn: Warn) -> list[Part]:
        if len(pdf) > MAX_PAGES:
            raise InputError(f"It has more than {MAX_PAGES:,} pages.")
        if self.sight == "text":
            pages = [page.get_textpage().get_text_bounded().replace("\r\n", "\n") for page in pdf]
            warn("read as extracted text, so drawn marks such as ticks, and pictures, are lost.")
            if blank := [str(number) for number, page in enumerate(pages, 1) if not page.strip()]:
                warn(f"no text on page {', '.join(blank)}; a scan needs a model that sees.")
            return self._split("\n\n".join(pages))
        step = max(1, min(_PAGES_A_CALL, self.room // _TOKENS_A_PAGE))
        runs = [range(start, min(start + step, len(pdf))) for start in range(0, len(pdf), step)]
        if self.sight == "images":
            pdf.init_forms()  # Or a form's ticks and entries would not be drawn.
            return [[_picture(pdf[number]) for number in run] for run in runs]
        return [[PDF(data=data if len(runs) == 1 else _excerpt(pdf, run))] for run in runs]


def size(*texts: str) -> int:
    return sum(len(text.encode(errors="replace")) for text in texts)


def split(text: str, room: int) -> Iterator[str]:
    """Pieces of at most `room` bytes that join to `text`, ending at a line or a word where they can."""
    start = 0
    while start < len(text):
        piece = text[start : start + room]
        piece = piece[: len(piece.encode(errors="replace")[:room].decode(errors="ignore"))]
        if start + len(piece) < len(text):
            end = next((at for gap in "\n " if (at := piece.rfind(gap, len(piece) // 2)) >= 0), len(piece))
            piece = piece[: end + 1]
        yield piece
        start += len(piece)


def message_parts(label: str, part: Part) -> list[dict[str, Any]]:
    """A file's content for a request. The journal keeps its digest in place of it."""
    return [{"type": "text", "text": f"File: {label}\n\n"}] + [
        {"type": "text", "text": item, "flock_digest_only": True} if isinstance(item, str) else item.as_part()
        for item in part
    ]


def _word(data: bytes, warn: Warn) -> str:
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        if sum(entry.file_size for entry in archive.infolist()) > 2 * MAX_BYTES:
            raise InputError(f"It unpacks to more than {2 * MAX_BYTES // 2**20} MiB.")
    pictures: list[object] = []

    def leave_out(picture: object) -> list[object]:
        pictures.append(picture)
        return []

    html = library("mammoth").convert_to_html(io.BytesIO(data), convert_image=leave_out).value
    if pictures:
        warn("the pictures in a Word file are left out.")
    return str(library("markdownify").markdownify(html, heading_style="atx", escape_underscores=False))


def _picture(page: Any) -> Image:
    page.render(scale=_PAGE_PIXELS / max(page.get_size())).to_pil().save(png := io.BytesIO(), "PNG")
    return Image(data=png.getvalue())


def _excerpt(pdf: Any, pages: range) -> bytes:
    with type(pdf).new() as excerpt:
        excerpt.import_pages(pdf, list(pages))
        excerpt.save(file := io.BytesIO())
    return file.getvalue()
