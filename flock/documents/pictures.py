"""Image files, in formats that models take."""

from __future__ import annotations

import io
from typing import Any

from flock.documents.document import check_pages
from flock.documents.extra import library
from flock.errors import InputError
from flock.media import Image

SUFFIXES = (".png", ".jpg", ".jpeg", ".gif", ".webp", ".tif", ".tiff", ".bmp")
PAGE_PIXELS = 1600
MAX_PIXELS = 80_000_000
_SENT_AS_THEY_ARE = ("PNG", "JPEG", "MPO", "GIF", "WEBP")


def pictures_in(data: bytes) -> list[Image]:
    """The picture, or each page of a TIFF."""
    with library("PIL.Image").open(io.BytesIO(data), formats=["PNG", "JPEG", "GIF", "WEBP", "TIFF", "BMP"]) as image:
        if image.format in _SENT_AS_THEY_ARE:
            image.verify()
            return [Image(data=data)]
        check_pages(getattr(image, "n_frames", 1))
        return [_page(frame) for frame in library("PIL.ImageSequence").Iterator(image)]


def as_png(image: Any) -> Image:
    image.save(png := io.BytesIO(), "PNG")
    return Image(data=png.getvalue())


def _page(frame: Any) -> Image:
    if frame.width * frame.height > MAX_PIXELS:
        raise InputError(f"It has a page of more than {MAX_PIXELS:,} pixels.")
    if frame.mode.startswith("I;16"):  # Converting would clip all but the darkest shades to white.
        frame = frame.convert("I").point(lambda shade: shade / 256)
    page = frame.convert("L" if frame.mode in ("1", "L", "I") else "RGBA" if frame.has_transparency_data else "RGB")
    page.thumbnail((PAGE_PIXELS, PAGE_PIXELS))
    return as_png(page)
