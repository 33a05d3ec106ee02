from __future__ import annotations

import click

from flock.cli.options import Target, runs_a_flock
from flock.cli.output import tell
from flock.cli.recorded import journal_with, refusing


@click.command("cancel")
@runs_a_flock
@click.argument("run_id", metavar="RUN")
def command(target: Target, run_id: str) -> None:
    """End a running or paused run for good, in whichever process it is."""
    journal_with(target.flock, run_id)
    with refusing():
        target.flock.cancel(run_id)
    tell(f"Run {run_id} is cancelled.")
