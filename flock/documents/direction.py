"""Arabic and Hebrew, which a PDF holds as they are seen, in the order in which they are written."""

from __future__ import annotations

import re
from dataclasses import replace

from flock.documents.layout import Span, in_reading_order

_LETTERS = "\u0590-\u065f\u066d-\u06ef\u06fa-\u08ff\ufb1d-\ufdff\ufe70-\ufefc"
RIGHT_TO_LEFT = re.compile(f"[{_LETTERS}]")
_OTHER = rf"[^\W\d_{_LETTERS}]"
_LEFTWARD_RUN = re.compile(rf"[{_LETTERS}](?:(?:(?!{_OTHER}).)*[{_LETTERS}])?")
_NUMBER = r"[$€£]?\d+(?:(?:[.,:/٫٬]|-(?=.*[\u05d0-\u05ea]))\d+)*%?"  # A hyphen joins digits in Hebrew, not in Arabic.
_RIGHTWARD_RUN = re.compile(rf"{_OTHER}(?:[^{_LETTERS}]*{_OTHER})?(?:[ -]?\d(?:[-.,:/]?\d)*)?|{_NUMBER}")
_BRACKETED = re.compile(r" ?[()] ?([^()]*?) ?[()]")


def in_logical_order(spans: list[Span]) -> str:
    """A page that is mostly written leftward is laid out in a mirror, so its columns are read from the right."""
    step = -1 if _is_leftward("".join(span.text for span in spans)) else 1
    if step < 0:
        spans = [replace(span, text=span.text[::-1], left=-span.right, right=-span.left) for span in spans]
    return re.sub(r"[^\t\n]+", lambda cell: _as_written(cell[0][::step]), in_reading_order(spans))


def _is_leftward(text: str) -> bool:
    return len(RIGHT_TO_LEFT.findall(text)) > len(re.findall(_OTHER, text))


def _as_written(seen: str) -> str:
    return _turned(seen) if _is_leftward(seen) else _LEFTWARD_RUN.sub(lambda run: _turned(run[0]), seen)


def _turned(seen: str) -> str:
    """Numbers and Latin words keep their direction. A bracket may have come as its mirror image."""
    text = _RIGHTWARD_RUN.sub(lambda run: run[0][::-1], seen)[::-1]
    return _BRACKETED.sub(r" (\1)", text)
