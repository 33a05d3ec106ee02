"""Keeps one run's records in a journal, for as long as this process holds its lease."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import partial
from typing import Any

from flock.common.names import storable
from flock.common.threads import in_thread
from flock.engine.run.scope import Scope
from flock.errors import ConflictError, JournalError, ResumeError, StorageError
from flock.journal.format.classes import Classes
from flock.journal.format.codec import Encoder, is_bulky
from flock.journal.format.digests import code_digest
from flock.journal.format.records import AnswerRecord, EndRecord, Record
from flock.journal.format.rows import RunRow
from flock.journal.format.spelling import Row, to_row
from flock.journal.read.outline import UnfinishedLoader
from flock.journal.read.resumable import ResumableLog
from flock.journal.storage import Database
from flock.journal.storage.leases import Lease
from flock.journal.storage.runs import update_run
from flock.journal.storage.signals import StoredInbox
from flock.journal.storage.writer import Write
from flock.journal.write.failures import add_causes, cause_of, kept_failure
from flock.journal.write.recorder import Recorder
from flock.journal.write.sessions import lock_of
from flock.results import ENDED, FAILED, Question, Run, Status, Step

Closing = Callable[["JournalRecorder", Run, Status], Callable[[], None]]
"""Gives what else belongs in the transaction that ends a run with that stored status."""


class JournalRecorder(Recorder):
    closing: Closing | None = None

    def __init__(
        self, database: Database, row: RunRow, lease: Lease, scope: Scope, classes: Classes, past: ResumableLog | None
    ) -> None:
        """`row` is as it was before the lease was taken."""
        super().__init__(classes, past)
        self.row = row
        self.lease = lease
        self.scope = scope
        self.past = past
        self.has_written = False
        self._database = database
        self._writer = database.writer
        scope.run.inbox = StoredInbox(database, row.id, self.taken)
        self._seconds = past.seconds if past else 0.0
        self._opened: float | None = time.monotonic()
        self._waiting: list[Row] = []
        self._blobs: dict[str, bytes] = {}
        self._answered: set[str] = set()
        self._sent_blobs: set[str] = set()
        self._failure: BaseException | None = None
        self._bulky_step: Callable[[], None] | None = None

    def add(self, record: Record, blobs: Mapping[str, bytes]) -> None:
        if self._opened is None:
            raise ConflictError(f"Run {self.row.id} has ended, so work that outlived it cannot be recorded.")
        self._waiting.append(to_row(record))
        if isinstance(record, AnswerRecord):
            self._answered.add(record.address)
        for digest, data in blobs.items():
            if digest not in self._sent_blobs:
                self._sent_blobs.add(digest)
                self._blobs[digest] = data

    def add_step(self, scope: Scope, step: Step) -> None:
        if scope.caller or not is_bulky(step.outputs):
            super().add_step(scope, step)
        else:
            self._bulky_step = partial(super().add_step, scope, step)

    def commit(self, *, is_urgent: bool = False) -> Awaitable[None] | None:
        if self._bulky_step:
            return self._commit_bulky_step(self._bulky_step)
        if self._failure:
            raise self._failure
        if not self._waiting:
            return None
        write = Write(self.lease, self._waiting, self._blobs)
        self._waiting = []
        self._blobs = {}
        self.has_written = True
        try:
            if storing := self._writer.submit(write):
                assert write.done
                write.done.add_done_callback(self._note_failure)
        except JournalError as error:
            self._failure = error
            raise
        return storing

    async def _commit_bulky_step(self, add: Callable[[], None]) -> None:
        self._bulky_step = None
        adding = asyncio.ensure_future(in_thread(add))
        try:
            await asyncio.shield(adding)
        finally:
            await asyncio.wait([adding])  # Even a run that is being cancelled must not end while that thread writes.
        if storing := self.commit():
            await storing

    def _note_failure(self, done: Any) -> None:
        self._failure = self._failure or done.exception()

    async def end(self, run: Run, error: BaseException | None) -> None:
        assert self._opened is not None
        if run.status not in ENDED:
            run.load_unfinished = UnfinishedLoader(self._database, run.id, len(run.steps))
        if run.status != "paused" and (replay := self.scope.run.replay):
            replay.waiting.clear()
        is_released = bool(self.lease.lost)
        try:
            if not self.lease.lost:
                await self._writer.write(
                    self._ending(run, error, time.monotonic() - self._opened - self.scope.budget.slept)
                )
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
        database = self._database
        row = self.row
        if self.past and self._changed_nothing(self.past, run, error):
            if row.status == "paused":
                run.status = "paused"
                run.pending = self.past.unanswered
            return Write(self.lease, work=lambda: update_run(database, row.number, status=row.status, lease=None))
        if isinstance(error, ResumeError) and self.past and len(run.steps) == len(self.past.finished):
            # Others of its calls have gone on, but its questions that had no answer are still open.
            run.pending = [asked for asked in self.past.unanswered if asked.id not in self._answered]
            run.status = "paused" if run.pending and row.status == "paused" else run.status
        if self._failure:  # What followed a lost write may refer to it.
            self._waiting = []
            self._blobs = {}
            self._failure = None
        encoder = Encoder(None)
        ending, values = self._end_record(run, error, seconds, encoder)
        self.add_questions(run.pending, self.past.questions if self.past else {})
        self.add(ending, encoder.blobs)
        further = self.closing and self.closing(self, run, ending.status)
        values |= {"status": ending.status, "steps": len(run.steps), "seconds": self._seconds + seconds}

        def work() -> None:
            if ending.status != "running":
                values["due"] = self._due(run.pending)
            update_run(database, row.number, **values, lease=None, updated=time.time())
            if further:
                further()
            if deferral := self.scope.run.deferral:
                deferral.store(run)

        return Write(self.lease, self._waiting, self._blobs, work, session_lock(row))

    def _end_record(
        self, run: Run, error: BaseException | None, seconds: float, encoder: Encoder
    ) -> tuple[EndRecord, dict[str, Any]]:
        """The record, and what the run's row says of its usage and its error."""
        ending = EndRecord(status=run.status, seconds=round(seconds * 1e4) / 1e4)
        pending = {question.id: None for question in run.pending}
        before = self.past.waits_on if self.past and len(run.steps) == len(self.past.finished) else {}
        if pending and self.row.status == "paused" and pending.keys() <= before.keys():
            ending.settled = list(before.keys() - pending.keys())
        else:
            ending.pending = list(pending)
        values: dict[str, Any] = {"error": None, "cause": None, "calls": None}
        upcoming = run.steps[-1].hand_off.next_agent if run.steps else self.row.start
        if not (error and run.status in FAILED):
            values |= {name: getattr(run.usage, name) for name in run.usage.__slots__}
        elif isinstance(error, Exception):
            ending.failure = kept_failure(error, self.scope.run)
            values |= {"error": storable(str(ending.failure)), "cause": cause_of(error, upcoming)}
            add_causes(ending, error, self.scope.run, encoder)
        else:
            values["error"] = "Interrupted."
        if error and (isinstance(error, StorageError) or not isinstance(error, Exception)):
            ending.status = "running"  # It is no fault of the run's, so a server goes on with it.
        agent = self.scope.definition.agents.get(upcoming)
        if ending.status not in ENDED and agent and not agent.model_backed:
            ending.code = code_digest(agent.code())
        return ending, values

    def _due(self, pending: Sequence[Question]) -> float | None:
        """Within the ending's transaction, so that no signal can slip in between the last look and the pause."""
        times = [question.due.timestamp() for question in pending if question.due]
        if names := {question.signal for question in pending if question.signal}:
            left = StoredInbox(self._database, self.row.id, self.taken).left()
            times += [signal.sent for signal in left if signal.name in names]
        return min(times, default=None)

    def _changed_nothing(self, past: ResumableLog, run: Run, error: BaseException | None) -> bool:
        """Whether a resume was refused, or failed before it came to the question that it was to answer."""
        if self.has_written or run.status not in FAILED or len(run.steps) > len(past.finished):
            return False
        has_acted = self.scope.run.deferral or any(kind in ("model", "tool", "answer") for kind, *_ in self._waiting)
        return isinstance(error, ResumeError) or (self.row.status == "paused" and not has_acted)


def session_lock(row: RunRow) -> list[str]:
    return [lock_of(row.owner, row.session)] if row.session else []
