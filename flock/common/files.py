"""Reading and writing the files that a user names, with errors that say which file and why."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from flock.errors import FlockError, InputError, WiringError


def refuse_empty(what: str, path: object) -> None:
    """An empty path is most often an unset variable, and must not pass for "none" or for the current folder."""
    if isinstance(path, str) and not path.strip():
        raise WiringError(f"{what} is empty. Give a path, or leave it out.")


@contextmanager
def file_errors(what: str, kind: type[FlockError] = InputError) -> Iterator[None]:
    """Within this, an `OSError` becomes a `kind` that says `what` could not be done, and the system's reason."""
    try:
        yield
    except OSError as error:
        raise kind(f"{what}: {error.strerror}.") from None


@contextmanager
def errors_at(place: object, kind: type[FlockError] = InputError) -> Iterator[None]:
    """Within this, the message of a `kind` starts with the place where it arose."""
    try:
        yield
    except kind as error:
        raise kind(f"{place}: {error}") from None


def read_file(path: str | os.PathLike[str], most: int = -1, kind: type[FlockError] = InputError) -> bytes:
    """The file's bytes, or the first `most` of them."""
    with file_errors(f"{path} cannot be read", kind), open(path, "rb") as file:
        return file.read(most)


def write_text(path: str | os.PathLike[str], text: str, kind: type[FlockError] = InputError) -> None:
    """Write the text as UTF-8, and end its last line."""
    with file_errors(f"{path} cannot be written", kind):
        Path(path).write_text(f"{text}\n", encoding="utf-8", errors="backslashreplace")
