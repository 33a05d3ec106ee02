"""Shows that a process is alive by a file lock, which the system frees however the process ends."""

from __future__ import annotations

import contextlib
import os
import weakref
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from flock.common.private import PRIVATE, lock_mode


class ProcessLocks:
    def __init__(self, journal: Path) -> None:
        self._folder = journal.with_name(f"{journal.name}-owners")
        self._mode = lock_mode(journal)

    def hold(self, name: str) -> None:
        """For as long as this object, or its process, lasts."""
        lock = self._lock(name)
        lock.acquire()
        weakref.finalize(self, _release, lock, os.getpid())

    def is_held(self, name: str) -> bool:
        if not name.replace("-", "").isalnum():
            return False
        lock = self._lock(name)
        try:
            lock.acquire(blocking=False)
        except Timeout:
            return True
        _release(lock, os.getpid())
        return False

    def held(self) -> list[str]:
        """The names of the processes that are alive. Each starts with its id."""
        return [file.stem for file in self._folder.glob("[0-9]*.lock") if self.is_held(file.stem)]

    def file_of(self, name: str) -> Path:
        self._folder.mkdir(0o700 if self._mode == PRIVATE else 0o770, exist_ok=True)
        return self._folder / f"{name}.lock"

    def _lock(self, name: str) -> Any:
        return FileLock(self.file_of(name), mode=self._mode, thread_local=False)


class FileClaim:
    def __init__(self, file: Path) -> None:
        self._lock = FileLock(file, mode=PRIVATE, thread_local=False)

    def take(self) -> bool:
        with contextlib.suppress(Timeout):
            self._lock.acquire(blocking=False)
        return self.is_held()

    def is_held(self) -> bool:
        return self._lock.is_locked

    def release(self) -> None:
        self._lock.release()


def _release(lock: Any, holder: int) -> None:
    if holder == os.getpid():
        lock.release()
        with contextlib.suppress(OSError):
            os.unlink(lock.lock_file)
