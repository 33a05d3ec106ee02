"""The journal in PostgreSQL, in the schema `flock`. No setting outlasts a transaction, so any pooler will do."""

from __future__ import annotations

import asyncio
import hashlib
import os
import re
import time
import weakref
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from functools import lru_cache
from itertools import count
from queue import Empty, LifoQueue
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
    from psycopg.pq import TransactionStatus

T = TypeVar("T")
_DEFAULTS = {
    "connect_timeout": 5,
    "tcp_user_timeout": 15_000,
    "keepalives_idle": 10,
    "application_name": f"flock, format {FORMAT}",
}
_OLDER_APPLICATION = "flock"
_TABLE = re.compile(rf"\b(FROM|INTO|UPDATE|JOIN|TABLE|ON) ({'|'.join(TABLES)}|blob_uses|loose_blobs)\b")
_NAME = re.compile(r"\b(id|owner|session|batch|flock|space|key|maker) (= \$\d+|IN \([$\d, ]+\))")
_OWNERS = re.compile(r"\bowner BETWEEN (\$\d+) AND (\$\d+)")
_SHORT_OWNERS = (
    r"flock.short(owner) BETWEEN flock.short(left(\1, 200)) AND flock.short(left(\2, 200)) || '\\xff'::bytea"
)
_READERS = 4
# Another replica or the server's operator ended the transaction, and it can be made again.
_PASSING = (psycopg.errors.DeadlockDetected, psycopg.errors.SerializationFailure, psycopg.errors.ReadOnlySqlTransaction)


class _Connection(psycopg.Connection[Any]):
    """The deadline is kept on this side, since a server that is frozen, or behind a pooler, enforces none."""

    seconds: float | None = None

    def wait(self, gen: Any, interval: float = 0.1, timeout: float | None = None) -> Any:
        return super().wait(gen, interval, timeout or self.seconds)


def _slots(size: int) -> LifoQueue[Any]:
    """Each holds a connection's cursor, or None until one is needed."""
    slots = LifoQueue[Any]()
    for _ in range(size):
        slots.put(None)
    return slots


class PostgreSQL(Database):
    is_remote = True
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
        self.seconds = float(os.environ.get("FLOCK_DATABASE_SECONDS") or 10)
        super().__init__()

    async def read(self, queries: Callable[[], T]) -> T:
        self._require_own_process()
        asked = time.monotonic()

        def in_time() -> T:
            if self.seconds and time.monotonic() - asked > self.seconds:
                raise self._too_slow()
            return queries()

        return await asyncio.get_running_loop().run_in_executor(self._reader, in_time)

    def query_leases(self, sql: str, *parameters: Any) -> list[Any]:
        return self._execute_in(self._for_leases, sql, parameters)

    def is_alive(self, lease: str, expires: float | None) -> bool:
        return expires is not None

    def claim(self, name: str) -> _Claim:
        return _Claim(self, _lock_key(f"claim {name}"))

    def version(self) -> str:
        return self.value("SELECT pg_current_snapshot()::text", default="")

    def _connect(self) -> None:
        self._for_reads = _slots(_READERS)
        self._for_writes = _slots(1)
        self._for_leases = _slots(1)
        self._reader = ThreadPoolExecutor(_READERS, "flock-journal-reader")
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
        # It takes as long as the journal is large.
        seconds = self.seconds
        self.seconds = None
        try:
            self._migrate_tables()
        finally:
            self.seconds = seconds

    def _migrate_tables(self) -> None:
        with self.transaction("migration", upgrades=False):
            if not self.query("SELECT 1 FROM pg_namespace WHERE nspname = 'flock'"):
                self.query("CREATE SCHEMA flock")
            found = self._stored_format(False)
            if 0 < found < FORMAT:
                self._require_no_older_process()
            for migration in POSTGRES_MIGRATIONS[found:]:
                for statement in migration:
                    self.query(statement)
            self.query("UPDATE flock.format SET version = ?", FORMAT)

    def _require_no_older_process(self) -> None:
        """An older release is known by the name of its connections, or else by the leases that it holds."""
        connected = "SELECT 1 FROM pg_stat_activity WHERE datname = current_database() AND application_name = ?"
        if self._settings["application_name"] != _OLDER_APPLICATION and self.query(connected, _OLDER_APPLICATION):
            raise self.older_process(f"a client named {_OLDER_APPLICATION!r} in pg_stat_activity")
        self.query("LOCK TABLE runs")
        for (lease,) in self.query(f"SELECT lease FROM runs WHERE lease IS NOT NULL AND expires > {self.now} LIMIT 1"):
            raise self.older_process(f"process {lease.partition('-')[0]}")

    def _execute(self, reads: bool, sql: str, parameters: Sequence[Any]) -> list[Any]:
        return self._execute_in(self._for_reads if reads else self._for_writes, sql, parameters)

    def _execute_in(self, slots: LifoQueue[Any], sql: str, parameters: Sequence[Any]) -> list[Any]:
        is_alone = slots is not self._for_writes or self._writing is None
        try:
            cursor = slots.get(timeout=self.seconds)
        except Empty:
            raise self._too_slow() from None
        may_be_stale = cursor and is_alone
        try:
            if not (cursor or is_alone):
                raise self.failure("its connection was lost", Unavailable)
            cursor = cursor or self._open()
            cursor.connection.seconds = self.seconds
            cursor.execute(_in_dialect(sql, self.format == FORMAT), parameters or None)
            return cursor.fetchall() if cursor.pgresult.nfields else []
        except (psycopg.DataError, UnicodeEncodeError) as error:
            raise JournalError(f"A name cannot be stored in the journal: {self._told(error)}") from None
        except psycopg.Error as error:
            is_late = cursor and cursor.connection.info.transaction_status == TransactionStatus.ACTIVE
            if is_late:  # Or its backend would go on waiting, beside those of later tries.
                with suppress(psycopg.Error):
                    cursor.connection.cancel_safe(timeout=1)
            is_lost = not cursor or is_late or cursor.connection.closed
            if is_lost and cursor:
                cursor.connection.close()
                cursor = None
            if is_lost and sql == "COMMIT":
                lost = f"The journal {self.name} was lost during a write, which may have been stored."
                raise StorageError(lost) from None
            if is_late:
                raise self._too_slow() from None
            if not (is_lost and may_be_stale):
                kind = Unavailable if is_lost or isinstance(error, _PASSING) else StorageError
                raise self.failure(self._told(error), kind) from None
        finally:
            slots.put(cursor)
        return self._execute_in(slots, sql, parameters)  # The server may only have closed an idle connection.

    def _open(self) -> Any:
        connection = _Connection.connect(**self._settings, autocommit=True, prepare_threshold=None)
        cursor = psycopg.RawCursor(connection)
        weakref.finalize(cursor, _close, connection, os.getpid())
        return cursor

    def _too_slow(self) -> StorageError:
        return self.failure(f"it did not answer within {self.seconds} s (FLOCK_DATABASE_SECONDS)", Unavailable)

    def _begin(self) -> None:
        # A replica that freezes inside a transaction must not keep its rows locked for longer than its leases last.
        patience = f"SET LOCAL idle_in_transaction_session_timeout = {round(self._leases.seconds * 1000)}"
        self._execute(False, f"BEGIN ISOLATION LEVEL READ COMMITTED; {patience}", ())

    def _roll_back(self) -> None:
        with suppress(StorageError):
            self._execute(False, "ROLLBACK", ())

    def _take_locks(self, names: Sequence[str]) -> None:
        if keys := sorted(map(_lock_key, names)):
            self.query("SELECT pg_advisory_xact_lock(key) FROM unnest(?::bigint[]) AS key", keys)

    def _told(self, error: Exception) -> str:
        text = " ".join(str(error).split())
        password = str(self._settings.get("password") or "")
        return text.replace(password, "…").replace(quote(password, safe=""), "…") if password else text


class _Claim:
    """A lock in a transaction of its own. That reads and writes no row, so it holds up no vacuum however long it is."""

    def __init__(self, database: PostgreSQL, key: int) -> None:
        self._database = database
        self._key = key
        self._cursor: Any = None

    def take(self) -> bool:
        self.release()
        try:
            self._cursor = self._database._open()
            self._cursor.connection.seconds = self._database.seconds
            self._cursor.execute(
                "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL idle_in_transaction_session_timeout = 0"
            )
            (is_taken,) = self._cursor.execute(f"SELECT pg_try_advisory_xact_lock('{self._key}'::bigint)").fetchone()
        except psycopg.Error as error:
            self.release()
            raise self._database.failure(self._database._told(error), Unavailable) from None
        if not is_taken:
            self.release()
        return bool(is_taken)

    def is_held(self) -> bool:
        with suppress(psycopg.Error):
            return bool(self._cursor and self._cursor.execute("SELECT 1"))
        return False

    def release(self) -> None:
        if cursor := self._cursor:
            self._cursor = None
            with suppress(psycopg.Error), closing(cursor.connection):
                cursor.execute("ROLLBACK")  # Closing alone would free it only a moment later.


def _lock_key(name: str) -> int:
    return int.from_bytes(hashlib.sha256(ascii(name).encode()).digest()[:8], signed=True)


@lru_cache(maxsize=1024)
def _in_dialect(sql: str, has_short_names: bool) -> str:
    """Conditions on the journal's names compare them as its indexes hold them."""
    numbers = count(1)
    sql, tables = _TABLE.subn(r"\1 flock.\2", re.sub(r"\?(\d*)", lambda mark: f"${mark[1] or next(numbers)}", sql))
    if not (tables and has_short_names):
        return sql
    start, where, conditions = sql.partition(" WHERE ")
    conditions = _NAME.sub(lambda found: re.sub(r"^\w+|\$\d+", r"flock.short(\g<0>)", found[0]), conditions)
    return start + where + _OWNERS.sub(_SHORT_OWNERS, conditions)


def _close(connection: Any, opener: int) -> None:
    if opener == os.getpid():
        connection.close()
