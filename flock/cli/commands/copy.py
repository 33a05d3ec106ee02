from __future__ import annotations

import click

from flock.cli.output import tell
from flock.cli.recorded import open_journal, refusing


@click.command("copy")
@click.argument("source", metavar="FILE")
@click.argument("target", metavar="URL")
def command(source: str, target: str) -> None:
    """Copy a SQLite journal, whole, into an empty PostgreSQL one."""
    with refusing():
        counts = open_journal(source).copy_to(target)
    tell(f"Copied {counts['runs']:,} run(s), {counts['turns']:,} turn(s) and {counts['cache']:,} cached step(s).")
