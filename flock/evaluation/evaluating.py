"""Runs a flock over labelled rows."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing

from flock.core import Flock
from flock.core.runs.service import Start
from flock.evaluation.cases import Case, LabelledRow
from flock.evaluation.labelled import Data, Source
from flock.evaluation.metrics import Metric
from flock.evaluation.report import Report
from flock.evaluation.scorer import Scorer
from flock.limits import Limits


def evaluate(
    flock: Flock,
    data: Data,
    metrics: Metric | Iterable[Metric] | None = None,
    *,
    start_agent: Start = None,
    concurrency: int = 8,
    limits: Limits | None = None,
    cache: bool = True,
    encoding: str = "utf-8-sig",
    sheet: str | None = None,
) -> Report:
    """Score every row of `data`, a file, a list of dicts or a DataFrame. `limits` cover all the rows together.

    Without `metrics`, a column called `route` and those named like outputs are the labels.
    """
    source = Source(data, encoding, sheet)
    scorer = Scorer(flock, start_agent, metrics, source)
    return score_rows(with_cache(flock, cache), scorer, scorer.read(source), concurrency, limits)


def with_cache(flock: Flock, cache: bool = True) -> Flock:
    """A copy shares the flock's journal, even one in memory. It runs here: a worker would know only the original."""
    copied = copy.copy(flock)
    copied.cache = cache
    copied.temporal = None
    return copied


def score_rows(
    flock: Flock,
    scorer: Scorer,
    rows: Sequence[LabelledRow],
    concurrency: int,
    limits: Limits | None = None,
    on_case: Callable[[Case], None] = lambda _: None,
) -> Report:
    """An error that stops the batch is raised: a score over some of the rows would pass for the whole."""
    cases = []
    with closing(
        flock.run_batch(scorer.start, (r.inputs for r in rows), concurrency=concurrency, limits=limits)
    ) as batch:
        for row, outcome in zip(rows, batch, strict=True):
            if outcome.error and outcome.error.affects_all:
                raise outcome.error
            cases.append(scorer.mark(row, outcome))
            on_case(cases[-1])
    return Report(flock.name, cases)
