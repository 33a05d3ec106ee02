from __future__ import annotations

import click

from flock.cli.options import Target, runs_a_flock, set_option
from flock.cli.output import warn
from flock.cli.results import Layout, Row
from flock.cli.single import see_through
from flock.common.values import without
from flock.core.batch.outcomes import Outcome
from flock.core.runs.prepared import new_id
from flock.errors import InputError
from flock.results import Result
from flock.workflows import load
from flock.workflows.format import INPUT, RESULT
from flock.workflows.running import missing_from, run_input
from flock.workflows.text import parsed


class _ReturnValueOnly(Layout):
    def row(self, outcome: Outcome) -> Row:
        return without(super().row(outcome), RESULT)


@click.command("workflow")
@runs_a_flock
@click.option("--input", metavar="TEXT", help="The run's input.")
@set_option("A value for the workflow's memory. A JSON list fills a stack.")
def command(target: Target, input: str | None, sets: dict[str, str]) -> None:
    """Run a Dria workflow file."""
    flock = target.flock
    run_id = new_id()
    memory = {key: items if isinstance(items := parsed(text), list) else text for key, text in sets.items()}
    values = run_input(load(target.spec), input, memory)
    if missing := missing_from(values, flock):
        flags = " ".join("--input TEXT" if name == INPUT else f"--set {name}=..." for name in missing)
        raise InputError(f"The workflow needs {flags}.")
    warn(*flock.check(input_fields=values).warnings)

    def work() -> Result:
        result = flock.run(input=values, run_id=run_id)
        warn(*(f"task {s.agent!r} took its fallback after {s.error}" for s in result.run.steps if s.error))
        return result

    see_through(target, work, run_id, layout=_ReturnValueOnly())


command.params[0].metavar = "FILE.json"
command.params = [param for param in command.params if param.name not in ("parts", "trust")]
