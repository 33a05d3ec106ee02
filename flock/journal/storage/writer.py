"""Commits runs' writes. Those that arrive together share one transaction, made away from the event loop."""

from __future__ import annotations

import asyncio
import copy
import threading
import time
import weakref
from collections.abc import Callable, Mapping, Sequence, Sized
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from flock.errors import StorageError
from flock.journal.format.spelling import Row

if TYPE_CHECKING:
    from flock.journal.storage.database import Database
    from flock.journal.storage.leases import Lease

PATIENCE_SECONDS = 30
"""How long a write waits for a store that cannot be reached."""
_IDLE_SECONDS = 5
_RETRY_SECONDS = 0.25
_ALONE_SECONDS = 0.005
_WRITES_AT_ONCE = 1000


class Unavailable(StorageError):
    """The store could not be reached, and nothing was written, so it is safe to try again."""


@dataclass(eq=False, slots=True)
class Write:
    """What is stored together or not at all."""

    lease: Lease | None = None
    records: Sequence[Row] = ()
    """Those that are added to the lease's run."""
    blobs: Mapping[str, bytes] = field(default_factory=dict)
    work: Callable[[], Any] | None = None
    """Further statements. It may be called again after its transaction has been rolled back."""
    locks: Sequence[str] = ()
    result: Any = None
    """What `work` last gave. It counts only if there is no `error`."""
    error: BaseException | None = None
    done: _Commit | None = None


class Writer:
    def __init__(self, database: Database, held: Sized) -> None:
        """`held` are the leases of this process."""
        self._database = weakref.ref(database)
        self._held = held
        self._waiting: list[Write] = []
        self._changed = threading.Condition()
        self._has_thread = self._is_busy = False

    def submit(self, write: Write) -> asyncio.Future[None] | None:
        """Gives what to await until it is on disk, or None if it already is. It is not undone by a cancellation."""
        database = self._database()
        assert database
        # A run that is alone on its loop holds nobody up, and a thread would cost it more than the commit does.
        is_quiet = not (database.is_remote or self._is_busy) and len(self._held) <= 1
        if (is_quiet and _is_only_task(write.lease)) or not database.is_durable:
            if len(write.records) == 1 and not (write.blobs or write.work) and database.add_alone(write):
                return None
            _commit(database, [write])
            if write.error is None:
                return None
            raise write.error
        write.done = _Commit()
        if not ((task := asyncio.current_task()) and task.cancelling()):
            write.done.retries_until = time.monotonic() + PATIENCE_SECONDS
        with self._changed:
            self._waiting.append(write)
            if not self._has_thread:
                self._has_thread = True
                threading.Thread(target=self._serve, name="flock-journal", daemon=True).start()
            elif not self._is_busy:
                self._changed.notify()
            self._is_busy = True
        return write.done

    async def write(self, write: Write) -> Any:
        """Store it, and give the result of its work once it is on disk."""
        if storing := self.submit(write):
            await storing
        return write.result

    def _serve(self) -> None:
        while True:
            with self._changed:
                if not self._waiting:
                    self._is_busy = False
                    self._changed.wait(_IDLE_SECONDS)
                if not (self._waiting and (database := self._database())):
                    self._has_thread = False
                    return
                writes = self._waiting[:_WRITES_AT_ONCE]
                self._waiting = self._waiting[_WRITES_AT_ONCE:]
            _commit(database, writes)
            if again := list(filter(_may_be_retried, writes)):
                writes = [write for write in writes if write not in again]
                time.sleep(_RETRY_SECONDS)
            with self._changed:
                self._waiting[:0] = again
                self._is_busy = bool(self._waiting)
            _report(writes)
            del database, writes


def _is_only_task(lease: Lease | None) -> bool:
    """Counting the loop's tasks takes a tenth of a step, so a run's answer holds for a moment."""
    now = time.monotonic()
    if lease and now < lease.alone_until:
        return True
    is_only = len(asyncio.all_tasks()) <= 1
    if is_only and lease:
        lease.alone_until = now + _ALONE_SECONDS
    return is_only


class _Commit(asyncio.Future[None]):
    retries_until = 0.0
    """A task that is being cancelled does not wait for a store that is away, so that its process can stop."""

    def cancel(self, msg: Any = None) -> bool:
        """Refuse, so that the waiting task is cancelled only after the commit, and knows that its work is stored."""
        self.retries_until = 0.0
        return False


def _announce(writes: Sequence[Write]) -> None:
    for write in writes:
        assert write.done
        write.done.set_exception(write.error) if write.error else write.done.set_result(None)


def _report(writes: Sequence[Write]) -> None:
    by_loop: dict[asyncio.AbstractEventLoop, list[Write]] = {}
    for write in writes:
        assert write.done
        by_loop.setdefault(write.done.get_loop(), []).append(write)
    for loop, finished in by_loop.items():
        with suppress(RuntimeError):  # The loop has closed.
            loop.call_soon_threadsafe(_announce, finished)


def _may_be_retried(write: Write) -> bool:
    assert write.done
    return isinstance(write.error, Unavailable) and time.monotonic() < write.done.retries_until


def _commit(database: Database, writes: Sequence[Write]) -> None:
    """Store the writes in one transaction, and set each one's `error`. If a statement fails, each is tried alone."""
    is_committing = False
    database.leases.release_owed()
    try:
        with database.transaction(*{name for write in writes for name in write.locks}):
            database.leases.check([w.lease for w in writes if w.lease and w.lease.number], database.for_update)
            for write in writes:
                write.error = write.lease.lost if write.lease else None
            allowed = [write for write in writes if not write.error]
            if blobs := {digest: data for write in allowed for digest, data in write.blobs.items()}:
                database.add_blobs(blobs)
            records = [(w.lease.number, *record) for w in allowed if w.lease for record in w.records]
            database.insert("records(run, kind, address, copied, body)", records)
            # Those with a lease come first, since it was checked before any cancellation among the others.
            for write in sorted(allowed, key=lambda write: write.lease is None):
                if write.work:
                    write.result = write.work()
            is_committing = True
    except Exception as error:
        for write in writes:
            if len(writes) == 1 or is_committing or isinstance(error, Unavailable):
                write.error = error if len(writes) == 1 else copy.copy(error)  # Each run attaches itself to its own.
            else:
                _commit(database, [write])
