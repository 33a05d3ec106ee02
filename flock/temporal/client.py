"""A flock's side of Temporal: it starts or answers a run, and follows it into its own scope and journal."""

from __future__ import annotations

import asyncio
import math
import os
import time
from contextlib import suppress
from dataclasses import asdict

from temporalio.client import WorkflowFailureError, WorkflowUpdateFailedError, WorkflowUpdateRPCTimeoutOrCancelledError
from temporalio.common import WorkflowIDReusePolicy
from temporalio.exceptions import TemporalError, WorkflowAlreadyStartedError
from temporalio.service import RPCError

from flock.engine.run.pause import Paused
from flock.engine.run.scope import Scope
from flock.errors import InputError, JournalError
from flock.journal.codec import Decoder, Encoder, dumps
from flock.journal.exchange import Exchange, Row, blob_rows, blobs_among
from flock.journal.history import Records
from flock.journal.recorder import Recorder
from flock.journal.rows import RunRow, add_run
from flock.journal.runs import RunStore
from flock.limits import Budget
from flock.messages import Usage
from flock.results import Status, position
from flock.temporal.announcing import announce
from flock.temporal.cluster import Handle, Temporal
from flock.temporal.following import is_only_following, next_stop, progress_of
from flock.temporal.messages import Log, Progress, Resume, RunSettings
from flock.temporal.past import LoggedPast, records_of
from flock.temporal.store import SharedStore
from flock.temporal.tracing import current_trace
from flock.temporal.waiting import GRACE_SECONDS, no_worker, stopping_all
from flock.temporal.workflow import FlockWorkflow

_WIND_DOWN_SECONDS = 4
_ANSWER_CHARACTERS = 1_000_000


async def catch_up(cluster: Temporal, run_id: str, journal: RunStore) -> None:
    """Bring the journal up to date with a run that Temporal has, which may have been started anywhere."""
    if journal.has(run_id) and Exchange(journal.database, run_id).has_ended:
        return
    if (handle := await cluster.find(run_id)) is None:
        if not journal.has(run_id):
            raise JournalError(f"Temporal at {cluster.address} has no run {run_id!r}.")
        return
    progress = await progress_of(handle)
    rows = await SharedStore(cluster.store, run_id).rows(progress.log + progress.step_log)
    ending = {"status": progress.status, "s": progress.seconds, "pending": progress.questions}
    if progress.status == "failed" and (fault := progress.fault):
        ending |= {"error": f"{fault.kind}: {fault.message}", "retry": fault.details.get("addresses", [])}
    input = next(text for kind, *_, text in rows if kind == "input")
    terms = progress.terms
    row = RunRow(0, run_id, terms.flock, terms.start, input, "running", time.time(), time.time(), terms.owner or "")
    add_run(journal.database, row._replace(format=terms.format, definition=terms.definition))
    Exchange(journal.database, run_id).catch_up(rows, ending)


class WorkflowClient:
    def __init__(
        self, cluster: Temporal, scope: Scope, journal: RunStore, batch: Budget | None, cache: bool, is_new: bool
    ) -> None:
        self._cluster, self._scope, self._batch, self._cache, self._is_new = cluster, scope, batch, cache, is_new
        assert isinstance(scope.run.recorder, Recorder)
        self._recorder, self._store = scope.run.recorder, SharedStore(self._cluster.store, scope.run.id)
        self._exchange = Exchange(journal.database, scope.run.id, self._recorder.lease)
        self._past = LoggedPast(scope.definition, journal.classes(scope.definition))
        self._queue = self._cluster.queue or scope.definition.name
        self._seen = Usage()

    async def advance(self, scope: Scope, start: str, seconds: float | None) -> Status:
        """Stands in for the loop, which runs in the workflow."""
        if self._batch:
            self._batch.require_room()
        handle = (await self._cluster.connect()).get_workflow_handle_for(FlockWorkflow.run, scope.run.id)
        await self._recorder.secure()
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
        unfinished = self._keep(rows := await self._store.rows(progress.step_log))
        scope.budget.usage = self._seen
        if progress.status == "paused":
            blobs = self._past.blobs | blobs_among(rows)
            questions = unfinished.questions(progress.questions, Decoder(blobs.__getitem__, self._past.classes))
            raise Paused(sorted(questions, key=lambda q: position(q.id)), progress.fault and progress.fault.error())  # type: ignore[arg-type]
        if progress.fault:
            raise progress.fault.error()
        return progress.status  # type: ignore[return-value]

    async def _set_going(self, handle: Handle, start: str, seconds: float | None) -> int:
        """Gives the number of pauses that are behind the run."""
        if not self._is_new and await self._cluster.find(handle.id):
            progress = await progress_of(handle)
            if progress.status == "paused" and len(self._scope.steps) > progress.steps:  # It has been restarted.
                await handle.terminate(reason="The run was restarted.")
            elif progress.status == "paused":
                return await self._answer(handle)
            elif progress.status != "failed":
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
            raise JournalError(f"Temporal already has a run {handle.id!r}. Resume it, or choose another id.") from None
        return 0

    async def _beginning(self, start: str, seconds: float | None) -> Progress:
        """All that the journal has: a new run's input, or the records of one that Temporal is not running."""
        scope, definition, rows = self._scope, self._scope.definition, self._exchange.rows()
        recorded = records_of(rows)
        onward = [body["to"].get("next_agent") for _, body in recorded.top_steps if "outcome" not in body["to"]]
        onward = [name for name in onward if name]  # A last step that ended the run is replayed, to end it again.

        def is_past(row: Row) -> bool:
            return row[0] in ("blob", "input") or bool(row[1] and position(row[1])[0] < len(onward))

        log = [row for row in rows if is_past(row)]
        log += [["conversation", "", 0, dumps(chat.as_data())]] if (chat := scope.run.conversation) else []
        answers, blobs = self._answers()
        key, limits, lost_after = os.urandom(8).hex(), definition.limits, self._cluster.lost_after
        row, terms = (
            self._recorder.row,
            (key, definition.name, start, self._queue, asdict(limits), self._cache, lost_after),
        )
        return Progress(
            RunSettings(*terms, current_trace(), row.format, scope.run.owner, row.session, row.definition),
            {name: agent.task_queue or self._queue for name, agent in definition.agents.items()},
            await self._store.fitted(log),
            await self._store.fitted([row for row in rows if not is_past(row)] + blobs),
            onward[-1] if onward else start,
            len(onward),
            recorded.usage,
            (limits.max_time or 0) - seconds if seconds is not None and math.isfinite(seconds) else 0,
            answers=answers,
        )

    def _answers(self) -> tuple[dict[str, str], Log]:
        """The answers given to `resume`, and the large values that they refer to."""
        encoder, run = Encoder(None), self._scope.run
        answers = {question: dumps(encoder.field("answer", given)) for question, given in run.answers.items()}
        if len(dumps(answers)) > _ANSWER_CHARACTERS:
            fix = "Give them in several calls. The run is still paused."
            refused = InputError(f"These {len(answers):,} answers pass the 1 MB that one `resume` takes. {fix}")
            raise Paused(self._exchange.last_questions(), refused)
        return answers, blob_rows(encoder.blobs)

    async def _answer(self, handle: Handle) -> int:
        answers, blobs = self._answers()
        own_limits = [row for row in self._exchange.rows() if row[0] == "limits"][-1:]
        resume = Resume(answers, await self._store.fitted(blobs + own_limits), asdict(self._scope.definition.limits))
        try:
            async with asyncio.timeout(2 * GRACE_SECONDS):
                try:
                    return await handle.execute_update(FlockWorkflow.resume, resume)
                except WorkflowUpdateRPCTimeoutOrCancelledError as error:  # The SDK wraps even a cancellation.
                    raise error.__cause__ or error from None
        except WorkflowUpdateFailedError as error:
            raise JournalError(getattr(error.cause, "message", str(error.cause))) from None
        except TimeoutError:
            raise stopping_all(no_worker(self._queue)) from None

    def _keep(self, rows: list[Row]) -> Records:
        recorded, new = records_of(rows), self._exchange.add(rows)
        self._seen += recorded.usage
        if self._batch:
            self._batch.usage += records_of(new).usage
        return recorded

    async def _take_in(self, progress: Progress) -> None:
        rows = await self._store.rows(progress.log, self._past.rows)
        self._keep(rows)
        for step in self._past.read(rows):
            if int(step.address) == len(self._scope.steps):
                self._scope.commit(step)
                if self._scope.run.listeners:
                    announce(self._scope.run, step)
