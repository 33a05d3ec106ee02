"""How hard a model thinks, in one spelling for all."""

from __future__ import annotations

from collections.abc import Collection
from typing import Literal, get_args

from flock.models.catalog.table import Entry

Effort = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]
EFFORTS: tuple[str, ...] = get_args(Effort)
BUDGETS = {"minimal": 1024, "low": 2048, "medium": 8192, "high": 16_384, "xhigh": 24_576, "max": 32_768}
"""Tokens of reasoning, for models that take a number in place of a level."""


def nearest_effort(wanted: str, offered: Collection[str]) -> str:
    """The offered level that is closest, the higher of two. Some reasoning never turns into none."""
    levels = [level for level in reversed(EFFORTS) if level in offered and (level != "none" or wanted == "none")]
    return min(levels, key=lambda level: abs(EFFORTS.index(level) - EFFORTS.index(wanted)), default=wanted)


def listed_efforts(entry: Entry) -> Collection[str]:
    """The levels that the table does not rule out."""
    levels: Collection[str] | None = entry.get("reasoning_effort_levels")
    return levels or [level for level in EFFORTS if entry.get(f"supports_{level}_reasoning_effort", True)]
