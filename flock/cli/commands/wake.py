from __future__ import annotations

import warnings

import click

from flock.cli.exits import FAILED
from flock.cli.options import Target, runs_a_flock
from flock.cli.output import tell


@click.command("wake")
@runs_a_flock
def command(target: Target) -> None:
    """Continue the runs whose timer is due or whose signal has come. For cron; a server does it by itself."""
    with warnings.catch_warnings(record=True) as troubles:
        results = target.flock.wake()
    tell(*(f"Run {result.run.id} is {result.run.status}." for result in results), f"Woke {len(results):,} run(s).")
    if troubles:
        tell(*(f"Warning: {trouble.message}" for trouble in troubles))
        click.get_current_context().exit(FAILED)
