"""Keeps one run's records in a journal, for as long as this process holds its lease."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from flock.common.json_text import compact_json
from flock.common.threads import in_thread
from flock.engine.run.scope import Scope
from flock.errors import GuardError, JournalError, ResumeError
from flock.journal.causes import write_causes
from flock.journal.codec import Encoder, dumps, is_bulky
from flock.journal.declared import Classes
from flock.journal.fitting import code_digest
from flock.journal.past import Past
from flock.journal.recording import Recording, calls_behind
from flock.journal.records import Body
from flock.journal.rows import ENDED, RunRow, storable, update_run
from flock.journal.storage import Database
from flock.journal.storage.leases import Lease
from flock.journal.storage.writer import Write
from flock.results import Run, Step

Closing = Callable[["Recorder", Run, str], Callable[[], None] | None]
"""Gives what else belongs in the transaction that ends a run with that stored status."""


class Recorder(Recording):
    def __init__(
        self, database: Database, row: RunRow, lease: Lease, scope: Scope, classes: Classes, past: Past | None
    ) -> None:
        """`row` is as it was before the lease was taken."""
        super().__init__(row.id, classes, database.blob, past, past.open if past else (), row.format)
        self.row, self.lease, self.scope, self.past = row, lease, scope, past
        self.seconds = past.seconds if past else 0.0
        self.closing: Closing | None = None
        self._database = database
        self._opened: float | None = time.monotonic()
        self._waiting: list[tuple[str, str, str]] = []
        self._blobs: dict[str, bytes] = {}
        self._sent_blobs: set[str] = set()
        self._failure: BaseException | None = None
        self._bulky_step: Callable[[], None] | None = None
        self.has_written = False

    def add_step(self, scope: Scope, step: Step, **more: Any) -> None:
        if scope.caller or more or not is_bulky(step.outputs):
            super().add_step(scope, step, **more)
        else:
            self._bulky_step = partial(super().add_step, scope, step)

    def commit(self, *, may_wait: bool = False) -> Awaitable[None] | None:
        if self._bulky_step:
            return self._commit_bulky_step(self._bulky_step)
        return None if may_wait and self._unmet else self._store()

    async def _commit_bulky_step(self, add: Callable[[], None]) -> None:
        self._bulky_step = None
        adding = asyncio.ensure_future(in_thread(add))
        try:
            await asyncio.shield(adding)
        finally:
            await asyncio.wait([adding])  # Even a run that is being cancelled must not end while that thread writes.
        await self.secure()

    async def secure(self) -> None:
        if storing := self._store():
            await storing

    async def end(self, run: Run, error: BaseException | None) -> None:
        assert self._opened is not None
        is_released = bool(self.lease.lost)
        try:
            if not self.lease.lost:
                await self._database.writer.write(self._ending(run, error, time.monotonic() - self._opened))
                is_released = True
            elif error is None:
                raise self.lease.lost
        except JournalError as failure:
            if error is None:  # Otherwise the first failure is the one to hear about.
                failure.run = run
                raise
        finally:
            self._opened = None
            self._database.leases.drop(self.lease, is_released=is_released)

    def _ending(self, run: Run, error: BaseException | None, seconds: float) -> Write:
        database, row = self._database, self.row
        if self._changed_nothing(run, error):
            assert self.past
            if row.status == "paused":
                run.status, run.pending = "paused", self.past.pending(row)
            return Write(self.lease, work=lambda: update_run(database, row.number, status=row.status, lease=None))
        status = _stored_status(run, error)
        body: Body = {"status": run.status, "s": round(seconds * 1e4) / 1e4, "pending": [q.id for q in run.pending]}
        values: dict[str, Any] = {"status": status, "lease": None, "updated": time.time(), "error": None, "calls": None}
        if error and run.status == "failed":
            message = getattr(error, "safe_message", error)
            body["error"] = f"{type(error).__name__}: {message}" if isinstance(error, Exception) else "Interrupted."
            body["retry"], body["ended_as"], values["error"] = calls_behind(error), status, storable(body["error"])
        else:
            usage = run.usage
            values |= {name: getattr(usage, name) for name in usage.__slots__}
        if status not in ENDED and (agent := self._upcoming(run)) and not agent.model_backed:
            body["code"] = code_digest(agent.code())
        values["steps"], values["seconds"] = len(run.steps), self.seconds + seconds
        if self._failure:  # What followed a lost write may refer to it.
            self._waiting, self._blobs, self._failure = [], {}, None
        self.add_questions(run.pending)
        encoder = Encoder(None)
        self._append("end", "", body | (write_causes(error, encoder) if error and status == "failed" else {}), encoder)
        further = self.closing and self.closing(self, run, status)

        def work() -> None:
            update_run(database, row.number, **values)
            if further:
                further()

        return Write(self.lease, self._waiting, self._blobs, work, session_lock(row))

    def _changed_nothing(self, run: Run, error: BaseException | None) -> bool:
        """Whether a resume was refused, or failed before it came to the question that it was to answer."""
        if (
            self.past is None
            or self.has_written
            or run.status != "failed"
            or len(run.steps) > len(self.past.scope.steps)
        ):
            return False
        has_acted = any(kind in ("model", "tool", "answer") for kind, _, _ in self._waiting)
        return isinstance(error, ResumeError) or (self.row.status == "paused" and not has_acted)

    def _upcoming(self, run: Run) -> Any:
        return self.scope.definition.agents.get(run.steps[-1].hand_off.next_agent if run.steps else self.row.start)

    def _append(self, kind: str, address: str, body: Body, encoder: Encoder) -> None:
        if self._opened is None:
            raise JournalError(f"Run {self._run_id} has ended, so work that outlived it cannot be recorded.")
        self._waiting.append((kind, address, compact_json(body).decode()))
        for digest, data in encoder.blobs.items():
            if digest not in self._sent_blobs:
                self._sent_blobs.add(digest)
                self._blobs[digest] = data

    def _store(self) -> Awaitable[None] | None:
        if self._failure:
            raise self._failure
        if not self._waiting:
            return None
        write = Write(self.lease, self._waiting, self._blobs)
        self._waiting, self._blobs, self.has_written = [], {}, True
        try:
            if storing := self._database.writer.submit(write):
                assert write.done
                write.done.add_done_callback(self._note_failure)
        except JournalError as error:
            self._failure = error
            raise
        return storing

    def _note_failure(self, done: Any) -> None:
        self._failure = self._failure or done.exception()


def _stored_status(run: Run, error: BaseException | None) -> str:
    if run.status != "failed":
        return run.status
    if not isinstance(error, Exception) or (isinstance(error, JournalError) and error.affects_all):
        return "interrupted"
    return "refused" if isinstance(error, GuardError) else "failed"


def session_lock(row: RunRow) -> list[str]:
    return [dumps([row.owner, row.session])] if row.session else []
