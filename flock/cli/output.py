"""Results go to standard output, and everything else to standard error."""

from __future__ import annotations

import io
import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, redirect_stdout, suppress
from typing import Any, TextIO

import click
from rich.console import Console, RenderableType

from flock.display.text import harmless
from flock.tables import json_line


def tell(*lines: str) -> None:
    """A message for the person, on standard error."""
    for line in lines:
        print(harmless(line), file=sys.stderr, flush=True)


def warn(*causes: object) -> None:
    for cause in causes:
        tell(f"Warning: {cause}")


class Output:
    """Standard output: a view for a terminal, and JSON Lines for anything else."""

    def __init__(self, stream: TextIO) -> None:
        self.stream = stream
        self.is_terminal = stream.isatty()

    def text(self, text: str, end: str = "\n") -> None:
        """A terminal gets any control characters spelled out."""
        print(harmless(text) if self.is_terminal else text, end=end, file=self.stream, flush=True)

    def json(self, record: Mapping[str, Any]) -> None:
        self.text(json_line(record))

    def view(self, view: RenderableType) -> None:
        Console(file=self.stream).print(view)


def reserve_output() -> Output:
    """Until the command ends, only this writes to standard output: any other print goes to standard error."""
    context = click.get_current_context()
    if __name__ not in context.meta:
        context.meta[__name__] = Output(context.with_resource(_reserved_stdout()))
    output: Output = context.meta[__name__]
    return output


@contextmanager
def _reserved_stdout() -> Iterator[TextIO]:
    stdout = sys.stdout
    is_real = sys.stdout is sys.__stdout__
    with redirect_stdout(sys.stderr):
        if not is_real:  # Captured in this process, by a test for example.
            yield stdout
            return
        # The descriptor moves too, since child processes and C libraries write straight to it.
        stdout.flush()
        saved = os.dup(1)
        os.dup2(2, 1)
        encoding = stdout.encoding if os.isatty(saved) else "utf-8"
        stream = io.TextIOWrapper(io.BufferedWriter(io.FileIO(saved, "w")), encoding, errors="backslashreplace")
        try:
            yield stream
        finally:
            stdout.flush()
            os.dup2(saved, 1)
            with suppress(BrokenPipeError):
                stream.close()
