from __future__ import annotations

import click

from flock.cli.exits import FAILED
from flock.cli.loading import load_flock
from flock.cli.options import FLOCK_FILE, start_option, yaml_options
from flock.cli.output import reserve_output
from flock.display import harmless


@click.command("check")
@click.argument("spec", metavar=FLOCK_FILE)
@yaml_options
@start_option
@click.option(
    "--input",
    "fields",
    multiple=True,
    metavar="NAMES",
    help="The inputs that runs will get, separated by commas. By default, the start agent's.",
)
def command(spec: str, start: str | None, fields: tuple[str, ...]) -> None:
    """Find a flock's faults without running it."""
    output = reserve_output()
    names = [name.strip() for group in fields for name in group.split(",") if name.strip()]
    report = load_flock(spec).check(start, names if fields else None)
    if output.is_terminal:
        output.text(harmless(str(report)))
    else:
        output.json({"ok": report.ok, **vars(report)})
    if not report.ok:
        click.get_current_context().exit(FAILED)
