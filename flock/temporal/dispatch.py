"""The workflow's side of one step: an activity, and more of them for the parts that it sends elsewhere."""

from __future__ import annotations

import asyncio
import itertools
from collections import deque
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta

from temporalio import exceptions, workflow
from temporalio.common import RetryPolicy

from flock.common.values import without
from flock.errors import AgentError, Failure, FlockError, JournalError
from flock.messages import Usage
from flock.temporal.messages import Checkpoint, Job, JobResult, Progress, StepPart
from flock.temporal.signals import offers_in

ACTIVITY = "flock_step"
MAX_LOSSES = 5
# Temporal retries nothing by itself: models have their own retries, and a lost part must start from its records.
_ONCE = RetryPolicy(maximum_attempts=1)
# Temporal ends a history at 51,200 events or 50 MB. Between steps its own, earlier, suggestion is taken.
_HISTORY_EVENTS = 10_000
_HISTORY_BYTES = 20_000_000


class Dispatcher:
    def __init__(self, progress: Progress) -> None:
        self._progress = progress
        self._numbers = itertools.count()
        self._running: dict[int, list[Checkpoint]] = {}
        self._refused: Failure | None = None
        self._began = 0.0
        """When the run would have begun, had it never paused."""

    async def take_step(self, part: StepPart) -> JobResult | None:
        """None if the history is full. What was done is then in `part.log`, and nothing is running."""
        if workflow.info().is_continue_as_new_suggested():
            return None
        self._began = workflow.time() - self._progress.seconds
        self._refused = None
        report = await self._complete(part)
        if report and report.outcome == "paused":
            return replace(report, questions=_questions(report, part), fault=report.fault or self._refused)
        return report

    def keep(self, checkpoint: Checkpoint) -> None:
        if (kept := self._running.get(checkpoint.job)) is not None and checkpoint.index == len(kept):
            kept.append(checkpoint)

    async def _complete(self, part: StepPart) -> JobResult | None:
        """Run a part, then what it asks of others, then the part again, which replays what they recorded."""
        losses = 0
        while part.faults or not _history_is_full():
            report = await self._attempt(part)
            if report is None:
                losses += 1
                if losses == MAX_LOSSES:
                    raise AgentError(f"Agent {self._progress.next_agent!r} lost its worker {losses} times in a row.")
            elif report.shares:
                width = part.width // len(report.shares)
                room = part.room // len(report.shares)
                shares = [
                    StepPart(part.queue, [*part.shares, share], width=width, room=room, inherited=report.for_shares)
                    for share in report.shares
                ]
                await self._side_by_side(part, shares, report.lanes)
            elif report.visits:
                visits = [_visit(part, *wanted) for wanted in sorted(report.visits.items())]
                await self._side_by_side(part, visits, len(visits))
            elif report.outcome != "interrupted":
                return report
        return None

    async def _side_by_side(self, whole: StepPart, parts: list[StepPart], lanes: int) -> None:
        """As in one process, an item's error cancels the others, and a limit lets those under way finish."""
        waiting = deque(parts)

        async def work() -> None:
            try:
                while waiting:
                    part = waiting.popleft()
                    report = await self._complete(part)
                    if report is None:  # The history is full.
                        return
                    if report.outcome == "failed" and report.fault:
                        raise report.fault.error()
                    whole.waiting += _questions(report, part)
                    whole.faults = report.faults | whole.faults
                    self._refused = self._refused or report.fault
                    if report.faults and not part.visits:
                        stop(cancels=all(fault.kind != "LimitError" for fault in report.faults.values()))
            except Exception:
                stop(cancels=True)
                raise

        def stop(cancels: bool) -> None:
            waiting.clear()
            for task in tasks:
                if cancels and task is not asyncio.current_task():
                    task.cancel()

        tasks = [asyncio.create_task(work()) for _ in range(min(lanes, len(parts)))]
        try:
            endings = await asyncio.gather(*tasks, return_exceptions=True)
        finally:
            whole.log = whole.log + [row for part in parts for row in part.log]
        for ending in endings:
            if isinstance(ending, Exception):
                raise ending

    def _has_room(self) -> bool:
        """Under `max_calls` each running part may be making a call. Whether it is shows only once it ends."""
        max_calls = self._progress.terms.limits["max_calls"]
        running = len(self._running)
        return max_calls is None or not running or self._progress.usage.calls + running < max_calls

    async def _attempt(self, part: StepPart) -> JobResult | None:
        """One activity. None if its worker was lost."""
        while not self._has_room():
            await workflow.wait_condition(self._has_room)
        progress = self._progress
        number = next(self._numbers)
        answers = {} if part.shares else progress.answers  # A share's items have not begun, so have asked nothing.
        max_time = progress.terms.limits["max_time"]
        seconds = None if max_time is None else self._began + max_time - workflow.time()
        job = Job(
            number=number,
            terms=progress.terms,
            log=progress.log,
            part=part,
            answers=answers,
            spent=progress.usage,
            seconds=seconds,
            by=progress.by,
            offers=offers_in(progress),
            woken_at=progress.woken_at,
        )
        self._running[number] = []
        activity = workflow.start_activity(
            ACTIVITY,
            job,
            result_type=JobResult,
            task_queue=part.queue,
            summary=progress.next_agent[:100],
            start_to_close_timeout=timedelta(days=365),
            heartbeat_timeout=timedelta(seconds=progress.terms.lost_after),
            retry_policy=_ONCE,
            cancellation_type=workflow.ActivityCancellationType.WAIT_CANCELLATION_COMPLETED,
        )
        settling = asyncio.create_task(self._settle(activity, number, part))
        try:
            return await asyncio.shield(settling)
        except asyncio.CancelledError:
            activity.cancel()
            while not settling.done():  # It reports what it has paid for.
                with suppress(asyncio.CancelledError, FlockError):
                    await asyncio.shield(settling)
            raise

    async def _settle(
        self, activity: workflow.ActivityHandle[JobResult], number: int, part: StepPart
    ) -> JobResult | None:
        progress = self._progress
        await workflow.wait_condition(activity.done)
        progress.seconds = workflow.time() - self._began
        checkpoints = self._running[number]
        try:
            report = activity.result()
        except exceptions.ActivityError as error:
            if isinstance(error.cause, exceptions.TimeoutError):
                for beat in error.cause.last_heartbeat_details:
                    self.keep(Checkpoint(**beat | {"usage": Usage(**beat["usage"])}))
            for checkpoint in checkpoints:
                part.log = part.log + checkpoint.log
                progress.usage += checkpoint.usage
            if isinstance(error.cause, exceptions.TimeoutError | exceptions.CancelledError):
                return None
            raise JournalError(f"A worker on the queue {part.queue!r} could not take the step: {error.cause}") from None
        finally:
            del self._running[number]
        part.log = report.log
        progress.usage += report.usage
        progress.log = report.run_log or progress.log
        answered = [question for question, signal in offers_in(progress).items() if signal.id in report.taken]
        progress.waits = without(progress.waits, *answered) | report.waits
        progress.signals = [signal for signal in progress.signals if signal.id not in report.taken]
        self._began += report.slept
        progress.seconds -= report.slept
        return report


def _visit(part: StepPart, queue: str, steps: list[str]) -> StepPart:
    return StepPart(queue, part.shares, steps, room=part.room, inherited=part.inherited + part.log)


def _questions(report: JobResult, part: StepPart) -> list[str]:
    return list(dict.fromkeys(report.questions + part.waiting))


def _history_is_full() -> bool:
    info = workflow.info()
    return info.get_current_history_length() > _HISTORY_EVENTS or info.get_current_history_size() > _HISTORY_BYTES
