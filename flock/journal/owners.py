"""Who is working on a run. An owner holds a file lock, which the system frees however the process ends."""

from __future__ import annotations

import contextlib
import os
import weakref
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout


class Owners:
    def __init__(self, journal: Path | None) -> None:
        self._folder = journal and journal.with_name(f"{journal.name}-owners")
        self._token = ""
        self.active: set[str] = set()
        """The runs that this owner is working on."""

    @property
    def token(self) -> str:
        if not self._token:
            token = f"{os.getpid()}-{os.urandom(6).hex()}"
            if self._folder:
                self._lock = self._lock_for(token)
                self._lock.acquire()
                weakref.finalize(self, _release, self._lock, os.getpid())
            self._token = token
        return self._token

    def is_working(self, token: str | None, run_id: str) -> bool:
        if not token:
            return False
        if token == self._token or not self._folder:
            return run_id in self.active
        if not token.replace("-", "").isalnum():
            return False
        lock = self._lock_for(token)
        try:
            lock.acquire(blocking=False)
        except Timeout:
            return True
        _release(lock, os.getpid())
        return False

    def setting_up(self) -> AbstractContextManager[Any]:
        """SQLite does not wait for its turn when it switches a file to WAL."""
        return self._lock_for("setup") if self._folder else contextlib.nullcontext()

    def _lock_for(self, name: str) -> Any:
        assert self._folder
        self._folder.mkdir(exist_ok=True)
        return FileLock(self._folder / f"{name}.lock", thread_local=False)


def _release(lock: Any, holder: int) -> None:
    if holder == os.getpid():
        lock.release()
        with contextlib.suppress(OSError):
            os.unlink(lock.lock_file)
