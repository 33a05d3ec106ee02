"""A flock's side of Temporal: it starts or answers a run, and follows it into its own scope and journal."""

from __future__ import annotations

import asyncio
import math
import os
import time
from contextlib import suppress
from dataclasses import asdict
from functools import partial
from typing import Any

from temporalio.client import WorkflowFailureError, WorkflowUpdateFailedError, WorkflowUpdateRPCTimeoutOrCancelledError
from temporalio.common import WorkflowIDReusePolicy
from temporalio.exceptions import TemporalError, WorkflowAlreadyStartedError
from temporalio.service import RPCError

from flock.address import Address
from flock.engine.run.pause import Paused
from flock.engine.run.scope import Scope
from flock.errors import ConflictError, InputError, UnknownRunError
from flock.journal.format.codec import Encoder, dumps
from flock.journal.format.records import ConversationRecord, EndRecord, InputRecord, LimitsRecord
from flock.journal.format.spelling import to_row
from flock.journal.read.events import events_of
from flock.journal.storage.custody import was_deleted
from flock.journal.storage.runs import add_run
from flock.journal.storage.signals import StoredInbox
from flock.journal.write.exchange import Exchange, Row, blob_rows
from flock.journal.write.failures import kept_failure
from flock.journal.write.journal_recorder import JournalRecorder
from flock.journal.write.runs import RunStore
from flock.limits import Budget
from flock.messages import Usage
from flock.results import ENDED, Status, status_after
from flock.temporal.cluster import Handle, Temporal
from flock.temporal.following import is_only_following, next_stop, progress_of
from flock.temporal.log import SentLog, row_of, usage_in
from flock.temporal.messages import Log, Progress, Resume, RunSettings
from flock.temporal.store import SharedStore
from flock.temporal.tracing import current_trace
from flock.temporal.waiting import GRACE_SECONDS, no_worker, stopping_all
from flock.temporal.workflow import FlockWorkflow

_WIND_DOWN_SECONDS = 4
_ANSWER_CHARACTERS = 1_000_000


async def catch_up(cluster: Temporal, run_id: str, journal: RunStore) -> None:
    """Bring the journal up to date with a run that Temporal has, which may have been started anywhere."""
    database = journal.database
    known = await journal.fetch(run_id)
    if known and known.status in (*ENDED, "cancelled"):
        return
    is_deleted = await database.read(partial(was_deleted, database, run_id))
    handle = None if is_deleted else await cluster.find(run_id)
    if handle is None:
        if not known:
            raise UnknownRunError(f"Temporal at {cluster.address} has no run {run_id!r}.")
        return
    progress = await progress_of(handle)
    rows = await SharedStore(cluster.store, run_id).rows(progress.log + progress.step_log)
    ending = EndRecord(status=progress.status, seconds=progress.seconds, pending=progress.questions)  # type: ignore[arg-type]
    if progress.status == "failed" and progress.fault:
        error = progress.fault.error()
        ending.status = status_after(error)
        ending.failure = kept_failure(error)
    input = next(text for kind, *_, text in rows if kind == InputRecord.kind)
    row = row_of(run_id, progress.terms)
    row = row._replace(input=input, session=progress.terms.session, created=time.time(), updated=time.time())
    await database.read(partial(add_run, database, row))
    await database.read(partial(Exchange(database, run_id).catch_up, rows, ending))


class WorkflowClient:
    def __init__(
        self, cluster: Temporal, recorder: JournalRecorder, journal: RunStore, batch: Budget | None, cache: bool
    ) -> None:
        self._cluster = cluster
        self._recorder = recorder
        self._batch = batch
        self._cache = cache
        self._scope = scope = recorder.scope
        self._is_new = recorder.past is None
        self._database = journal.database
        self._store = SharedStore(cluster.store, scope.run.id)
        self._exchange = Exchange(journal.database, scope.run.id, recorder.lease)
        self._log = SentLog(recorder.row, scope.definition, journal.about(scope.definition).classes)
        self._queue = cluster.queue or scope.definition.name
        self._seen = Usage()

    async def advance(self, scope: Scope, start: str, seconds: float | None) -> Status:
        """Stands in for the loop, which runs in the workflow."""
        if self._batch:
            self._batch.require_room()
        handle = (await self._cluster.connect()).get_workflow_handle_for(FlockWorkflow.run, scope.run.id)
        if storing := self._recorder.commit():
            await storing
        try:
            pauses = await self._set_going(handle, start, seconds)
            self._recorder.has_written = True
            progress = await next_stop(self._cluster, handle, pauses, self._take_in if scope.run.listeners else None)
        except asyncio.CancelledError:
            if not is_only_following.get():
                with suppress(TimeoutError, TemporalError, WorkflowFailureError):
                    async with asyncio.timeout(_WIND_DOWN_SECONDS):
                        await handle.cancel()
                        await handle.result()
            raise
        except RPCError as error:
            raise self._cluster.unreachable(error) from None
        await self._take_in(progress)
        rows = await self._store.rows(progress.step_log)
        await self._keep(rows)
        scope.budget.usage = self._seen
        if progress.status == "paused":
            raise self._pause(progress, rows)
        if progress.fault:
            raise progress.fault.error()
        return progress.status  # type: ignore[return-value]

    def _pause(self, progress: Progress, step_rows: list[Row]) -> Paused:
        """The workflow's pause, as the engine raises one. The answers that were taken leave the run's state."""
        log = self._log
        answers = self._scope.run.answers
        log.take_in(step_rows)
        self._recorder.taken |= log.taken
        for id in list(answers):
            if id in log.answers or Address(id).top.number < len(self._scope.steps):
                del answers[id]
        questions = sorted(log.read_questions(progress.questions), key=lambda asked: Address(asked.id).order)
        rejected: Any = progress.fault and progress.fault.error()
        return Paused(questions, rejected)

    async def _set_going(self, handle: Handle, start: str, seconds: float | None) -> int:
        """Answer the run's workflow, or start one. Gives the number of pauses that are behind the run."""
        if not self._is_new and await self._cluster.find(handle.id):
            progress = await progress_of(handle)
            while self._scope.run.answers and progress.status == "running":  # Another caller's answer came first.
                progress = await next_stop(self._cluster, handle, progress.pauses, None)
            if progress.status == "paused" and len(self._scope.steps) > progress.steps:  # It has been restarted.
                await handle.terminate(reason="The run was restarted.")
            elif progress.status == "paused":
                try:
                    return await self._answer(handle)
                except ConflictError:
                    if self._scope.run.answers:
                        raise
                    return progress.pauses  # It has just woken by itself.
            elif progress.status != "failed":
                if self._scope.run.answers:
                    raise ConflictError(f"Run {handle.id} has ended on someone else's answer.")
                return progress.pauses
        policy = WorkflowIDReusePolicy.REJECT_DUPLICATE if self._is_new else WorkflowIDReusePolicy.ALLOW_DUPLICATE
        try:
            await (await self._cluster.connect()).start_workflow(
                FlockWorkflow.run,
                await self._beginning(start, seconds),
                id=handle.id,
                task_queue=self._queue,
                id_reuse_policy=policy,
            )
        except WorkflowAlreadyStartedError:
            raise ConflictError(f"Temporal already has a run {handle.id!r}. Resume it, or choose another id.") from None
        return 0

    async def _beginning(self, start: str, seconds: float | None) -> Progress:
        """All that the journal has: a new run's input, or the records of one that Temporal is not running."""
        scope = self._scope
        definition = scope.definition
        rows = await self._database.read(self._exchange.rows)
        onward = [step.hand_off.next_agent for step in scope.steps if step.hand_off.outcome == "next"]

        def is_past(row: Row) -> bool:
            """Whether it is of the input or a finished step. A step that ended the run is replayed, to end it again."""
            return row[0] in ("blob", InputRecord.kind) or bool(row[1] and Address(row[1]).top.number < len(onward))

        log = [row for row in rows if is_past(row)]
        if chat := scope.run.conversation:
            log.append(list(to_row(ConversationRecord(values=chat.as_data()))))
        answers, blobs = self._answers()
        signals = await self._database.read(StoredInbox(self._database, scope.run.id, self._recorder.taken).left)
        spent = (definition.limits.max_time or 0) - seconds if seconds is not None and math.isfinite(seconds) else 0
        return Progress(
            terms=self._settings(start),
            queues={name: agent.task_queue or self._queue for name, agent in definition.agents.items()},
            log=await self._store.fitted(log),
            step_log=await self._store.fitted([row for row in rows if not is_past(row)] + blobs),
            next_agent=onward[-1] if onward else start,
            steps=len(onward),
            usage=usage_in(rows),
            seconds=spent,
            answers=answers,
            by=scope.run.answered_by,
            signals=signals,
            known_signals=[*self._recorder.taken, *(signal.id for signal in signals)],
            woken_at=scope.run.woken_at,
        )

    def _settings(self, start: str) -> RunSettings:
        run = self._scope.run
        row = self._recorder.row
        return RunSettings(
            key=os.urandom(8).hex(),
            flock=self._scope.definition.name,
            start=start,
            queue=self._queue,
            limits=asdict(self._scope.definition.limits),
            cache=self._cache,
            lost_after=self._cluster.lost_after,
            trace=current_trace(),
            format=row.format,
            owner=run.owner,
            session=row.session,
            definition=row.definition,
            also_returned=list(run.also_returned),
            sample=row.sample,
            skips_cache=run.uses_cache is False,
        )

    def _answers(self) -> tuple[dict[str, str], Log]:
        """The answers given to `resume`, and the large values that they refer to."""
        encoder = Encoder(None)
        run = self._scope.run
        answers = {question: dumps(encoder.field("answer", given)) for question, given in run.answers.items()}
        if len(dumps(answers)) > _ANSWER_CHARACTERS:
            fix = "Give them in several calls. The run is still paused."
            refused = InputError(f"These {len(answers):,} answers pass the 1 MB that one `resume` takes. {fix}")
            raise Paused(self._recorder.past.unanswered if self._recorder.past else (), refused)
        return answers, blob_rows(encoder.blobs)

    async def _answer(self, handle: Handle) -> int:
        answers, blobs = self._answers()
        own_limits = [row for row in await self._database.read(self._exchange.rows) if row[0] == LimitsRecord.kind][-1:]
        resume = Resume(
            answers=answers,
            log=await self._store.fitted(blobs + own_limits),
            limits=asdict(self._scope.definition.limits),
            by=self._scope.run.answered_by,
            woken_at=self._scope.run.woken_at,
        )
        try:
            async with asyncio.timeout(2 * GRACE_SECONDS):
                try:
                    return await handle.execute_update(FlockWorkflow.resume, resume)
                except WorkflowUpdateRPCTimeoutOrCancelledError as error:  # The SDK wraps even a cancellation.
                    raise error.__cause__ or error from None
        except WorkflowUpdateFailedError as error:
            raise ConflictError(getattr(error.cause, "message", str(error.cause))) from None
        except TimeoutError:
            raise stopping_all(no_worker(self._queue)) from None

    async def _keep(self, rows: list[Row]) -> None:
        new = await self._database.read(partial(self._exchange.add, rows))
        self._seen += usage_in(rows)
        if self._batch:
            self._batch.usage += usage_in(new)

    async def _take_in(self, progress: Progress) -> None:
        scope = self._scope
        log = self._log
        rows = await self._store.rows(progress.log, log.position)
        await self._keep(rows)
        known = len(log.records)
        taken = len(scope.steps)
        log.take_in(rows)
        for step in log.finished[taken:]:
            scope.commit(step)
        scope.run.session_values = log.decoded(log.session_values)
        for _, event in events_of(log, known) if scope.run.listeners else ():
            if event.address and event.address.top.number >= taken:
                scope.run.emit(event)
