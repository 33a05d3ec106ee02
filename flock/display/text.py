"""Values as text that is safe to put on a terminal."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import Any

from pydantic_core import PydanticSerializationError
from rich.table import Table
from rich.text import Text

from flock.common.values import as_text
from flock.messages import Usage

# Controls other than tab and newline, the marks that reorder text, and lone surrogates.
_HARMFUL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
STATUS_STYLES = {"finished": "green", "failed": "red", "refused": "red", "running": "cyan"}


def harmless(value: Any) -> str:
    """The value as text, with whatever a terminal would obey spelled out."""
    try:
        text = repr(value) if isinstance(value, Iterator) else as_text(value)  # Reading one would use it up.
    except PydanticSerializationError:
        text = str(value)
    return _HARMFUL.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))


def status_text(status: str) -> Text:
    return Text(status, STATUS_STYLES.get(status, "yellow"))


def counts_text(counts: Mapping[str, int]) -> str:
    """As in `1,200 finished, 3 failed`."""
    return ", ".join(f"{count:,} {what}" for what, count in counts.items() if count)


def usage_text(usage: Usage) -> str:
    cost = f", ${usage.cost:.4f}" if usage.cost else ""
    return f"{usage.calls:,} model call(s), {usage.total_tokens:,} tokens{cost}"


def field_table(values: Mapping[str, Any]) -> Table:
    """Names beside their values, which wrap and are never cut."""
    table = Table.grid(padding=(0, 2))
    table.add_column(style="bold", overflow="fold")
    table.add_column(overflow="fold")
    for name, value in values.items():
        table.add_row(Text(harmless(name)), value if isinstance(value, Text) else Text(harmless(value)))
    return table
