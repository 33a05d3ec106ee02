"""What an evaluation found, and how two of them differ."""

from __future__ import annotations

import heapq
import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from flock.common.files import write_text
from flock.common.steps import walk
from flock.errors import InputError
from flock.evaluation.cases import Case
from flock.evaluation.intervals import Difference, Score
from flock.evaluation.views import Table, as_html, as_page, as_plain, comparison_tables, coverage_plot, report_tables
from flock.messages import Usage
from flock.tables import json_line, write_rows
from flock.tables.writing import TABLES

FORMAT = 1
SUFFIXES = (".html", ".json", ".svg", *TABLES)


class Point(NamedTuple):
    """What a confidence threshold would give."""

    threshold: float
    coverage: float
    """The share of all rows that are routed."""
    error: float
    """The share of those that go wrong."""


class _Shown:
    def _tables(self) -> list[Table]:
        raise NotImplementedError

    def plot(self) -> str:
        """Coverage against error, as SVG. Empty if no routing decision had a confidence."""
        raise NotImplementedError

    def to_dict(self) -> dict[str, Any]:
        raise NotImplementedError

    def _rows(self) -> list[dict[str, Any]]:
        raise NotImplementedError

    def save(self, path: str | os.PathLike[str]) -> None:
        """As a page (`.html`), with everything (`.json`), only the plot (`.svg`), or a table of the rows (`.xlsx`)."""
        if (suffix := checked_suffix(path)) in TABLES:
            rows = self._rows()
            with write_rows(path, list({name: None for row in rows for name in row})) as write:
                for row in rows:
                    write(row)
            return
        if suffix == ".svg" and not self.plot():
            raise InputError("There is no plot to save: it needs the route metric, and a router with a confidence.")
        forms = {".html": lambda: as_page(self._repr_html_()), ".json": lambda: json_line(self.to_dict())}
        write_text(path, forms.get(suffix, self.plot)())

    def __repr__(self) -> str:
        return as_plain(self._tables())

    def _repr_html_(self) -> str:
        return as_html(self._tables(), self.plot())


def checked_suffix(path: str | os.PathLike[str]) -> str:
    if (suffix := Path(path).suffix.lower()) not in SUFFIXES:
        raise InputError(f"A report is saved as {', '.join(SUFFIXES)}, so not as {path}.")
    return suffix


@dataclass(frozen=True, repr=False, eq=False)
class Report(_Shown):
    """A flock's scores on labelled rows."""

    name: str
    cases: Sequence[Case]
    """One for every row, in order, however its run ended."""

    @cached_property
    def scores(self) -> dict[str, Score]:
        return {name: Score.of(self._values(name)) for name in self.cases[0].scores}

    @cached_property
    def statuses(self) -> dict[str, int]:
        return dict(Counter(case.status for case in self.cases))

    @cached_property
    def usage(self) -> Usage:
        """What this evaluation spent, which leaves out the steps that it reused."""
        return sum((case.run.usage for case in self.cases if case.run), Usage())

    @cached_property
    def reused(self) -> int:
        """How many answers and decisions came from the step cache."""
        steps = (step for case in self.cases if case.run for step in walk(case.run.steps))
        return sum(entry.reused for step in steps for entry in step.cache)

    @cached_property
    def confusion(self) -> dict[str, dict[str, int]]:
        """`confusion[expected][taken]` is a number of rows."""
        counts = Counter((case.decision.expected, case.decision.taken) for case in self.cases if case.decision)
        matrix: dict[str, dict[str, int]] = {}
        for (expected, taken), count in sorted(counts.items()):
            matrix.setdefault(expected, {})[taken] = count
        return matrix

    @cached_property
    def coverage(self) -> list[Point]:
        """A point for each confidence that the router gave, from the highest down."""
        decisions = [case.decision for case in self.cases if case.decision]
        ranked = sorted((d.confidence, d.taken != d.expected) for d in decisions if d.confidence is not None)
        points = {}
        wrong = 0
        for routed, (confidence, missed) in enumerate(reversed(ranked), 1):
            wrong += missed
            points[confidence] = Point(confidence, routed / len(self.cases), wrong / routed)  # The last of a tie stays.
        return list(points.values())

    def worst(self, count: int = 10) -> list[Case]:
        """Those with a fault: the lowest scores first, and among equals the most confident mistakes."""

        def badness(case: Case) -> tuple[float, float]:
            decision = case.decision
            return case.score, -(decision.confidence or 0) if decision and decision.taken != decision.expected else 0

        return heapq.nsmallest(count, (case for case in self.cases if case.faults), key=badness)

    def against(self, baseline: Report) -> Comparison:
        """Row by row, how this differs from another variant's report on the same rows."""
        if len(self.cases) != len(baseline.cases) or not all(map(_same_row, self.cases, baseline.cases)):
            raise InputError("Two reports can be compared only if they have the same rows in the same order.")
        if not (shared := [name for name in self.scores if name in baseline.scores]):
            raise InputError("The two reports have no metric in common.")
        differences = {name: Difference.of(baseline._values(name), self._values(name)) for name in shared}
        return Comparison(baseline, self, differences)

    def plot(self) -> str:
        return coverage_plot({self.name: self.coverage})

    def to_dict(self) -> dict[str, Any]:
        """Its figures as plain data."""
        return {
            "format": FORMAT,
            "name": self.name,
            "rows": len(self.cases),
            "scores": {name: asdict(score) for name, score in self.scores.items()},
            "statuses": self.statuses,
            "usage": asdict(self.usage),
            "reused": self.reused,
            "confusion": self.confusion,
            "coverage": [point._asdict() for point in self.coverage],
            "worst": [case.place for case in self.worst()],
            "cases": [_record(case) for case in self.cases],
        }

    def _values(self, metric: str) -> list[float]:
        return [case.scores[metric] for case in self.cases]

    def _tables(self) -> list[Table]:
        return report_tables(self)

    def _rows(self) -> list[dict[str, Any]]:
        return [_given(case) | _found(case) for case in self.cases]


@dataclass(frozen=True, repr=False, eq=False)
class Comparison(_Shown):
    """Two reports on the same rows, and how their scores differ."""

    before: Report
    after: Report
    differences: dict[str, Difference]

    def plot(self) -> str:
        return coverage_plot({"before": self.before.coverage, "after": self.after.coverage})

    def to_dict(self) -> dict[str, Any]:
        """Its figures as plain data."""
        differences = {name: asdict(difference) for name, difference in self.differences.items()}
        reports = {"before": self.before.to_dict(), "after": self.after.to_dict()}
        return {"format": FORMAT, "differences": differences, **reports}

    def _tables(self) -> list[Table]:
        return comparison_tables(self)

    def _rows(self) -> list[dict[str, Any]]:
        pairs = zip(self.before.cases, self.after.cases, strict=True)
        return [_given(after) | _found(before, "before.") | _found(after, "after.") for before, after in pairs]


def _same_row(one: Case, other: Case) -> bool:
    """Variants may declare different inputs, or the same ones with other types."""
    first = {**one.labels, **one.inputs}
    second = {**other.labels, **other.inputs}
    comparable = [name for name in first.keys() & second.keys() if type(first[name]) is type(second[name])]
    return all(repr(first[name]) == repr(second[name]) or first[name] == second[name] for name in comparable)


def _record(case: Case) -> dict[str, Any]:
    record = {name: getattr(case, name) for name in ("place", "inputs", "labels", "status", "scores", "faults")}
    return record | {"run": case.run and case.run.id, "decision": case.decision and asdict(case.decision)}


def _given(case: Case) -> dict[str, Any]:
    return {"case.place": case.place, **case.inputs, **case.labels}


def _found(case: Case, side: str = "case.") -> dict[str, Any]:
    found = {"status": case.status, **case.scores, "faults": " ".join(case.faults), "run": case.run and case.run.id}
    return {side + name: value for name, value in found.items()}
