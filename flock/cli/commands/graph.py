from __future__ import annotations

import click

from flock.cli.inputs import analyse
from flock.cli.loading import load_flock
from flock.cli.options import start_option
from flock.cli.output import reserve_output
from flock.display import mermaid


@click.command("graph")
@click.argument("spec", metavar="FILE.py[:name]")
@start_option
def command(spec: str, start: str | None) -> None:
    """Print a flock as a Mermaid diagram."""
    output = reserve_output()
    output.text(mermaid(analyse(load_flock(spec), start)))
