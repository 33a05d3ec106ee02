"""`flockctl`. A command parses, calls the library and prints."""

from flock.cli.group import main

__all__ = ["main"]
