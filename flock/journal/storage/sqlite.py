"""The journal in a SQLite file, or in memory."""

from __future__ import annotations

import sqlite3
import time
from collections.abc import Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from flock.common.private import create_private_file
from flock.common.sqlite import BUSY_SECONDS, SQLiteFile
from flock.errors import JournalError, StorageError
from flock.journal.format.rows import FORMAT
from flock.journal.storage.database import Database
from flock.journal.storage.locks import FileClaim, ProcessLocks
from flock.journal.storage.older_copy import COPIES, trim_copy
from flock.journal.storage.schema import APPLICATION_ID, LEASE_MARK, SQLITE_MIGRATIONS
from flock.journal.storage.writer import Write

_ADD = """INSERT INTO records(kind, address, copied, body, run)
    VALUES (?, ?, ?, ?, (SELECT number FROM runs WHERE number = ? AND epoch = ?))"""
"""It fails if the lease has been lost, since `run` cannot be NULL."""
# Syncing a file that grows costs more than one that is overwritten, so the log starts over early.
_PRAGMAS = ("synchronous = FULL", "wal_autocheckpoint = 250")


def _not_wiped(file: object, cause: object) -> StorageError:
    fix = "Any later deletion, such as `flockctl prune --older-than 9999d`, wipes it"
    return StorageError(f"It was deleted from the journal, but its text may still be in {file}: {cause}. {fix}.")


class SQLite(Database):
    def __init__(self, path: str | None, create: bool = True) -> None:
        self.path = Path(path).expanduser().resolve() if path else None
        self.name = str(self.path or "in memory")
        self.is_durable = bool(self.path)
        if self.path and not (create or self.path.exists()):
            raise JournalError(f"There is no journal at {path}.")
        self._may_create = create
        self._writing_file = SQLiteFile(self.path, *_PRAGMAS)
        self._reading_file = SQLiteFile(self.path)
        super().__init__()

    def is_alive(self, lease: str, expires: float | None) -> bool:
        return bool(self._processes and self._processes.is_held(lease))

    def claim(self, name: str) -> FileClaim:
        assert self._processes
        return FileClaim(self._processes.file_of(f"flock-{name}"))

    def add_alone(self, write: Write) -> bool:
        assert write.lease
        with self._lock:
            try:
                return bool(self._writing_file.change(_ADD, (*write.records[0], write.lease.number, write.lease.epoch)))
            except sqlite3.Error:  # A whole transaction meets it again, and says what it is.
                return False

    def hold(self, lease: str) -> None:
        try:
            if self._processes:
                self._processes.hold(lease)
        except OSError as error:
            raise self.failure(error) from None

    def shrink(self) -> None:
        # `secure_delete` would cost less, but it misses the copies of rows that rebalanced pages keep in their gaps.
        self.query("VACUUM")
        deadline = time.monotonic() + BUSY_SECONDS
        while not self._empty_log():
            if time.monotonic() > deadline:
                raise _not_wiped(f"{self.path}-wal", "another program keeps reading the journal")
            time.sleep(0.05)
        for format in self.column("SELECT key FROM state WHERE space = ?", COPIES):
            copy = Path(f"{self.path}.format-{format}")
            try:
                if self.path and copy.exists():
                    trim_copy(self.path, copy)
            except sqlite3.Error as error:
                raise _not_wiped(copy, error) from None

    def _empty_log(self) -> bool:
        """Whether the write-ahead log could be emptied. It waits only briefly for readers, as it blocks writers."""
        with self._lock:
            self.query("PRAGMA busy_timeout = 20")
            try:
                return not self.query("PRAGMA wal_checkpoint(TRUNCATE)")[0][0]
            finally:
                self.query(f"PRAGMA busy_timeout = {BUSY_SECONDS * 1000}")

    def version(self) -> str:
        return str(self.query("SELECT * FROM pragma_data_version")[0][0])

    def _connect(self) -> None:
        self._processes = ProcessLocks(self.path) if self.path else None
        self.format = self._stored_format(False)
        if not (self.format or self._may_create):
            raise JournalError(f"There is no journal at {self.path}: the file is empty.")
        if not self.format:
            self.upgrade()

    def _execute(self, reads: bool, sql: str, parameters: Sequence[Any]) -> list[Any]:
        try:
            return (self._reading_file if reads else self._writing_file).query(sql, parameters)
        except UnicodeEncodeError as error:
            raise JournalError(f"A name cannot be stored in the journal: {error}") from None
        except (sqlite3.Error, OSError) as error:
            code = getattr(error, "sqlite_errorname", "")
            if code == "SQLITE_NOTADB":
                raise self.failure("it is not a Flock journal, or is damaged") from None
            if code.startswith("SQLITE_CORRUPT"):
                raise self.failure(f"it is damaged ({error})") from None
            raise self.failure(f"{error}; the disk may be full" if code.startswith("SQLITE_IOERR") else error) from None

    def _begin(self) -> None:
        self._execute(False, "BEGIN IMMEDIATE", ())

    def _roll_back(self) -> None:
        with suppress(sqlite3.Error):
            self._writing_file.query("ROLLBACK")

    def _take_locks(self, names: Sequence[str]) -> None:
        """A transaction has the whole file to itself."""

    def _stored_format(self, reads: bool) -> int:
        about = "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id, pragma_user_version"
        ((application, version, tables),) = self._execute(reads, about, ())
        if application != APPLICATION_ID and (application or version or tables):
            raise self.failure("it is another program's database, not a Flock journal")
        return self._known(version)

    def _migrate(self) -> None:
        try:
            lock_file = self._processes.file_of("setup") if self._processes else None
            with self._writing_file.setting_up(lock_file), self.transaction(upgrades=False):
                found = self._stored_format(False)
                is_older = 0 < found < FORMAT
                if is_older:
                    self._require_no_older_process()
                    self._keep_copy(found)
                for migration in SQLITE_MIGRATIONS[found:]:
                    for statement in migration:
                        self.query(statement)
                if is_older:
                    self.insert("state(space, key, owner, value)", [(COPIES, str(found), "", "true")])
                self.query(f"PRAGMA application_id = {APPLICATION_ID}")
                self.query(f"PRAGMA user_version = {FORMAT}")
        except (sqlite3.Error, OSError) as error:
            raise self.failure(error) from None

    def _require_no_older_process(self) -> None:
        """A process holds its lock from its first run until it ends."""
        for lease in self._processes.held() if self._processes else ():
            if not lease.endswith(LEASE_MARK):
                raise self.older_process(f"process {lease.partition('-')[0]}")

    def _keep_copy(self, format: int) -> None:
        """Copy the journal before an upgrade, for going back to the older release. Only a whole copy gets the name."""
        assert self.path
        partial = Path(f"{self.path}.partial")
        partial.unlink(missing_ok=True)
        create_private_file(partial)
        with closing(sqlite3.connect(self.path)) as journal, closing(sqlite3.connect(partial)) as copy:
            journal.backup(copy)
        partial.replace(f"{self.path}.format-{format}")
