"""The interface that every store has. The journal's SQL is what SQLite and PostgreSQL both understand."""

from __future__ import annotations

import copy
import os
import re
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any, Protocol, Self, TypeVar

from flock.common.values import batches
from flock.errors import StorageError
from flock.journal.format.rows import FORMAT
from flock.journal.storage.leases import Leases
from flock.journal.storage.schema import AS_THE_NEXT_FORMAT
from flock.journal.storage.writer import Write, Writer

T = TypeVar("T")
_ROWS_AT_ONCE = 200
_KEYS_AT_ONCE = 5000
_READS = ("SELECT", "WITH")


class Claim(Protocol):
    """Keeps long work to one process among all that share a journal. It is free as soon as that process ends."""

    def take(self) -> bool:
        """False if another process has it."""

    def is_held(self) -> bool:
        """False if it has been lost since, as with a connection."""

    def release(self) -> None: ...


class Database(ABC):
    """A journal's tables. Reading has connections of its own, so that it never waits for a commit.

    One in an older format is read as it is. Only the first write upgrades it.
    """

    name: str
    """Where it is, for messages. It holds no password."""
    path: Path | None = None
    is_durable = True
    is_remote = False
    """Whether it is across a network, so that no event loop may wait for it."""
    seconds: float | None = None
    """How long a statement may take, if it is remote."""
    for_update = ""
    """Ends a SELECT whose rows must stay as they are until the transaction ends."""
    now = "NULL"
    """SQL for the seconds on the store's own clock, if its leases expire."""

    format = FORMAT
    """That of its tables, when they were last looked at."""
    _writing: int | None = None
    """The thread that is inside a transaction."""

    def __init__(self) -> None:
        self._process = 0
        self._inherited: list[Any] = []
        self._require_own_process()

    @property
    def leases(self) -> Leases:
        """The runs that this process holds."""
        self._require_own_process()
        return self._leases

    @property
    def writer(self) -> Writer:
        """What commits the writes of runs."""
        self._require_own_process()
        return self._writer

    def query(self, sql: str, *parameters: Any) -> list[Any]:
        """The rows of one statement, with a `?` for each parameter."""
        self._require_own_process()
        is_in_transaction = self._writing == threading.get_ident()
        is_read = sql.startswith(_READS)
        reads = is_read and self.is_durable and not is_in_transaction
        with nullcontext() if reads else self._lock:
            if self.format < FORMAT and is_read:
                sql = self._in_its_format(sql, reads)
            elif self.format < FORMAT and not is_in_transaction:
                self.upgrade()
            return self._execute(reads, sql, parameters)

    def column(self, sql: str, *parameters: Any) -> list[Any]:
        """The values that a statement of one column gives."""
        return [value for (value,) in self.query(sql, *parameters)]

    def value(self, sql: str, *parameters: Any, default: T) -> T:
        """The first value that a statement of one column gives, or `default` if it gives no row."""
        return next(iter(self.column(sql, *parameters)), default)

    def paged(self, select: str, *parameters: Any, key: str, after: Any, size: int) -> Iterator[Any]:
        """The rows whose `key` is above `after`, read `size` at a time. `select` has a WHERE, and starts with `key`."""
        while rows := self.query(f"{select} AND {key} > ? ORDER BY {key} LIMIT {size}", *parameters, after):
            yield from rows
            after = rows[-1][0]

    def query_leases(self, sql: str, *parameters: Any) -> list[Any]:
        """Like `query`. A store whose leases expire uses a connection of their own, so that no renewal is held up."""
        return self.query(sql, *parameters)

    def among(self, sql: str, keys: Sequence[Any], *before: Any) -> list[Any]:
        """The rows of a statement whose `{}` stands for a list of any length, after any other parameters."""
        parts = batches(keys, _KEYS_AT_ONCE)
        return [row for some in parts for row in self.query(sql.format(",".join("?" * len(some))), *before, *some)]

    def upgrade(self) -> None:
        """Bring it to this release's format. Raises `StorageError` while an older release is at work on it."""
        with self._lock:
            if self.format < FORMAT:
                self._migrate()
                self.format = FORMAT

    def _in_its_format(self, sql: str, reads: bool) -> str:
        self.format = self._stored_format(reads)  # Another process may have upgraded it since.
        for older in reversed(range(self.format, FORMAT)):
            for table, select in AS_THE_NEXT_FORMAT.get(older, {}).items():
                sql = re.sub(rf"\b(FROM|JOIN) {table}\b", rf"\1 ({select}) AS {table}", sql)
        return sql

    async def read(self, queries: Callable[[], T]) -> T:
        """What a function of some queries gives. A store across a network runs it away from the event loop."""
        return queries()

    def insert(self, into: str, rows: Sequence[Sequence[Any]], ending: str = "") -> None:
        """Add rows to a table, which is given with its columns."""
        for some in batches(rows, _ROWS_AT_ONCE):
            marks = ",".join([f"({','.join('?' * len(some[0]))})"] * len(some))
            self.query(f"INSERT INTO {into} VALUES {marks} {ending}", *(value for row in some for value in row))

    @contextmanager
    def transaction(self, *locks: str, upgrades: bool = True) -> Iterator[None]:
        """All of the statements within it count, or none. No two that name the same lock overlap."""
        self._require_own_process()
        with self._lock:
            if self._writing is not None:
                self._take_locks(locks)
                yield
                return
            if upgrades:
                self.upgrade()
            self._begin()
            self._writing = threading.get_ident()
            try:
                self._take_locks(locks)
                yield
                self.query("COMMIT")
            except BaseException:
                self._roll_back()
                raise
            finally:
                self._writing = None

    def reopened(self) -> Self:
        """The same database on connections of its own, with no deadline, for long work."""
        other = copy.copy(self)
        Database.__init__(other)
        other.seconds = None
        return other

    def blob(self, digest: str) -> bytes:
        """A large value, which is stored once under its digest."""
        for (data,) in self.query("SELECT data FROM blobs WHERE digest = ?", digest):
            return bytes(data)
        raise self.failure("it is damaged (a stored value is missing)")

    def add_blobs(self, blobs: Mapping[str, bytes]) -> None:
        """Store large values, in the transaction that refers to them."""
        self.insert("blobs(digest, data)", sorted(blobs.items()), "ON CONFLICT DO NOTHING")

    def parsed(self, read: Callable[..., T], *stored: Any) -> T:
        """What `read` makes of stored data. Data that Flock cannot have written is a damaged journal."""
        try:
            return read(*stored)
        except (ValueError, TypeError, LookupError, AttributeError, RecursionError):
            raise self.failure("it is damaged (a record is not one that Flock wrote)") from None

    def failure(self, cause: object, kind: type[StorageError] = StorageError) -> StorageError:
        """The error for a fault of the store."""
        return kind(f"The journal {self.name} cannot be used: {cause}. It was left as it was.")

    def older_process(self, which: str) -> StorageError:
        """The error for an upgrade that would take an older release down."""
        fix = "Stop every process of the older release first"
        return self.failure(f"it must be upgraded, but {which} is running an older Flock on it. {fix}")

    def _known(self, format: int) -> int:
        if format > FORMAT:
            raise self.failure(f"a newer Flock wrote it (format {format}, not {FORMAT}); upgrade Flock")
        return format

    def _require_own_process(self) -> None:
        """Connections, locks, threads and leases must not cross a fork."""
        if self._process != (process := os.getpid()):
            self._inherited.append(dict(vars(self)))  # Closing them here would disturb the parent.
            self._lock = threading.RLock()
            self._writing = None
            self._leases = Leases(self)
            self._writer = Writer(self, self._leases.held)
            self._process = process
            try:
                self._connect()
            except BaseException:
                self._process = 0
                raise

    @abstractmethod
    def is_alive(self, lease: str, expires: float | None) -> bool:
        """Whether another process's lease holds. `expires` is None if it had run out when its row was read."""

    @abstractmethod
    def claim(self, name: str) -> Claim:
        """The claim on that name, not yet taken."""

    def add_alone(self, write: Write) -> bool:
        """Store a write's one record in a single statement that checks its lease, if the store can. Says if it did."""
        return False

    def hold(self, lease: str) -> None:  # noqa: B027
        """Do what it takes to show other processes that this one is alive."""

    def shrink(self) -> None:  # noqa: B027
        """Wipe deleted rows from its files and give back their space, where the store does not by itself."""

    @abstractmethod
    def version(self) -> str:
        """A text that changes whenever something is written."""

    @abstractmethod
    def _connect(self) -> None:
        """Open it, and set `format` if its tables may be older."""

    def _stored_format(self, reads: bool) -> int:
        """0 if it has no tables yet."""
        return FORMAT

    def _migrate(self) -> None:  # noqa: B027
        """Bring its tables up to date, in one transaction."""

    @abstractmethod
    def _execute(self, reads: bool, sql: str, parameters: Sequence[Any]) -> list[Any]:
        """On the connection for reading, or the one for writing. Raises only `JournalError`."""

    @abstractmethod
    def _begin(self) -> None: ...

    @abstractmethod
    def _roll_back(self) -> None: ...

    @abstractmethod
    def _take_locks(self, names: Sequence[str]) -> None: ...
