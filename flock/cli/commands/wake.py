from __future__ import annotations

import warnings

import click

from flock.cli.exits import FAILED
from flock.cli.options import Target, runs_a_flock
from flock.cli.output import tell, warn
from flock.core.runs.waking import WakeWarning


@click.command("wake")
@runs_a_flock
def command(target: Target) -> None:
    """Continue the runs whose timer is due or whose signal has come. For cron; a server does it by itself."""
    with warnings.catch_warnings(record=True) as warned:
        results = target.flock.wake()
    tell(*(f"Run {result.run.id} is {result.run.status}." for result in results), f"Woke {len(results):,} run(s).")
    warn(*(warning.message for warning in warned))
    if any(warning.category is WakeWarning for warning in warned):  # The others come from the flock's own code.
        click.get_current_context().exit(FAILED)
