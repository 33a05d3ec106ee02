from __future__ import annotations

import json

import click

from flock.cli.output import reserve_output


@click.command("schema")
def command() -> None:
    """Print the JSON Schema of YAML flocks, for editors."""
    from flock.definitions import json_schema

    output = reserve_output()
    output.text(json.dumps(json_schema(), indent=2 if output.is_terminal else None))
