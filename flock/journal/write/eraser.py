"""The one path by which anything is deleted: from Temporal, the tables, the disk and this process's memory."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from dataclasses import astuple
from datetime import timedelta
from functools import partial
from typing import Protocol, TypeVar

from flock.common.names import Owner, owner_key, require_name
from flock.common.threads import run_blocking
from flock.journal.storage import Database, forgetting
from flock.journal.storage.blobs import drop_loose_blobs
from flock.journal.storage.forgetting import Removed, Selection
from flock.journal.storage.writer import Write
from flock.journal.write import sessions

T = TypeVar("T")
_RUNS_AT_ONCE = 25


class Cluster(Protocol):
    """Another place that has the runs, as a `Temporal` is."""

    async def delete(self, run_ids: Sequence[str]) -> None: ...


class Eraser:
    def __init__(self, database: Database, cluster: Cluster | None = None) -> None:
        self._database = database
        self._cluster = cluster

    def runs(self, run_ids: Sequence[str]) -> Removed:
        return self._erase(lambda: forgetting.of_runs(self._database, run_ids))

    def session(self, session: str, owner: Owner | None) -> Removed:
        require_name("A session", session)
        key = owner_key(owner) or ""
        select = partial(forgetting.of_session, self._database, key, session)
        return self._erase(select, sessions.lock_of(key, session), in_parts=True)

    def owner(self, owner: Owner, unrecorded: Sequence[str] = ()) -> Removed:
        key = owner_key("" if owner is None else owner)
        return self._erase(lambda: forgetting.of_owner(self._database, key, unrecorded), in_parts=True)

    def old(self, older_than: timedelta | None, keep: int, unfinished: bool) -> Removed:
        before = None if older_than is None else time.time() - older_than.total_seconds()
        return self._erase(lambda: forgetting.of_age(self._database, before, keep, unfinished))

    def cache(self) -> None:
        forgetting.clear_cache(self._database)
        self._wipe()

    def _erase(self, select: Callable[[], Selection], *locks: str, in_parts: bool = False) -> Removed:
        """With `in_parts`, runs go a few at a time. The last transaction takes all that is left or has come since."""
        self._database.upgrade()
        runs = select().runs if self._cluster or in_parts else ()
        # The cluster comes first, since only the journal knows which runs to ask for again if it cannot be reached.
        self._erase_from_cluster(known := {row.id for row in runs})
        counts = []
        for end in range(_RUNS_AT_ONCE, len(runs) * in_parts, _RUNS_AT_ONCE):
            counts.append(self._remove(partial(Selection, runs[end - _RUNS_AT_ONCE : end]), locks)[1])
        run_ids, removed = self._remove(select, locks)
        sessions.drop_outdated(self._database)
        self._wipe()
        self._erase_from_cluster(run_ids - known)
        return Removed(*map(sum, zip(*map(astuple, [*counts, removed]), strict=True)))

    def _remove(self, select: Callable[[], Selection], locks: Sequence[str]) -> tuple[set[str], Removed]:
        def work() -> tuple[set[str], Removed]:
            chosen = select()
            return {row.id for row in chosen.runs}, forgetting.remove(self._database, chosen)

        run_ids, removed = self._commit(work, *locks)
        for run_id in run_ids:
            if lease := self._database.leases.held.get(run_id):  # Others find out when they next look or write.
                lease.lose(None)
        return run_ids, removed

    def _commit(self, work: Callable[[], T], *locks: str) -> T:
        result: T = run_blocking(self._database.writer.write(Write(work=work, locks=["deleting", *locks])))
        return result

    def _erase_from_cluster(self, run_ids: set[str]) -> None:
        if self._cluster and run_ids:
            run_blocking(self._cluster.delete(list(run_ids)))

    def _wipe(self) -> None:
        while self._commit(partial(drop_loose_blobs, self._database)):
            pass
        self._database.shrink()
