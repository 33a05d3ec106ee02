"""The libraries of the `serve` extra are imported on first use."""

from collections.abc import Iterator
from contextlib import contextmanager

from flock.engine.errors import InputError


@contextmanager
def needing_the_extra() -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        fix = 'In a checkout of Flock, run: pip install ".[serve]"'
        raise InputError(f"This needs the `serve` extra ({error}). {fix}") from None
