from __future__ import annotations

from dataclasses import asdict

import click

from flock.cli.options import journal_option
from flock.cli.output import reserve_output
from flock.cli.recorded import open_journal
from flock.display.runs import run_view, step_data


@click.command("show")
@click.argument("run_id", metavar="RUN")
@journal_option
@click.option("--html", is_flag=True, help="Write one self-contained web page to standard output.")
def command(run_id: str, journal: str, html: bool) -> None:
    """Show a run's steps, decisions, usage and open questions."""
    output = reserve_output()
    records = open_journal(journal, run_id)
    summary = records.summary(run_id)
    if html:
        from flock.display.html.views import run_page
        from flock.journal.reports.listings import Browser

        output.text(run_page(summary, Browser(journal).outline(run_id)))
        return
    run = records.read(run_id)
    if output.is_terminal:
        output.view(run_view(summary, run))
    else:
        steps = [step_data(step) for step in run.steps]
        under_way = run.unfinished
        unfinished = under_way and step_data(under_way)
        progress = {"path": run.path, "steps": steps, "unfinished": unfinished, "pending": list(run.pending)}
        output.json(asdict(summary) | progress)
