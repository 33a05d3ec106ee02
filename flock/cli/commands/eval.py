from __future__ import annotations

import shutil
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

import click

from flock.cli.estimates import check_sample, show_estimate
from flock.cli.exits import exit_for_statuses
from flock.cli.loading import load_flock, names_in, split_spec
from flock.cli.options import (
    Target,
    concurrency_option,
    encoding_option,
    estimate_option,
    may_defer,
    overwrite_option,
    owner_option,
    runs_a_flock,
    sample_option,
    sheet_option,
    start_option,
)
from flock.cli.out_file import OutFile, refuse_overwriting
from flock.cli.output import reserve_output, tell
from flock.cli.progress import ProgressBar
from flock.common.names import Owner
from flock.core.batch.options import Deferred
from flock.errors import InputError, nearest
from flock.evaluation import Comparison, Prompts, Report, close, contains, exact, overlap, route
from flock.evaluation.evaluating import scored, trials_of
from flock.evaluation.labelled import LabelledData
from flock.evaluation.metrics import Metric
from flock.evaluation.report import checked_suffix
from flock.evaluation.scorer import Trial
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
    help="route[:AGENT][=COLUMN]; exact, contains, overlap or close, as KIND:OUTPUT[=COLUMN]; FILE.py:function; "
    "or a sentence for a judge. "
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
@click.option(
    "--fail-under", type=click.FloatRange(0, 1), default=0, metavar="SHARE", help="Exit with 4 if a score is lower."
)
@owner_option
@estimate_option
@sample_option
@may_defer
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
    fail_under: float,
    owner: Owner | None,
    estimate: bool,
    sample: int,
    deferred: Deferred | None,
) -> None:
    """Score a flock on a labelled file, or compare two variants."""
    check_sample(sample, estimate, target.flock.journal and not no_cache)
    out_file = None
    if out and not estimate:
        checked_suffix(out)
        for read in (inputs, prompts):
            refuse_overwriting(out, "a file that is read", read)
        out_file = OutFile(out, overwrite)
    variants = [Prompts.load(prompts).apply(target.flock) if prompts else target.flock]
    if against or against_model:
        baseline = load_flock(against or target.spec)
        baseline.journal = target.flock.journal
        baseline.model = against_model or target.options.get("model") or baseline.model
        variants.insert(0, baseline)
    metrics = [_metric(spec) for spec in metric_specs] or None
    exams = [
        trials[:limit]
        for trials in trials_of(variants, LabelledData(inputs, encoding, sheet), metrics, start, not no_cache)
    ]
    if estimate:
        for trials in exams:
            show_estimate(trials[0].scorer.flock, start, trials, sample=sample, concurrency=concurrency, owner=owner)
        return
    reports = [_report_of(trials, concurrency, owner, deferred) for trials in exams]
    found: Report | Comparison = reports[1].against(reports[0]) if len(reports) > 1 else reports[0]
    output = reserve_output()
    if output.is_terminal:
        output.text(as_plain(found.tables(), shutil.get_terminal_size().columns))
    else:
        output.json(found.to_dict())
    # How often a flock is unsure or exhausted is one of the findings, and no fault of the evaluation.
    faults = reports[-1].statuses.keys() - {*ENDED}
    if out_file:
        found.save(out_file.draft)
        out_file.publish(has_results=faults != reports[-1].statuses.keys())
    missed = {name: score for name, score in reports[-1].scores.items() if score.mean < fail_under}
    tell(*(f"{name} is {score}, which is under {fail_under:.1%}." for name, score in missed.items()))
    click.get_current_context().exit(exit_for_statuses(faults, bool(missed)))


def _report_of(trials: Sequence[Trial], concurrency: int, owner: Owner | None, deferred: Deferred | None) -> Report:
    flock = trials[0].scorer.flock
    cases = []
    advice = "The cache keeps the answers so far." if flock.cache and flock.journal else ""
    scoring = scored(trials, concurrency, None, owner, None, deferred)
    with ProgressBar(len(trials), advice) as bar, closing(scoring):
        for case in scoring:
            cases.append(case)
            bar.advance(case.status)
    return Report(flock.name, cases)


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
    if " " in kind:
        return spec
    if kind == "route":
        return route(column or "route", at=subject or None)
    if kind not in _BUILT_IN:
        raise InputError(f"--metric {spec}: no metric is called {kind!r}. {nearest(kind, ['route', *_BUILT_IN])}")
    if not subject:
        raise InputError(f"--metric {spec}: name the output, as {kind}:OUTPUT or {kind}:OUTPUT=COLUMN.")
    return _BUILT_IN[kind](subject, column or None)
