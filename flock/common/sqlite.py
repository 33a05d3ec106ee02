"""How every SQLite file of Flock's is opened."""

from __future__ import annotations

import os
import sqlite3
import threading
import weakref
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Any

from filelock import FileLock

from flock.common.private import create_private_file, lock_mode

BUSY_SECONDS = 30
"""How long a statement waits for another process's transaction."""

_Opened = tuple[sqlite3.Connection, AbstractContextManager[Any]]


class SQLiteFile:
    """One connection to a file, or with no path to a database in memory. Each statement commits by itself.

    Threads take turns with it, and a forked process gets one of its own. `pragmas` are set on each.
    """

    def __init__(self, path: Path | None, *pragmas: str) -> None:
        self.path = path
        self._pragmas = pragmas
        self._opened: dict[int, _Opened] = {}
        weakref.finalize(self, _close, self._opened)

    @contextmanager
    def connected(self) -> Iterator[sqlite3.Connection]:
        """The connection, for this thread alone."""
        connection, lock = self._own()
        with lock:
            yield connection

    def query(self, sql: str, parameters: Sequence[Any] = ()) -> list[Any]:
        connection, lock = self._own()
        with lock:
            return connection.execute(sql, parameters).fetchall()

    def change(self, sql: str, parameters: Sequence[Any]) -> int:
        """Gives the number of rows that the statement has changed."""
        connection, lock = self._own()
        with lock:
            return connection.execute(sql, parameters).rowcount

    @contextmanager
    def setting_up(self, lock_file: Path | None = None) -> Iterator[sqlite3.Connection]:
        """Create or change its tables within this. SQLite does not wait for its turn when it switches to WAL."""
        lock = FileLock(lock_file or f"{self.path}.lock", mode=lock_mode(self.path)) if self.path else nullcontext()
        with self.connected() as connection, lock:
            connection.execute("PRAGMA journal_mode = WAL")
            yield connection

    def close(self) -> None:
        _close(self._opened)

    def _own(self) -> _Opened:
        """A parent's connection is kept, since closing it here would disturb the parent. Memory is copied by a fork."""
        process = os.getpid() if self.path else 0
        return self._opened.get(process) or self._opened.setdefault(process, (self._connect(), threading.RLock()))

    def _connect(self) -> sqlite3.Connection:
        if self.path:
            create_private_file(self.path)  # SQLite gives its side files the same permissions.
        location = self.path or ":memory:"
        connection = sqlite3.connect(location, BUSY_SECONDS, isolation_level=None, check_same_thread=False)
        for pragma in self._pragmas:
            connection.execute(f"PRAGMA {pragma}")
        return connection


def _close(opened: dict[int, _Opened]) -> None:
    if own := opened.pop(os.getpid(), None) or opened.pop(0, None):
        connection, lock = own
        with lock:
            connection.close()
