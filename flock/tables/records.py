"""What each file format hands to the reader."""

import re
from typing import Any, NamedTuple

CODE_FENCE = re.compile(r"```\w*")
"""Comes along when a table is copied from a chat or a README."""


class Record(NamedTuple):
    """One row under its final column names, before any conversion."""

    line: int
    cells: dict[str, Any]
    fault: str | None = None
