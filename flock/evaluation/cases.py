"""One row, scored."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any

from flock.common.steps import walk
from flock.common.values import without
from flock.errors import FlockError
from flock.messages import Message, Usage
from flock.results import Run, Status


@dataclass(frozen=True, slots=True)
class LabelledRow:
    place: str
    """`Line 7` of a file, or `Row 7` of a list."""
    values: Mapping[str, Any]
    inputs: Mapping[str, Any]
    """All that the flock gets to see."""
    messages: Sequence[Message] | None = None
    """The conversation before it."""
    sample: int = 0
    """How many rows with the same inputs and conversation come before it."""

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


@dataclass(frozen=True)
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
    run_id: str | None = None
    """A case that was loaded from a file has this, but no `run`."""
    predictions: Mapping[str, Any] = field(default_factory=dict)
    """The run's last outputs, any others that were scored, and the `route` if that was."""
    choices: Mapping[str, Decision] = field(default_factory=dict)
    """For each `exact` metric of an output with few values, the label and the value."""
    judging: Usage = Usage()  # noqa: RUF009
    """What its judges spent."""

    @property
    def score(self) -> float:
        """The mean over the metrics."""
        return fmean(self.scores.values())


def savings_of(run: Run) -> list[Usage]:
    """For each answer that came from the step cache, what it had taken."""
    return [entry.saved for step in walk(run.steps) for entry in step.cache if entry.reused]


def uncached_usage(run: Run) -> Usage:
    return sum(savings_of(run), run.usage)
