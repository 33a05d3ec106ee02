"""The SQLite file: opening it safely, and turning its errors into ours."""

from __future__ import annotations

import os
import sqlite3
import threading
import weakref
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from flock.errors import JournalError
from flock.journal.owners import Owners
from flock.journal.schema import APPLICATION_ID, MIGRATIONS, VERSION

BUSY_SECONDS = 30


class Database:
    """One connection, shared by this process's threads. With no path it lives in memory."""

    def __init__(self, path: str | None) -> None:
        self.path = Path(path).expanduser().resolve() if path else None
        self._lock = threading.RLock()
        self._open()

    def query(self, sql: str, *parameters: Any) -> list[Any]:
        try:
            with self._lock:
                return self._connection().execute(sql, parameters).fetchall()
        except sqlite3.Error as error:
            raise self.failure(error) from None

    def write(self, sql: str, parameters: Sequence[Any], blobs: Mapping[str, bytes]) -> None:
        """One row and the large values that it refers to, on disk before this returns."""
        if not blobs:
            self.query(sql, *parameters)
            return
        with self.transaction():
            for digest, data in blobs.items():
                if not self.query("SELECT 1 FROM blobs WHERE digest = ?", digest):
                    self.query("INSERT INTO blobs VALUES (?, ?)", digest, data)
            self.query(sql, *parameters)

    def blob(self, digest: str) -> bytes:
        for (data,) in self.query("SELECT data FROM blobs WHERE digest = ?", digest):
            return bytes(data)
        raise self.failure("a stored value is missing")

    @contextmanager
    def transaction(self) -> Iterator[None]:
        with self._lock:
            if self._connection().in_transaction:
                yield
                return
            self.query("BEGIN IMMEDIATE")
            try:
                yield
                self.query("COMMIT")
            except BaseException:
                self._connection().rollback()
                raise

    def failure(self, cause: object) -> JournalError:
        code = getattr(cause, "sqlite_errorname", "")
        if code == "SQLITE_NOTADB":
            cause = "it is not a Flock journal, or is damaged"
        elif code.startswith("SQLITE_CORRUPT") or isinstance(cause, str):
            cause = f"it is damaged ({cause})"
        elif code.startswith("SQLITE_IOERR"):
            cause = f"{cause}; the disk may be full"
        error = JournalError(f"The journal {self.path or 'in memory'} cannot be used: {cause}. It was left as it was.")
        error.affects_all = True
        return error

    def _connection(self) -> sqlite3.Connection:
        if self._process != os.getpid() and self.path:  # A connection must not cross a fork.
            self._inherited = self._sqlite, self.owners
            self._open()
        return self._sqlite

    def _open(self) -> None:
        self._process, self.owners = os.getpid(), Owners(self.path)
        try:
            if self.path:
                self.path.parent.mkdir(parents=True, exist_ok=True)
            self._sqlite = sqlite3.connect(
                self.path or ":memory:", timeout=BUSY_SECONDS, isolation_level=None, check_same_thread=False
            )
            weakref.finalize(self, _close, self._sqlite, self._lock, self._process)
            if self._version() < VERSION:
                with self.owners.setting_up():
                    self._migrate()
            self.query("PRAGMA synchronous = FULL")
            # Syncing a file that grows costs more than one that is overwritten, so the log starts over early.
            self.query("PRAGMA wal_autocheckpoint = 250")
        except (OSError, sqlite3.Error) as error:
            raise self.failure(error) from None

    def _version(self) -> int:
        ((application, version, tables),) = self.query(
            "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id, pragma_user_version"
        )
        if application != APPLICATION_ID and (application or version or tables):
            raise self.failure(ValueError("it is another program's database, not a Flock journal"))
        if version > VERSION:
            raise self.failure(ValueError(f"a newer Flock wrote it (format {version}, not {VERSION}); upgrade Flock"))
        return int(version)

    def _migrate(self) -> None:
        self.query("PRAGMA journal_mode = WAL")
        with self.transaction():
            for migration in MIGRATIONS[self._version() :]:
                for statement in migration:
                    self.query(statement)
            self.query(f"PRAGMA application_id = {APPLICATION_ID}")
            self.query(f"PRAGMA user_version = {VERSION}")


def _close(connection: sqlite3.Connection, lock: threading.RLock, opener: int) -> None:
    if opener == os.getpid():
        with lock:
            connection.close()
