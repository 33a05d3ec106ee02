"""One row, scored."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from flock.common.values import without
from flock.errors import FlockError
from flock.results import Run, Status


@dataclass(frozen=True, slots=True)
class LabelledRow:
    place: str
    """`Line 7` of a file, or `Row 7` of a list."""
    values: Mapping[str, Any]
    inputs: Mapping[str, Any]
    """All that the flock gets to see."""

    @property
    def labels(self) -> Mapping[str, Any]:
        """The rest of the row."""
        return without(self.values, *self.inputs)


@dataclass(frozen=True, slots=True)
class Decision:
    expected: str
    taken: str
    """An agent, `finish`, `unsure` or `exhausted`; in brackets, why no decision was made."""
    confidence: float | None = None
    """Only where the router stood by its own choice."""


@dataclass(frozen=True, slots=True)
class Case:
    """One labelled row, with what the flock made of it and its scores."""

    place: str
    inputs: Mapping[str, Any]
    labels: Mapping[str, Any]
    """The rest of the row."""
    status: Status
    run: Run | None
    error: FlockError | None
    scores: Mapping[str, float]
    faults: tuple[str, ...]
    """In words, what kept it from a full score."""
    decision: Decision | None

    @property
    def score(self) -> float:
        """The mean over the metrics."""
        return fmean(self.scores.values())
