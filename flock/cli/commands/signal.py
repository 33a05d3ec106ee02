from __future__ import annotations

import click

from flock.cli.inputs import parsed_json
from flock.cli.options import Target, runs_a_flock
from flock.cli.recorded import journal_with, refusing


@click.command("signal")
@runs_a_flock
@click.argument("run_id", metavar="RUN")
@click.argument("name")
@click.argument("value", metavar="[JSON]", default="{}")
@click.option("--key", help="A second signal with the same key does not count.")
def command(target: Target, run_id: str, name: str, value: str, key: str | None) -> None:
    """Send a run the signal that it waits for, or will. A server or `flockctl wake` then continues it."""
    journal_with(target.flock, run_id)
    with refusing():
        target.flock.signal(run_id, name, parsed_json(value, "The value"), key=key)
