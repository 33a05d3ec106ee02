"""Waiting for a flow's prompt or files to change."""

from __future__ import annotations

import time
from collections.abc import Iterator
from pathlib import Path

from flock.errors import FlockError
from flock.folders.prompt import read_prompt
from flock.folders.sources import open_source


def changes(folder: Path) -> Iterator[None]:
    """Yields at once, and again after each change, those made while the caller was busy included."""
    seen: object = None
    while True:
        stamp, seconds = _look(folder.expanduser().resolve())
        if stamp != seen:
            seen = stamp
            yield
        time.sleep(seconds)


def _look(folder: Path) -> tuple[object, float]:
    """The state of the flow's inputs, and how long to wait before looking again."""
    seconds = 1.0
    try:
        prompt = read_prompt(folder)
        sources = [open_source(folder, place) for place in prompt.places.values()]
        seconds = max(source.poll_seconds for source in sources)
        return [prompt, *(source.stamp() for source in sources)], seconds
    except FlockError as error:  # The run will report it, once.
        return str(error), seconds
