"""The journal in PostgreSQL, in the schema `flock`. No setting outlasts a transaction, so any pooler will do."""

from __future__ import annotations

import asyncio
import hashlib
import os
import re
import weakref
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import lru_cache
from itertools import count
from typing import Any, TypeVar
from urllib.parse import quote

from flock.common.extras import importing
from flock.errors import JournalError, StorageError, WiringError
from flock.journal.format.rows import FORMAT
from flock.journal.storage.database import Database
from flock.journal.storage.schema import POSTGRES_MIGRATIONS, TABLES
from flock.journal.storage.writer import Unavailable

with importing("postgres"):
    import psycopg
    from psycopg.conninfo import conninfo_to_dict

T = TypeVar("T")
_DEFAULTS = {
    "connect_timeout": 5,
    "tcp_user_timeout": 15_000,
    "keepalives_idle": 10,
    "application_name": f"flock, format {FORMAT}",
}
_OLDER_APPLICATION = "flock"
_TABLE = re.compile(rf"\b(FROM|INTO|UPDATE|JOIN|TABLE|ON) ({'|'.join(TABLES)})\b")
# Another replica or the server's operator ended the transaction, and it can be made again.
_PASSING = (psycopg.errors.DeadlockDetected, psycopg.errors.SerializationFailure, psycopg.errors.ReadOnlySqlTransaction)


class PostgreSQL(Database):
    for_update = "ORDER BY number FOR UPDATE"
    now = "extract(epoch FROM clock_timestamp())::float8"

    def __init__(self, url: str, create: bool = True) -> None:
        try:
            self._settings: dict[str, Any] = _DEFAULTS | conninfo_to_dict(url)
            is_clear = "@" not in str(self._settings.get("host")) + str(self._settings.get("dbname"))
        except (psycopg.Error, ValueError):
            is_clear = False
        if not is_clear:  # The driver's message would quote the password.
            fix = (
                "Write postgresql://user:password@host:port/database, with any @ / : % in the password percent-encoded."
            )
            raise WiringError(f"The journal's URL cannot be read. {fix}")
        user, host, port, name = (self._settings.get(part) or "" for part in ("user", "host", "port", "dbname"))
        self.name = f"postgresql://{user}{'@' if user else ''}{host}{':' if port else ''}{port}/{name}"
        self._may_create = create
        super().__init__()

    async def read(self, queries: Callable[[], T]) -> T:
        self._require_own_process()
        return await asyncio.get_running_loop().run_in_executor(self._reader, queries)

    def is_alive(self, lease: str, expires: float | None) -> bool:
        return bool(expires and expires > self.query(f"SELECT {self.now}")[0][0])

    def lock_blobs(self) -> None:
        self.query("LOCK TABLE blobs IN EXCLUSIVE MODE")

    def version(self) -> str:
        return str(self.query("SELECT pg_current_snapshot()::text")[0][0])

    def _connect(self) -> None:
        self._cursors: dict[bool, Any] = {}
        self._reader = ThreadPoolExecutor(1, "flock-journal-reader")
        self.format = self._stored_format(False)
        if not (self.format or self._may_create):
            raise JournalError(f"There is no journal at {self.name}.")
        if not self.format:
            self.upgrade()

    def _stored_format(self, reads: bool) -> int:
        if not self._execute(reads, "SELECT 1 FROM pg_tables WHERE schemaname = 'flock' AND tablename = 'format'", ()):
            return 0
        return self._known(self._execute(reads, "SELECT version FROM flock.format", ())[0][0])

    def _migrate(self) -> None:
        with self.transaction("migration", upgrades=False):
            if not self.query("SELECT 1 FROM pg_namespace WHERE nspname = 'flock'"):
                self.query("CREATE SCHEMA flock")
            if 0 < (found := self._stored_format(False)) < FORMAT:
                self._require_no_older_process()
            for statements in (statements for to, statements in POSTGRES_MIGRATIONS.items() if to > found):
                for statement in statements:
                    self.query(statement)
            self.query("UPDATE flock.format SET version = ?", FORMAT)

    def _require_no_older_process(self) -> None:
        """It shows by its connections, unless it has named them otherwise, and by its leases."""
        connected = "SELECT 1 FROM pg_stat_activity WHERE datname = current_database() AND application_name = ?"
        if self._settings["application_name"] != _OLDER_APPLICATION and self.query(connected, _OLDER_APPLICATION):
            raise self.older_process(f"a client named {_OLDER_APPLICATION!r} in pg_stat_activity")
        self.query("LOCK TABLE runs")
        for (lease,) in self.query(f"SELECT lease FROM runs WHERE lease IS NOT NULL AND expires > {self.now} LIMIT 1"):
            raise self.older_process(f"process {lease.partition('-')[0]}")

    def _execute(self, reads: bool, sql: str, parameters: Sequence[Any]) -> list[Any]:
        is_alone = reads or self._writing is None
        for was_open in (reads in self._cursors, False):
            try:
                cursor = self._cursors.get(reads) or self._open(reads)
                cursor.execute(_in_dialect(sql), parameters or None)
                return cursor.fetchall() if cursor.pgresult.nfields else []
            except (psycopg.DataError, UnicodeEncodeError) as error:
                raise JournalError(f"A name cannot be stored in the journal: {self._told(error)}") from None
            except psycopg.Error as error:
                is_lost = reads not in self._cursors or self._cursors[reads].connection.closed
                if is_lost:
                    self._cursors.pop(reads, None)
                if is_lost and is_alone and was_open:  # The server may only have closed an idle connection.
                    continue
                if is_lost and sql == "COMMIT":
                    lost = f"The journal {self.name} was lost during a write, which may have been stored."
                    raise StorageError(lost) from None
                kind = Unavailable if is_lost or isinstance(error, _PASSING) else StorageError
                raise self.failure(self._told(error), kind) from None
        raise AssertionError("unreachable")

    def _open(self, reads: bool) -> Any:
        if not reads and self._writing is not None:
            raise self.failure("its connection was lost", Unavailable)
        connection = psycopg.connect(**self._settings, autocommit=True, prepare_threshold=None)
        self._cursors[reads] = cursor = psycopg.RawCursor(connection)
        weakref.finalize(cursor, _close, connection, os.getpid())
        return cursor

    def _begin(self) -> None:
        # A replica that freezes inside a transaction must not keep its rows locked for longer than its leases last.
        patience = f"SET LOCAL idle_in_transaction_session_timeout = {round(self._leases.seconds * 1000)}"
        self._execute(False, f"BEGIN ISOLATION LEVEL READ COMMITTED; {patience}", ())

    def _roll_back(self) -> None:
        with suppress(KeyError, psycopg.Error):
            self._cursors[False].execute("ROLLBACK")

    def _take_locks(self, names: Sequence[str]) -> None:
        if keys := sorted(int.from_bytes(hashlib.sha256(ascii(n).encode()).digest()[:8], signed=True) for n in names):
            self.query("SELECT pg_advisory_xact_lock(key) FROM unnest(?::bigint[]) AS key", keys)

    def _told(self, error: Exception) -> str:
        text, password = " ".join(str(error).split()), str(self._settings.get("password") or "")
        return text.replace(password, "…").replace(quote(password, safe=""), "…") if password else text


@lru_cache(maxsize=1024)
def _in_dialect(sql: str) -> str:
    numbers = count(1)
    return re.sub(r"\?(\d*)", lambda mark: f"${mark[1] or next(numbers)}", _TABLE.sub(r"\1 flock.\2", sql))


def _close(connection: Any, opener: int) -> None:
    if opener == os.getpid():
        connection.close()
