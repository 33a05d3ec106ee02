from __future__ import annotations

import click

from flock.cli.loading import load_flock
from flock.cli.options import FLOCK_FILE, parts_option, start_option, trust_option
from flock.cli.output import reserve_output
from flock.display import mermaid


@click.command("graph")
@click.argument("spec", metavar=FLOCK_FILE)
@parts_option
@trust_option
@start_option
@click.option("--html", is_flag=True, help="Write a self-contained web page instead, with the check's findings.")
def command(spec: str, start: str | None, html: bool) -> None:
    """Print a flock as a Mermaid diagram."""
    output = reserve_output()
    flock = load_flock(spec)
    if html:
        from flock.display.html.views import flock_page

        output.text(flock_page(flock, start))
    else:
        output.text(mermaid(flock.run_service.analyse(start)))
