"""Forgetting through a flock, which also knows its Temporal server and the runs that only this process holds."""

from __future__ import annotations

from collections import deque

from flock.common.threads import run_blocking
from flock.core.runs.service import RunService
from flock.journal import Removed, require_name
from flock.journal.storage.leases import deleted_error
from flock.journal.storage.runs import select_runs
from flock.journal.write.eraser import Eraser


def forget_session(service: RunService, session: str, owner: str | None) -> Removed:
    require_name("A session", session)
    if owner is not None:
        require_name("An owner", owner)
    service.require_own_session(session, owner)
    service.store().waiting.get((owner or "", session), deque()).clear()
    return _eraser(service, owner or "", session).session(session, owner)


def forget_owner(service: RunService, owner: str) -> Removed:
    require_name("An owner", owner)
    store = service.store()
    store.times_forgotten[owner] += 1
    for (whose, _), queue in list(store.waiting.items()):
        if whose == owner:
            queue.clear()
    running = {run_id: stopper for run_id, stopper in list(service.running.items()) if stopper.owner == owner}
    for run_id, stopper in running.items():
        stopper.stop(deleted_error(run_id))
    return _eraser(service, owner, None).owner(owner, list(running))


def _eraser(service: RunService, owner: str, session: str | None) -> Eraser:
    store = service.store()
    store.drop_logs()
    if cluster := service.cluster():  # So that their callers hear of a cancellation, and not of a missing workflow.
        for row in select_runs(store.database, owner=owner, session=session, status="running"):
            run_blocking(store.cancel(row.id))
    return Eraser(store.database, cluster)
