"""Examples may be customers' messages, so a hosted embedder gets no more of them than a run's hooks allow."""

from __future__ import annotations

import re
from collections.abc import Sequence
from difflib import SequenceMatcher

from flock.extend import current_context, require_free_to_send
from flock.models.embeddings import Embedder

_TOKEN = re.compile(r"\w+|\W")
_GAP = "…"


async def redactions(embedder: Embedder, texts: Sequence[str]) -> dict[str, str]:
    """What is to be sent in place of each text that the calling run's hooks change."""
    if (context := current_context.get(None)) is None:
        require_free_to_send(embedder.name)
        return {}
    passed = zip(texts, await context.preview_texts(embedder, texts), strict=True)
    return {text: _left_of(text, hooked) for text, hooked in passed if hooked != text}


def _left_of(text: str, hooked: str) -> str:
    """Without what the hooks took out, and without what they put in: that may be one owner's, and all share the fit."""
    tokens = _TOKEN.findall(text)
    edits = SequenceMatcher(None, tokens, _TOKEN.findall(hooked)).get_opcodes()
    parts = (tokens[start:end] if edit == "equal" else _GAP for edit, start, end, *_ in edits if edit != "insert")
    return "".join(map("".join, parts))
