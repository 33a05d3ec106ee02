"""Creates Flock's own files and folders for their user alone. What exists already keeps its permissions."""

from __future__ import annotations

import threading
from contextlib import suppress
from pathlib import Path

PRIVATE = 0o600

# Closing a file drops all of the process's locks on it, so no thread may open a database that is still being made.
_creating = threading.Lock()


def create_private_folder(folder: Path) -> None:
    if not folder.parent.exists():
        create_private_folder(folder.parent)
    folder.mkdir(0o700, exist_ok=True)


def create_private_file(file: Path) -> None:
    create_private_folder(file.parent)
    with _creating, suppress(FileExistsError):
        file.touch(PRIVATE, exist_ok=False)


def lock_mode(database: Path) -> int:
    """A group that has been allowed to write a database needs its locks too."""
    return 0o660 if database.exists() and database.stat().st_mode & 0o020 else PRIVATE
