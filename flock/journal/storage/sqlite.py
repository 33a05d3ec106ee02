"""The journal in a SQLite file, or in memory."""

from __future__ import annotations

import os
import sqlite3
import threading
import weakref
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Any

from flock.errors import JournalError
from flock.journal.storage.database import Database
from flock.journal.storage.locks import ProcessLocks
from flock.journal.storage.schema import APPLICATION_ID, SQLITE_MIGRATIONS, VERSION
from flock.journal.storage.writer import Write

BUSY_SECONDS = 30
_ADD = "INSERT INTO records(kind, address, body, run) SELECT ?, ?, ?, number FROM runs WHERE number = ? AND epoch = ?"


class SQLite(Database):
    def __init__(self, path: str | None, create: bool = True) -> None:
        self.path = Path(path).expanduser().resolve() if path else None
        self.name, self.is_durable = str(self.path or "in memory"), bool(self.path)
        if self.path and not (create or self.path.exists()):
            raise JournalError(f"There is no journal at {path}.")
        self._connections: dict[bool, sqlite3.Connection] = {}
        super().__init__()

    def is_alive(self, lease: str, expires: float | None) -> bool:
        return bool(self._processes and self._processes.is_held(lease))

    def add_alone(self, write: Write) -> bool:
        assert write.lease
        with self._locks[False]:
            try:
                added = self._connections[False].execute(
                    _ADD, (*write.records[0], write.lease.number, write.lease.epoch)
                )
            except sqlite3.Error:  # A whole transaction meets it again, and says what it is.
                return False
            return bool(added.rowcount)

    def hold(self, lease: str) -> None:
        try:
            if self._processes:
                self._processes.hold(lease)
        except OSError as error:
            raise self.failure(error) from None

    def shrink(self) -> None:
        self.query("VACUUM")
        self.query("PRAGMA wal_checkpoint(TRUNCATE)")

    def version(self) -> str:
        return str(self.query("SELECT * FROM pragma_data_version")[0][0])

    def _connect(self) -> None:
        self._processes = ProcessLocks(self.path) if self.path else None
        if self._connections and not self.path:  # Memory is a forked child's own.
            return
        self._connections = {}
        try:
            if self.path:
                self.path.parent.mkdir(parents=True, exist_ok=True)
            if self._format() < VERSION:
                # SQLite does not wait for its turn when it switches a file to WAL.
                with self._processes.named("setup") if self._processes else nullcontext():
                    self._migrate()
        except OSError as error:
            raise self.failure(error) from None
        self.query("PRAGMA synchronous = FULL")
        # Syncing a file that grows costs more than one that is overwritten, so the log starts over early.
        self.query("PRAGMA wal_autocheckpoint = 250")

    def _execute(self, reads: bool, sql: str, parameters: Sequence[Any]) -> list[Any]:
        try:
            return (self._connections.get(reads) or self._open(reads)).execute(sql, parameters).fetchall()
        except UnicodeEncodeError as error:
            raise JournalError(f"A name cannot be stored in the journal: {error}") from None
        except sqlite3.Error as error:
            code = getattr(error, "sqlite_errorname", "")
            if code == "SQLITE_NOTADB":
                raise self.failure("it is not a Flock journal, or is damaged") from None
            if code.startswith("SQLITE_CORRUPT"):
                raise self.damaged(str(error)) from None
            raise self.failure(f"{error}; the disk may be full" if code.startswith("SQLITE_IOERR") else error) from None

    def _open(self, reads: bool) -> sqlite3.Connection:
        connection = self._connections[reads] = sqlite3.connect(
            self.path or ":memory:", timeout=BUSY_SECONDS, isolation_level=None, check_same_thread=False
        )
        weakref.finalize(self, _close, connection, self._locks[reads], self._process)
        return connection

    def _begin(self) -> None:
        self.query("BEGIN IMMEDIATE")

    def _roll_back(self) -> None:
        with suppress(sqlite3.Error):
            self._connections[False].rollback()

    def _take_locks(self, names: Sequence[str]) -> None:
        """A transaction has the whole file to itself."""

    def _format(self) -> int:
        about = "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id, pragma_user_version"
        ((application, version, tables),) = self._execute(False, about, ())
        if application != APPLICATION_ID and (application or version or tables):
            raise self.failure("it is another program's database, not a Flock journal")
        if version > VERSION:
            raise self.failure(f"a newer Flock wrote it (format {version}, not {VERSION}); upgrade Flock")
        return int(version)

    def _migrate(self) -> None:
        self.query("PRAGMA journal_mode = WAL")
        with self.transaction():
            if (version := self._format()) == 1:
                self._require_no_older_process()
            for migration in SQLITE_MIGRATIONS[version:]:
                for statement in migration:
                    self.query(statement)
            self.query(f"PRAGMA application_id = {APPLICATION_ID}")
            self.query(f"PRAGMA user_version = {VERSION}")

    def _require_no_older_process(self) -> None:
        for (lease,) in self.query("SELECT DISTINCT owner FROM runs WHERE status = 'running' AND owner IS NOT NULL"):
            if self.is_alive(lease, None):
                raise self.failure(
                    f"process {lease.partition('-')[0]} is running an older Flock on it; stop that first"
                )


def _close(connection: sqlite3.Connection, lock: threading.RLock, opener: int) -> None:
    if opener == os.getpid():
        with lock:
            connection.close()
