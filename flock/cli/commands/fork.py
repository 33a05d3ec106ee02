from __future__ import annotations

import re

import click

from flock.cli.inputs import declared_types, read_sets
from flock.cli.options import Target, runs_a_flock, set_option
from flock.cli.recorded import journal_with, refusing
from flock.cli.single import see_through


@click.command("fork")
@runs_a_flock
@click.argument("run_id", metavar="RUN")
@click.option("--step", required=True, metavar="STEP", help="Where to start again: a number, an agent or an address.")
@set_option("A value to change before that step.")
def command(target: Target, run_id: str, step: str, sets: dict[str, str]) -> None:
    """Start a new run from the middle of an old one, which stays as it is."""
    flock = target.flock
    journal_with(flock, run_id)
    values = read_sets(sets, declared_types(flock.run_service.analyse(None)))
    before = int(step) if re.fullmatch(r"-?[0-9]{1,18}", step) else step
    with refusing():
        see_through(target, lambda: flock.fork(run_id, before, values), inputs=values)
