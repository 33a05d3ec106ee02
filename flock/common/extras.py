"""What to say when the libraries of an optional extra are missing. They are imported on first use."""

from collections.abc import Iterator
from contextlib import contextmanager

from flock.errors import InputError


def needs(extra: str, cause: object = "") -> str:
    """The rest of a sentence that starts with what needs it."""
    why = f" ({cause})" if cause else ""
    return f'needs the `{extra}` extra{why}. In a checkout of Flock, run: pip install ".[{extra}]"'


@contextmanager
def importing(extra: str) -> Iterator[None]:
    """Within this, a missing library raises an error that names the extra which has it."""
    try:
        yield
    except ImportError as error:
        raise InputError(f"This {needs(extra, error)}") from None
