"""The steps of a run, at any depth."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from flock.results import Step


def walk(steps: Iterable[Step]) -> Iterator[Step]:
    """Each step, followed by those that it called."""
    for step in steps:
        yield step
        yield from walk(step.children)
