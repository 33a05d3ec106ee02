from __future__ import annotations

from dataclasses import asdict
from typing import Any, get_args

import click

from flock.cli.options import MOST_RUNS, journal_option
from flock.cli.output import reserve_output, tell
from flock.cli.recorded import open_journal
from flock.display.runs import runs_table
from flock.results import Status


@click.command("runs")
@journal_option
@click.option("--status", type=click.Choice(get_args(Status)), help="Only the runs with this status.")
@click.option(
    "--limit", type=click.IntRange(1, MOST_RUNS), metavar="N", default=50, help="At most N runs; 50 by default."
)
@click.option("--evaluations", is_flag=True, help="The runs of evaluations, which are otherwise left out.")
def command(journal: str, **wanted: Any) -> None:
    """List the recorded runs, newest first."""
    output = reserve_output()
    summaries = open_journal(journal).runs(**wanted)
    if not summaries:
        tell("No runs.")
    elif output.is_terminal:
        output.view(runs_table(summaries))
    else:
        for summary in summaries:
            output.json(asdict(summary))
