"""The one path by which anything is deleted: from Temporal, the tables, the disk and this process's memory."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Protocol

from flock.common.names import Owner, owner_key, require_name
from flock.common.threads import run_blocking
from flock.journal.storage import Database, forgetting
from flock.journal.storage.blobs import drop_unused_blobs
from flock.journal.storage.forgetting import Removed, Selection
from flock.journal.storage.writer import Write
from flock.journal.write import sessions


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
        return self._erase(lambda: forgetting.of_session(self._database, key, session), sessions.lock_of(key, session))

    def owner(self, owner: Owner, unrecorded: Sequence[str] = ()) -> Removed:
        key = owner_key("" if owner is None else owner)
        return self._erase(lambda: forgetting.of_owner(self._database, key, unrecorded))

    def old(self, older_than: timedelta | None, keep: int, unfinished: bool) -> Removed:
        before = None if older_than is None else time.time() - older_than.total_seconds()
        return self._erase(lambda: forgetting.of_age(self._database, before, keep, unfinished))

    def cache(self) -> None:
        forgetting.clear_cache(self._database)
        self._wipe()

    def _erase(self, select: Callable[[], Selection], *locks: str) -> Removed:
        database = self._database
        database.upgrade()
        # The cluster comes first, since only the journal knows which runs to ask for again if it cannot be reached.
        known = {row.id for row in select().runs} if self._cluster else set()
        self._erase_from_cluster(known)
        attempts: list[tuple[Selection, Removed]] = []

        def work() -> None:
            chosen = select()
            attempts.append((chosen, forgetting.remove(database, chosen)))

        run_blocking(database.writer.write(Write(work=work, locks=["deleting", *locks])))
        chosen, removed = attempts[-1]
        run_ids = {row.id for row in chosen.runs}
        for run_id in run_ids:
            if lease := database.leases.held.get(run_id):  # Other processes find out when they next look or write.
                lease.lose(None)
        sessions.drop_outdated(database)
        self._wipe()
        self._erase_from_cluster(run_ids - known)
        return removed

    def _erase_from_cluster(self, run_ids: set[str]) -> None:
        if self._cluster and run_ids:
            run_blocking(self._cluster.delete(list(run_ids)))

    def _wipe(self) -> None:
        drop_unused_blobs(self._database)
        self._database.shrink()
