from __future__ import annotations

import shlex
from pathlib import Path

import click

from flock.cli.batch import BatchJob, InputRows
from flock.cli.estimates import check_sample, show_estimate
from flock.cli.inputs import declared_types, read_sets
from flock.cli.loading import kept
from flock.cli.options import (
    Target,
    concurrency_option,
    encoding_option,
    estimate_option,
    events_option,
    may_defer,
    overwrite_option,
    owner_option,
    runs_a_flock,
    sample_option,
    set_option,
    sheet_option,
    start_option,
)
from flock.cli.out_file import OutFile, refuse_overwriting
from flock.cli.output import warn
from flock.cli.results import Layout, possible_outputs
from flock.cli.single import see_through
from flock.common.names import Owner
from flock.core.batch.options import Deferred
from flock.core.nested import inputs_of
from flock.core.runs.prepared import new_id
from flock.errors import InputError
from flock.tables.writing import checked_format


@click.command("run")
@runs_a_flock
@start_option
@set_option("An input. With --inputs, it applies to every row.")
@click.option("--inputs", type=Path, metavar="FILE", help="Run each row of a CSV, JSON, Excel or Parquet file.")
@click.option(
    "--out", type=Path, metavar="FILE", help="Write the results to a .jsonl, .csv, .tsv, .xlsx or .parquet file."
)
@overwrite_option
@click.option("--limit", type=click.IntRange(1), metavar="N", help="Run only the first N rows.")
@concurrency_option
@encoding_option
@sheet_option
@click.option("--batch", metavar="ID", help="Name the batch. Its finished rows are never run again.")
@owner_option
@estimate_option
@sample_option
@events_option
@may_defer
def command(
    target: Target,
    start: str | None,
    sets: dict[str, str],
    inputs: Path | None,
    out: Path | None,
    overwrite: bool,
    limit: int | None,
    concurrency: int,
    encoding: str,
    sheet: str | None,
    batch: str | None,
    owner: Owner | None,
    estimate: bool,
    sample: int,
    deferred: Deferred | None,
) -> None:
    """Run a flock once, or on every row of a file."""
    flock = target.flock
    if not inputs and (limit or batch or sheet or deferred):
        raise click.UsageError("--deferred, --sheet, --limit and --batch apply to the rows of --inputs.")
    if inputs and kept("--stream"):
        raise click.UsageError("--stream applies to a single run, not to the rows of --inputs.")
    if batch and not flock.journal:
        raise click.UsageError("--batch needs the journal.")
    check_sample(sample, estimate, inputs and flock.journal)
    if out:
        refuse_overwriting(out, "the inputs", inputs)

    analysis = flock.run_service.analyse(start)
    start = analysis.graph.start
    wanted = inputs_of(analysis)
    values = read_sets(sets, declared_types(analysis) | {name: f.annotation for name, f in wanted.fields.items()})
    rows = InputRows(inputs, wanted, values, encoding, limit, sheet) if inputs else None
    given = rows.columns if rows else list(values)
    if missing := [name for name, field in wanted.fields.items() if field.required and name not in given]:
        words = shlex.join(word for name in missing for word in ("--set", f"{name}=..."))
        raise InputError(f"The flock needs {', '.join(map(repr, missing))}. Give {words}, or --inputs FILE.")
    # Whatever can be refused is refused before --out is touched.
    flock.run_service.prepare(start, dict.fromkeys(given), owner=owner)
    layout = Layout(given, possible_outputs(analysis))
    if estimate:
        job = BatchJob(target, start, rows, layout, None, concurrency, owner) if rows and sample else None
        batch_id = job and job.open(batch)[0]
        listed = [values] if rows is None else rows
        show_estimate(flock, start, listed, sample=sample, concurrency=concurrency, batch_id=batch_id, owner=owner)
        return
    out_file = None
    if out:
        checked_format(out)
        out_file = OutFile(out, overwrite, layout.is_layout_of)

    if rows is None:
        run_id = new_id()
        see_through(
            target, lambda: flock.run(start, values, run_id=run_id, owner=owner), run_id, values, layout, out_file
        )
    for name in rows.replaced:
        warn(f"--set {name} replaces the column of that name.")
    status = BatchJob(target, start, rows, layout, out_file, concurrency, owner).run(batch, deferred)
    click.get_current_context().exit(status)
