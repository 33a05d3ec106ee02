from __future__ import annotations

import shutil
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import click

from flock.cli.exits import exit_for_statuses, failures_in
from flock.cli.loading import load_flock, names_in, split_spec
from flock.cli.options import (
    Target,
    concurrency_option,
    encoding_option,
    overwrite_option,
    runs_a_flock,
    sheet_option,
    start_option,
)
from flock.cli.out_file import OutFile
from flock.cli.output import reserve_output
from flock.cli.progress import ProgressBar
from flock.core import Flock
from flock.errors import FlockError, InputError, nearest
from flock.evaluation import Case, Comparison, Prompts, Report, close, contains, exact, overlap, route
from flock.evaluation.cases import LabelledRow
from flock.evaluation.evaluating import score_rows, with_cache
from flock.evaluation.labelled import Source
from flock.evaluation.metrics import Metric
from flock.evaluation.report import checked_suffix
from flock.evaluation.scorer import Scorer
from flock.evaluation.views import as_plain
from flock.results import ENDED

_BUILT_IN = {metric.__name__: metric for metric in (exact, contains, overlap, close)}


@click.command("eval")
@runs_a_flock
@start_option
@click.option("--inputs", type=Path, required=True, metavar="FILE", help="Labelled CSV, JSON, Excel or Parquet.")
@click.option(
    "--metric",
    "metric_specs",
    multiple=True,
    metavar="METRIC",
    help="route[:AGENT][=COLUMN]; exact, contains, overlap or close, as KIND:OUTPUT[=COLUMN]; or FILE.py:function. "
    "By default, the column `route` and those named like outputs.",
)
@click.option("--prompts", type=Path, metavar="FILE", help="Apply the prompts that `optimize` saved.")
@click.option("--against", metavar="FILE.py[:name]", help="Compare with this flock, row by row.")
@click.option("--against-model", metavar="MODEL", help="Compare with the flock on this model.")
@click.option("--out", type=Path, metavar="FILE", help="Also save as .html, .json, .svg, .csv, .xlsx or .parquet.")
@overwrite_option
@click.option("--limit", type=click.IntRange(1), metavar="N", help="Score only the first N rows.")
@concurrency_option
@encoding_option
@sheet_option
@click.option("--no-cache", is_flag=True, help="Ask the model afresh. The cache is otherwise on.")
def command(
    target: Target,
    start: str | None,
    inputs: Path,
    metric_specs: tuple[str, ...],
    prompts: Path | None,
    against: str | None,
    against_model: str | None,
    out: Path | None,
    overwrite: bool,
    limit: int | None,
    concurrency: int,
    encoding: str,
    sheet: str | None,
    no_cache: bool,
) -> None:
    """Score a flock on a labelled file, or compare two variants."""
    out_file = _claim_out(out, overwrite, inputs, prompts) if out else None
    variants = [Prompts.load(prompts).apply(target.flock) if prompts else target.flock]
    if against or against_model:
        baseline = load_flock(against or target.spec)
        baseline.journal = target.flock.journal
        baseline.model = against_model or target.options.get("model") or baseline.model
        variants.insert(0, baseline)
    metrics = [_metric(spec) for spec in metric_specs] or None
    source = Source(inputs, encoding, sheet)
    exams = [Scorer(flock, start, metrics, source) for flock in variants]
    rows = [scorer.read(source)[:limit] for scorer in exams]
    flocks = [with_cache(flock, not no_cache) for flock in variants]
    reports = [_sit(*variant, concurrency) for variant in zip(flocks, exams, rows, strict=True)]
    found: Report | Comparison = reports[1].against(reports[0]) if len(reports) > 1 else reports[0]
    if (output := reserve_output()).is_terminal:
        output.text(as_plain(found._tables(), shutil.get_terminal_size().columns))
    else:
        output.json(found.to_dict())
    # How often a flock is unsure or exhausted is one of the findings, and no fault of the evaluation.
    faults = reports[-1].statuses.keys() - {*ENDED}
    if out_file:
        found.save(out_file.draft)
        out_file.publish(faults != reports[-1].statuses.keys())
    click.get_current_context().exit(exit_for_statuses(faults))


def _sit(flock: Flock, scorer: Scorer, rows: Sequence[LabelledRow], concurrency: int) -> Report:
    statuses = Counter[str]()
    with ProgressBar(len(rows)) as bar:

        def count(case: Case) -> None:
            statuses[case.status] += 1
            bar.advance(failures_in(statuses))

        try:
            return score_rows(flock, scorer, rows, concurrency, on_case=count)
        except (KeyboardInterrupt, FlockError) as stop:
            kept = " The cache keeps the answers so far." if flock.cache and flock.journal and statuses else ""
            stop.add_note(f"Stopped after {statuses.total():,} of {len(rows):,} rows.{kept}")
            raise


def _claim_out(out: Path, overwrite: bool, *read: Path | None) -> OutFile:
    checked_suffix(out)
    if out.exists() and any(path and path.exists() and out.samefile(path) for path in read):
        raise InputError(f"--out {out} would overwrite a file that is read. Choose another.")
    out_file = OutFile(out, overwrite)
    click.get_current_context().with_resource(out_file.claimed())
    return out_file


def _metric(spec: str) -> Metric:
    path, function = split_spec(spec)
    if path.suffix == ".py":
        if not (path.is_file() and function):
            raise InputError(f"--metric {spec}: name a function in an existing file, as FILE.py:function.")
        names = names_in(path)
        if function not in names:
            raise InputError(f"{path} has nothing called {function!r}. {nearest(function, names)}")
        return names[function]  # type: ignore[no-any-return]
    scored, _, column = spec.partition("=")
    kind, _, subject = scored.partition(":")
    if kind == "route":
        return route(column or "route", at=subject or None)
    if kind not in _BUILT_IN:
        raise InputError(f"--metric {spec}: no metric is called {kind!r}. {nearest(kind, ['route', *_BUILT_IN])}")
    if not subject:
        raise InputError(f"--metric {spec}: name the output, as {kind}:OUTPUT or {kind}:OUTPUT=COLUMN.")
    return _BUILT_IN[kind](subject, column or None)
