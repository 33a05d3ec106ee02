"""Shows that a process is alive by a file lock, which the system frees however the process ends."""

from __future__ import annotations

import contextlib
import os
import weakref
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout


class ProcessLocks:
    def __init__(self, journal: Path) -> None:
        self._folder = journal.with_name(f"{journal.name}-owners")

    def hold(self, name: str) -> None:
        """For as long as this object, or its process, lasts."""
        (lock := self.named(name)).acquire()
        weakref.finalize(self, _release, lock, os.getpid())

    def is_held(self, name: str) -> bool:
        if not name.replace("-", "").isalnum():
            return False
        try:
            (lock := self.named(name)).acquire(blocking=False)
        except Timeout:
            return True
        _release(lock, os.getpid())
        return False

    def named(self, name: str) -> Any:
        self._folder.mkdir(exist_ok=True)
        return FileLock(self._folder / f"{name}.lock", thread_local=False)


def _release(lock: Any, holder: int) -> None:
    if holder == os.getpid():
        lock.release()
        with contextlib.suppress(OSError):
            os.unlink(lock.lock_file)
