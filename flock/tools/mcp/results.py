"""What a model is told of an MCP tool's result."""

from __future__ import annotations

import base64
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from flock.common.values import as_text, parsed
from flock.media import PDF, Image, Media

if TYPE_CHECKING:
    from mcp import types


def read_result(result: types.CallToolResult) -> tuple[str, list[Media]]:
    """Its text, with any structured content that the text does not repeat, and its images and PDFs."""
    parts = [_read_block(block) for block in result.content]
    texts = [part for part in parts if isinstance(part, str)]
    if (data := result.structured_content) is not None and not _repeats(texts, data):
        texts.append(as_text(data))
    return "\n".join(texts), [part for part in parts if isinstance(part, Media)]


def _read_block(block: types.ContentBlock) -> str | Media:
    part = getattr(block, "resource", block)
    if (text := getattr(part, "text", None)) is not None:
        return str(text)
    kind = getattr(part, "mime_type", None) or ""
    data = getattr(part, "data", None) or getattr(part, "blob", None)
    if data and kind.startswith(("image/", "application/pdf")):
        with suppress(ValueError):  # A format that no model takes, such as SVG.
            return (PDF if kind == "application/pdf" else Image)(data=base64.b64decode(data))
    return f"[{block.type}, not shown: {getattr(part, 'uri', None) or kind}]"


def _repeats(texts: list[str], data: Any) -> bool:
    """Servers send the same value both ways. The SDK's put a bare one under `result`, and a list's items apart."""
    values = [data, data["result"]] if isinstance(data, dict) and list(data) == ["result"] else [data]
    readings = (texts, [parsed(text) for text in texts])
    return bool(texts) and any(reading in (value, [value]) for value in values for reading in readings)
