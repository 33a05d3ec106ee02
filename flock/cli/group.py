"""Finds the commands, and turns Flock's errors into messages and exit statuses."""

from __future__ import annotations

import importlib
import pkgutil
import warnings
from typing import Any

import click

from flock.cli import commands
from flock.cli.exits import INTERRUPTED, PAUSED, exit_for_error
from flock.cli.output import tell, warn
from flock.errors import FlockError, StillWaitingError


class Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(module.name for module in pkgutil.iter_modules(commands.__path__))

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        command: click.Command = importlib.import_module(f"{commands.__name__}.{cmd_name}").command
        return command

    def invoke(self, ctx: click.Context) -> Any:
        try:
            with warnings.catch_warnings():
                warnings.showwarning = lambda message, *_: warn(message)
                return super().invoke(ctx)
        except StillWaitingError as waiting:
            tell(str(waiting))
            ctx.exit(PAUSED)
        except FlockError as error:
            tell(f"Error: {error}", *getattr(error, "__notes__", ()))
            ctx.exit(exit_for_error(error))
        except KeyboardInterrupt as interrupt:
            tell("\nInterrupted.", *getattr(interrupt, "__notes__", ()))
            ctx.exit(INTERRUPTED)


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="flock-agents")
def main() -> None:
    """Check, run and inspect flocks."""
