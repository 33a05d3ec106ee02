"""What a worker does with one job: rebuild the run, take its part of the step, and report."""

from __future__ import annotations

import asyncio
import json
from collections.abc import Awaitable, Callable, Mapping, Set
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from cachetools import TTLCache

from flock.address import Address
from flock.common.redaction import KnownSecrets
from flock.engine.declare.definition import Definition
from flock.engine.run.pause import Paused
from flock.engine.run.scheduler import in_time
from flock.engine.run.scope import RunState, Scope
from flock.errors import AgentError, Failure, FlockError, JournalError, ResumeError, WiringError, described
from flock.handoff import HandOffRequest
from flock.journal.format.classes import Classes
from flock.journal.format.codec import Decoder
from flock.journal.format.records import EndRecord
from flock.journal.read.calls import CallIndex
from flock.journal.read.replay import Replay
from flock.journal.read.resumable import cannot_go_on
from flock.journal.storage.custody import was_deleted
from flock.journal.write.exchange import records_among
from flock.journal.write.runs import RunStore
from flock.limits import Budget, Limits
from flock.messages import Usage
from flock.temporal.log import SentLog, row_of
from flock.temporal.messages import ROOM, WIDTH, Job, JobResult, Wait, fault_of, is_refusal
from flock.temporal.placement import Placement
from flock.temporal.recorder import JobRecorder, Send
from flock.temporal.signals import JobInbox, ReadMessages
from flock.temporal.store import SharedStore, count_of
from flock.temporal.tracing import within_trace
from flock.traces import attach_tracer

_ROWS_INLINE = 40
_ROOM_OF_ALL_SHARES = 5 * ROOM
"""The workflow may start all of a step's shares in one message, which Temporal refuses above 4 MB."""
_PAST_CHARACTERS = 200_000_000
_PAST_SECONDS = 300
_STRAY_CANCELLATION = "An agent, a module or a router awaited something that was cancelled."


def _weight(past: SentLog) -> int:
    return min(past.size + 10_000, _PAST_CHARACTERS)


@dataclass
class WorkerSetup:
    """What a worker lends to its jobs."""

    definition: Definition
    classes: Classes
    deps: Callable[[Any, str | None, Mapping[str, Any]], Awaitable[Any]]
    digest: str
    open_journal: Callable[[], RunStore]
    always_caches: bool
    queues: Set[str]
    store: str
    pasts: TTLCache[str, SentLog] = field(
        default_factory=lambda: TTLCache(_PAST_CHARACTERS, _PAST_SECONDS, getsizeof=_weight)
    )
    """The runs that it has seen lately, so that a step costs the same however many came before it."""


class RunningJob:
    def __init__(self, host: WorkerSetup, run_id: str, job: Job, send: Send, read_messages: ReadMessages) -> None:
        self._host = host
        self._run_id = run_id
        self._job = job
        self._send = send
        self._read_messages = read_messages
        self._store = SharedStore(host.store, run_id)
        self.recorder: JobRecorder | None = None
        self._task: asyncio.Task[Any] | None = None
        self._interrupted = False

    def interrupt(self) -> None:
        self._interrupted = True
        if self._task:
            self._task.cancel()

    async def report(self) -> JobResult:
        """Take the part, and say what came of it. An interrupted job still reports what it has recorded."""
        job = self._job
        report = JobResult("interrupted", job.part.log, Usage())
        self._task = asyncio.current_task()
        try:
            with within_trace(job.terms.trace):
                if not self._interrupted:
                    await self._take_part(report)
        except asyncio.CancelledError:
            if not self._interrupted:  # Another worker would meet it too, and so on for ever.
                report.outcome = "failed"
                report.fault = Failure("AgentError", _STRAY_CANCELLATION)
        except FlockError as error:
            # A run that waited for an answer goes back to waiting.
            outcome = "paused" if isinstance(error, ResumeError) and job.answers else "failed"
            report.outcome, report.fault = outcome, fault_of(error)  # type: ignore[assignment]
        except SystemExit as error:
            report.outcome = "failed"
            report.fault = Failure("AgentError", f"An agent called sys.exit({error.code!r}).")
        self._task = None
        if self.recorder:
            report.log = await self.recorder.whole_log(is_refusal(report.fault))
            report.usage = self.recorder.spent
        if report.shares:
            await self._pack_for_shares(report)
        elif report.outcome == "step":
            await self._end_step(report)
        if self._store.has_written:
            await self._delete_if_forgotten()
        return report

    async def _end_step(self, report: JobResult) -> None:
        log = self._job.log
        if report.hand_off[1] != "next":
            self._host.pasts.pop(self._job.terms.key, None)
            return
        # Every job carries the run's log, so a long run's goes to the store even while it is small.
        shorter = await (self._store.stored if len(log) > _ROWS_INLINE else self._store.fitted)(log)
        report.run_log = None if shorter is log else shorter

    async def _delete_if_forgotten(self) -> None:
        """A deletion that came while this job was running has missed the files that it wrote since."""
        database = self._host.open_journal().database
        if await database.read(partial(was_deleted, database, self._run_id)):
            await self._store.delete()

    async def _pack_for_shares(self, report: JobResult) -> None:
        """Every share's job carries these logs, so they must be short, and hold nothing of other items."""
        job = self._job
        fan_out = report.shares[0].address
        room = _ROOM_OF_ALL_SHARES * job.part.width // WIDTH // len(report.shares)
        rows = await self._store.rows(job.part.inherited + report.log)
        before = next((at for at, row in enumerate(rows) if Address(row[1]).is_within(fan_out)), len(rows))
        endings = [row for row in rows[before:] if row[0] == EndRecord.kind]  # They say which failures to try again.
        report.for_shares = await self._store.fitted(rows[:before] + endings, min(room, ROOM))
        if (log := await self._store.fitted(job.log, room)) is not job.log:
            report.run_log = log

    async def _take_part(self, report: JobResult) -> None:
        job = self._job
        host = self._host
        if job.terms.flock != host.definition.name:
            fix = "Give each flock a task queue of its own."
            raise WiringError(f"A worker of {host.definition.name!r} got a run of {job.terms.flock!r}. {fix}")
        earlier = await self._store.rows(job.part.inherited + job.part.log)
        past = await self._past()
        self.recorder = recorder = JobRecorder(job, past, earlier, self._store, self._send)
        index = CallIndex(past.row, Decoder(recorder.blobs.__getitem__, past.classes))
        index.extend(records_among(earlier))
        recorder.taken |= index.taken
        replay = Replay(index, past.classes, recorder.blobs.__getitem__)
        placement = Placement(job, host.queues, index)
        scope = await self._scope(past, placement, recorder, replay)
        arrival = scope.steps[-1].hand_off if scope.steps else HandOffRequest(job.terms.start)
        if (agent := scope.definition.agents.get(arrival.next_agent)) is None:
            raise cannot_go_on(self._run_id, f"its next agent, {arrival.next_agent!r}, is not in the worker's flock.")
        try:
            with KnownSecrets(scope.run.secrets.all):
                step = await in_time(lambda: placement.step(scope, agent, arrival), scope.budget, job.seconds)
        except Paused as pause:
            if job.part.visits and not (placement.visited or placement.visits):
                fix = "Its code must make the same calls each time."
                message = f"Agent {agent.name!r} did not come to its call at {job.part.visits[0]}. {fix}"
                raise JournalError(message) from None
            recorder.add_questions(pause.questions, index.questions)
            self._report_pause(report, pause, placement)
        else:
            report.outcome = "step"
            report.hand_off = [step.hand_off.next_agent, step.hand_off.outcome]
        report.taken = list(recorder.taken - past.taken)
        report.slept = scope.budget.slept

    def _report_pause(self, report: JobResult, pause: Paused, placement: Placement) -> None:
        """Say what the part waits for: answers, timers and signals, or the work that it leaves to other workers."""
        report.outcome = "paused"
        for asked in pause.questions:
            report.questions.append(asked.id)
            if asked.due or asked.signal:
                report.waits[asked.id] = Wait(asked.due.timestamp() if asked.due else None, asked.signal)
        report.fault = fault_of(pause.rejected) if pause.rejected else None
        report.faults = placement.faults
        if not placement.faults or self._job.part.visits:
            report.shares = placement.shares
            report.lanes = placement.lanes
            report.visits = placement.visits

    async def _past(self) -> SentLog:
        """The run's finished steps. Only the rows that this worker has not seen yet are read."""
        host = self._host
        job = self._job
        while True:
            past = host.pasts.get(job.terms.key)
            if past is None or past.position > count_of(job.log):
                past = SentLog(row_of(self._run_id, job.terms), host.definition, host.classes)
            known = past.position
            rows = await self._store.rows(job.log, known)
            if past.position == known:  # Or else another part of the step was reading them too.
                host.pasts.pop(job.terms.key, None)
                past.take_in(rows)
                host.pasts[job.terms.key] = past
                return past

    async def _scope(self, past: SentLog, placement: Placement, recorder: JobRecorder, replay: Replay) -> Scope:
        job = self._job
        host = self._host
        input = past.input
        decoder = Decoder(recorder.blobs.__getitem__, None)  # As plain data, which each question then validates.
        answers = {question: decoder.field("answer", json.loads(text)) for question, text in job.answers.items()}
        run = RunState(self._run_id, placement, await _deps(host, job.terms.owner, input), recorder, replay)
        run.answers = answers
        run.conversation = past.conversation
        run.owner = job.terms.owner
        run.answered_by = job.by
        run.also_returned = job.terms.also_returned
        run.inbox = JobInbox(job.offers, self._read_messages, recorder.taken)
        run.woken_at = job.woken_at
        run.open_store = lambda: host.open_journal().values_of(self._run_id, job.terms.owner, job.terms.session)
        attach_tracer(run)
        if job.terms.cache or (host.always_caches and not job.terms.skips_cache):
            run.cache = cache = host.open_journal().step_cache(
                host.definition, job.terms.owner, job.terms.session, job.terms.sample
            )
            cache.already_used(past.reused)
            cache.already_used(entry for step in replay.index.steps.values() for entry in step.cache)
        limits = Limits(**job.terms.limits)
        scope = Scope(run, replace(host.definition, limits=limits), Budget(limits), input)
        past.restore(scope, host.digest, takes_steps=False)
        run.session_values |= replay.index.decoded(replay.index.session_values)
        scope.budget.usage = job.spent
        return scope


async def _deps(host: WorkerSetup, owner: str | None, input: Mapping[str, Any]) -> Any:
    try:
        return await host.deps(None, owner, input)
    except FlockError:
        raise
    except Exception as error:
        raise AgentError(f"deps_for raised {described(error)}") from error
