"""Word and PowerPoint files as Markdown."""

from __future__ import annotations

import io
from collections.abc import Iterable, Iterator
from typing import Any

from flock.documents.archives import MAX_LOADED_XML, check_archive
from flock.documents.document import Document, check_pages
from flock.documents.extra import library
from flock.documents.markup import markdown
from flock.documents.sheets import table_line


def read_word(data: bytes) -> Document:
    check_archive(io.BytesIO(data), MAX_LOADED_XML)
    pictures: list[object] = []

    def leave_out(picture: object) -> list[object]:
        pictures.append(picture)
        return []

    body = markdown(library("mammoth").convert_to_html(io.BytesIO(data), convert_image=leave_out).value)
    header, footer = margins(data)
    text = "\n\n".join(filter(None, [header, body, footer]))
    return Document(text, warnings=["the pictures in a Word file are left out."] if pictures else [])


def margins(data: bytes) -> tuple[str, str]:
    """A Word file's headers and its footers, each distinct line once."""
    links = library("docx.package").Package.open(io.BytesIO(data)).main_document_part.rels.values()

    def lines(kind: str) -> str:
        parts = [link.target_part for link in links if link.reltype.endswith(f"/{kind}")]
        found = (paragraph.text.strip() for part in parts for paragraph in part.element.xpath(".//w:p"))
        return "\n".join(dict.fromkeys(filter(None, found)))

    return lines("header"), lines("footer")


def read_slides(data: bytes) -> Document:
    check_archive(io.BytesIO(data), MAX_LOADED_XML)
    slides = library("pptx").Presentation(io.BytesIO(data)).slides
    check_pages(len(slides))
    document = Document.of_pages(_slide(number, slide) for number, slide in enumerate(slides, 1))
    if any(slide.element.xpath(".//p:pic") for slide in slides):
        document.warnings.append("the pictures on the slides are left out.")
    return document


def _slide(number: int, slide: Any) -> str:
    texts = list(_shapes(slide.shapes))
    if slide.has_notes_slide and (notes := slide.notes_slide.notes_text_frame) is not None and notes.text.strip():
        texts.append(f"Notes: {notes.text}")
    text = "\n\n".join(filter(str.strip, texts)).replace("\v", "\n")
    return f"## Slide {number}\n\n{text}" if text else ""


def _shapes(shapes: Iterable[Any]) -> Iterator[str]:
    """From the top down, not in the order in which they were added."""
    for shape in sorted(shapes, key=lambda shape: (shape.top or 0, shape.left or 0)):
        if hasattr(shape, "shapes"):
            yield from _shapes(shape.shapes)
        elif shape.has_text_frame:
            yield shape.text_frame.text
        elif getattr(shape, "has_table", False):
            yield "\n".join(table_line(cell.text for cell in row.cells) for row in shape.table.rows)
        elif getattr(shape, "has_chart", False):
            yield from map(_plot, shape.chart.plots)


def _plot(plot: Any) -> str:
    return "\n".join(map(table_line, [["", *plot.categories], *([one.name, *one.values] for one in plot.series)]))
