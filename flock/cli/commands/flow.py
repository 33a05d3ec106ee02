from __future__ import annotations

from contextlib import suppress
from pathlib import Path
from typing import Any

import click

from flock.cli.exits import FAILED, SUCCESS
from flock.cli.options import may_defer
from flock.cli.output import reserve_output, tell, warn
from flock.common.log import log
from flock.errors import FlockError


@click.command("flow")
@click.argument("folder", metavar="DIR", type=Path)
@click.option("--model", metavar="MODEL", help="By default $LLM_MODEL, else $FLOCK_MODEL, else the embedded model.")
@click.option("--stats", is_flag=True, help="Show what was reused, the tokens and the time.")
@click.option("--plan", is_flag=True, help="Show the plan, with what was reused or redone and why.")
@click.option("--watch", is_flag=True, help="Run again whenever the prompt or a file changes.")
@click.option("--reads", type=click.Choice(["pdf", "images", "text"]), help="The most that an unlisted model takes.")
@click.option("--encoding", default="utf-8-sig", metavar="NAME", help="Of the text files; UTF-8 by default.")
@click.option("--temporal", metavar="HOST:PORT", help="Schedule the steps on this Temporal server.")
@click.option("-v", "--verbose", count=True, help="Log each turn; with -vv, each request too.")
@may_defer
def command(folder: Path, stats: bool, plan: bool, watch: bool, verbose: int, **options: Any) -> None:
    """Do what DIR/prompt.md asks of a folder, redoing only what changed."""
    from flock.folders import run_flow, views  # Here, so that `flockctl --help` stays quick.
    from flock.folders.watch import changes

    context = click.get_current_context()
    output = reserve_output()
    if verbose:
        _log_turns(context, "INFO" if verbose == 1 else "DEBUG")

    def run() -> int:
        result = run_flow(folder, **options)
        warn(*result.warnings)
        tell(*(f"Failed: {name}: {why}" for name, why in result.failures.items()))
        output.text(result.answer)
        tell(*(views.plan_lines(result) if plan else ()), (views.stats_line if stats else views.calls_line)(result))
        return FAILED if result.failures else SUCCESS

    if not watch:
        context.exit(run())
    for _ in changes(folder):
        try:
            run()
        except FlockError as error:
            tell(f"Error: {error}")
        tell("Watching for changes. Ctrl-C stops.")


def _log_turns(context: click.Context, level: str) -> None:
    with suppress(ValueError):
        log.remove(0)  # Loguru's own sink would show the engine's every step.
    sink = log.add(lambda line: tell(line.record["message"]), level=level, filter="flock.folders")
    log.enable("flock.folders")
    context.call_on_close(lambda: log.remove(sink))
