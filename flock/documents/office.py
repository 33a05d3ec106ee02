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

_NOT_IN_WORD = {"equations": ".//m:oMath", "comments": ".//w:commentReference", "charts": ".//c:chart"}


def read_word(data: bytes) -> Document:
    check_archive(io.BytesIO(data), MAX_LOADED_XML)
    header, footer, left_out, data = _surveyed(data)

    def leave_out(picture: object) -> list[object]:
        left_out.append("pictures")
        return []

    body = markdown(library("mammoth").convert_to_html(io.BytesIO(data), convert_image=leave_out).value)
    text = "\n\n".join(filter(None, [header, body, footer]))
    return Document(text, warnings=[f"the {kind} in a Word file are left out." for kind in dict.fromkeys(left_out)])


def margins(data: bytes) -> tuple[str, str]:
    """A Word file's headers and its footers, each distinct line once."""
    return _surveyed(data)[:2]


def _surveyed(data: bytes) -> tuple[str, str, list[str], bytes]:
    """Its headers, its footers, what it has that is not read, and the file as Mammoth should get it."""
    package = library("docx.package").Package.open(io.BytesIO(data))
    main = package.main_document_part

    def lines(kind: str) -> str:
        parts = [link.target_part for link in main.rels.values() if link.reltype.endswith(f"/{kind}")]
        found = (_line(paragraph) for part in parts for paragraph in part.element.xpath(".//w:p"))
        return "\n".join(dict.fromkeys(filter(None, found)))

    if fields := main.element.xpath(".//w:fldSimple"):  # Mammoth drops their values, such as a mail merge's names.
        for field in fields:
            field.tag = field.tag.replace("fldSimple", "smartTag")
        package.save(file := io.BytesIO())
        data = file.getvalue()
    left_out = [kind for kind, path in _NOT_IN_WORD.items() if main.element.xpath(path)]
    return lines("header"), lines("footer"), left_out, data


def _line(paragraph: Any) -> str:
    """Its own `text` lacks the runs in fields and content controls. A text box in it has paragraphs of its own."""
    runs = (run for run in paragraph.xpath(".//w:r") if next(run.iterancestors(paragraph.tag)) is paragraph)
    return "".join(run.text for run in runs).strip()


def read_slides(data: bytes) -> Document:
    check_archive(io.BytesIO(data), MAX_LOADED_XML)
    slides = library("pptx").Presentation(io.BytesIO(data)).slides
    check_pages(len(slides))
    document = Document.of_pages(_slide(number, slide) for number, slide in enumerate(slides, 1))
    if any(slide.element.xpath(".//p:pic") for slide in slides):
        document.warnings.append("the pictures on the slides are left out.")
    if any(slide.element.xpath(".//a:graphicData[contains(@uri, '/diagram')]") for slide in slides):
        document.warnings.append("the SmartArt on the slides is left out.")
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
            yield _chart(shape.chart.element)


def _chart(chart: Any) -> str:
    """From the values that its XML keeps for every kind of chart, since python-pptx knows only some kinds."""
    lines = ["".join(chart.xpath("c:chart/c:title//a:t/text()"))]
    for series in chart.xpath(".//c:ser"):
        labels = _points(series, "c:cat | c:xVal")
        values = _points(series, "c:val | c:yVal")
        places = sorted(labels | values)
        if (heading := table_line(["", *map(labels.get, places)])) not in lines:
            lines.append(heading)
        lines.append(table_line([_points(series, "c:tx").get(0), *map(values.get, places)]))
    return "\n".join(lines).strip()


def _points(series: Any, path: str) -> dict[int, str]:
    points = (point for part in series.xpath(path) for point in part.iterfind(".//{*}pt"))
    # Of categories in several levels, the innermost come first.
    return {int(point.get("idx")): point.findtext("{*}v") for point in reversed(list(points))}
