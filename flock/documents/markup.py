"""Web pages as Markdown, and Markdown without the pictures that are written into it."""

from __future__ import annotations

import base64
import re

from flock.documents.document import Document
from flock.documents.extra import library
from flock.documents.pictures import pictures_in
from flock.documents.text import decode
from flock.errors import InputError

INLINE_PICTURE = "data:image/"
_PICTURE = re.compile(rf"{INLINE_PICTURE}[\w.+-]{{1,40}};base64,([A-Za-z0-9+/]{{40,}}+={{0,2}})")
_NOT_CONTENT = ["script", "style", "template", "svg", "xml"]


def markdown(html: str) -> str:
    page = library("bs4").BeautifulSoup(html, "html.parser")
    for tag in page.find_all(_NOT_CONTENT):
        tag.extract()
    for tag in page.find_all("title"):
        tag.name = "p"
    for tag in page.find_all("img"):
        tag.replace_with(tag.get("alt") or "")
    for tag in page.find_all(["a", "video", "source"]):
        tag.attrs = {name: value for name, value in tag.attrs.items() if not str(value).startswith("data:")}
    converter = library("markdownify").MarkdownConverter(heading_style="atx", escape_underscores=False)
    try:
        return str(converter.convert_soup(page))
    except RecursionError:  # Old pages leave their tags open, so that each lies inside the last.
        return str(page.get_text("\n", strip=True))


def read_html(data: bytes, encoding: str) -> Document:
    label = library("bs4.dammit").EncodingDetector.find_declared_encoding(data, is_html=True)
    declared = library("webencodings").lookup(label or "")
    if declared and not declared.name.startswith("utf-"):
        encoding = declared.codec_info.name
    return Document(markdown(decode(data, ".html", encoding)).strip())


def read_markdown(text: str) -> Document:
    """Google Docs and note-taking programs export their pictures as base64 in the text."""
    document = Document()

    def take_out(found: re.Match[str]) -> str:
        try:
            document.pictures += pictures_in(base64.b64decode(found[1]))
        except (InputError, OSError, ValueError, SyntaxError):
            document.warnings.append("a picture in the text cannot be read, and is left out.")
            return "picture"
        return f"picture-{len(document.pictures)}"

    document.text = _PICTURE.sub(take_out, text)
    return document
