"""A deferred batch: every row runs until it needs a model, those requests go out together, and then again."""

from __future__ import annotations

import asyncio
import math
import time
import warnings
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from contextlib import aclosing, asynccontextmanager, suppress
from datetime import datetime

from flock.common.redaction import digest
from flock.common.times import seconds_in
from flock.core.batch.deferring import RunRequests
from flock.core.batch.options import Deferred, Repeated, Waiting
from flock.core.batch.outcomes import Outcome
from flock.core.batch.shipping import SETTLING_SECONDS, Post
from flock.core.runs.prepared import PreparedRun, new_id
from flock.core.runs.service import RunService
from flock.engine.llm.composite import CompositeModel
from flock.errors import ConflictError, FlockError, StillWaitingError, StorageError, WiringError
from flock.journal.storage.batches import close_batch, open_batch
from flock.journal.storage.database import Claim
from flock.journal.storage.deferred import DeferredCalls
from flock.journal.storage.runs import count_statuses
from flock.journal.storage.values import StoredValues
from flock.journal.write.batches import WAVES
from flock.limits import Budget
from flock.messages import ChatModel, Usage
from flock.models.batch_apis.base import BatchApi
from flock.models.model import batch_apis, has_batch_api
from flock.results import FAILED, Result

_FIRST_ROWS = 50
_GROWTH = 0.4
"""Where a model learns, a wave begins this many new rows for each that has begun."""
_LONGEST_LOOK = 60


class Waves:
    post: Post
    _claim: Claim

    def __init__(
        self,
        service: RunService,
        start: str,
        options: Deferred,
        budget: Budget,
        batch_id: str | None,
        owner: str | None,
    ) -> None:
        if not service.flock.journal or service.flock.temporal:
            raise WiringError("A deferred batch waits in a journal. Give the flock one, and no `temporal`.")
        if not isinstance(options.deadline, datetime | None):
            seconds_in(options.deadline, "deadline")
        self._options = options
        self.budget = budget
        self._models = models = service.analyse(start).models()
        for model in models:
            self.require_batch_api(model)
        self._learns = any(isinstance(model, CompositeModel) for model in models)
        store = service.store()
        self._database = store.database
        definition = store.about(service.definition()).digest
        self._key = digest(["deferred", service.flock.name, start, owner, definition, [m.identity() for m in models]])
        self._is_named = batch_id is not None
        self.batch_id = open_batch(self._database, [self._key], new_id()[:8]) if batch_id is None else batch_id
        self._owner = owner or ""
        self.calls = DeferredCalls(self._database, digest([owner, str(self.batch_id)]))
        self.is_overdue = self.is_full = self._is_stopped = False
        self._told = bytearray()
        self._line = ""
        self._written_off = Usage()

    def require_batch_api(self, model: ChatModel) -> None:
        if not (self._options.allow_live or has_batch_api(model)):
            fix = "To ask such models live, give Deferred(allow_live=True), or --allow-live."
            error = WiringError(f"{model.name}, or a model that it asks, has no batch API that Flock can use. {fix}")
            error.affects_all = True
            raise error

    def has_told(self, index: int) -> bool:
        return any(self._told[index : index + 1])

    async def outcomes(self, each_row: Callable[[], AsyncGenerator[Outcome]], ordered: bool) -> AsyncGenerator[Outcome]:
        """`each_row` takes all the rows as far as they can go now."""
        async with self._alone(self.calls.job) as self._claim:
            self.post = await Post.open(self.calls)
            await self._sweep()
            stop = None
            before = None
            while True:
                await self._begin_pass()
                try:
                    async with aclosing(each_row()) as outcomes:
                        async for outcome in outcomes:
                            if self._is_next(outcome.index, ordered and not stop):
                                yield outcome
                except FlockError as error:
                    if stop:
                        raise
                    stop = error  # One more pass gives the rows that have ended.
                    self._is_stopped = True
                    continue
                if stop or not self._waiting:
                    break
                if await self._wave():
                    before = None
                elif before == (before := (self._waiting, self.budget.usage)):
                    await self._clear_the_way()
                    before = None
            await self._sweep()
            await self._report()
            await self.post.close()
            if stop:
                raise stop
            # Another list of rows gets the chance to come back for its replies.
            if not (self._is_named or (self.post.is_shared and self.calls.committed().calls)):
                await self.post.write(lambda: close_batch(self._database, self._key))

    def _apis(self) -> list[BatchApi]:
        return [api for model in self._models for api in batch_apis(model)]

    async def _sweep(self) -> None:
        """Of every job, since that of a forgotten owner never runs again."""
        for calls in await Post.jobs_to_sweep(self._database):
            if calls.job == self.calls.job:
                await self.post.sweep(self._apis())
                continue
            with suppress(ConflictError):
                async with self._alone(calls.job):
                    post = await Post.open(calls)
                    await post.sweep(self._apis())
                    await post.close()

    async def _clear_the_way(self) -> None:
        """The rows wait behind requests that none of them will take: those of other rows, or to another model."""
        # Without a name, the batch may be shared with another list of rows, which still wants its replies.
        if await self.post.adopt(self._apis(), cancels=self._is_named):
            await self._wave()
        elif (unclaimed := self.budget.committed).calls > 0:  # They were paid for, so the limits count them as spent.
            self.budget.usage += unclaimed
            self._written_off += Usage(-unclaimed.calls, -unclaimed.total_tokens, cost=-(unclaimed.cost or 0))
        else:
            raise ConflictError(f"{self._waiting:,} row(s) wait, although no request is out. Name a new batch.")

    def _is_next(self, index: int, in_order: bool) -> bool:
        if self.has_told(index) or (in_order and index != len(self._told)):
            return False
        self._told.extend(bytes(max(0, index + 1 - len(self._told))))
        self._told[index] = 1
        return True

    async def _begin_pass(self) -> None:
        post = self.post
        self.is_overdue = self._seconds_left() <= 0 and not post.out
        await post.write(lambda: self.calls.unqueue(everything=self.is_overdue))
        self.budget.committed = self.calls.committed() + self._written_off
        self.is_full = False
        self._waiting = 0
        begun = sum(count_statuses(self._database, batch=str(self.batch_id), owner=self._owner).values())
        self._room = max(_FIRST_ROWS, begun * _GROWTH) if self._learns and not self.is_overdue else math.inf
        if post.out:  # The wave of an earlier process comes back first.
            self._room = 0

    async def run(
        self, go_on: Callable[[PreparedRun], Awaitable[Result]], run_id: str, prepared: PreparedRun
    ) -> Result:
        """Take a run as far as it can go now. Raises `Waiting` if it has not got to an outcome."""
        store = prepared.service.store()
        row = store.row(run_id)
        tries_nothing = self._is_stopped or isinstance(self._options, Repeated)
        if row and row.status in FAILED and (row.updated >= self.post.since or tries_nothing):
            self._raise_again(prepared, run_id)
        requests = prepared.deferral = RunRequests(self, run_id, bool(row and row.status == "paused"))
        if not (row and row.takes_no_more_steps):
            if self._is_stopped or requests.must_wait or (self.is_full and not requests.has_replies):
                raise self._wait()
            if not row and self._room < 1:
                raise self._wait()
            self._room -= not (row or prepared.is_evaluation)  # Nothing is learnt from an evaluation.
        result = await go_on(prepared)
        if requests.asks_otherwise():
            fix = "Get a new id, time or price through `context.recorded`."
            warnings.warn(f"A step's prompt changes on each resume, so its row is asked live. {fix}", stacklevel=1)
            prepared.deferral = RunRequests(self, run_id, False)
            prepared.deferral.is_live = True
            result = await go_on(prepared)
        if any(question.kind == "model" for question in result.run.pending):
            raise self._wait()
        return result

    def _raise_again(self, prepared: PreparedRun, run_id: str) -> None:
        """A row is tried once while the batch lasts, however many waves and processes that takes."""
        log = prepared.service.store().read(run_id, prepared.definition)
        assert log.ending and log.ending.failure
        error = log.ending.failure.error()
        if self._is_stopped or not error.affects_all:
            error.run = log.load()
            error.affects_all = False
            raise error

    def _wait(self) -> Waiting:
        self._waiting += 1
        return Waiting()

    async def _wave(self) -> bool:
        """Send what is queued, and wait until all is back. Says whether there was anything."""
        post = self.post
        began = time.monotonic()
        if not post.is_busy:
            return False
        post.wave += not post.out
        while True:
            await self._stay_alone()
            is_late = self._seconds_left() <= 0
            if not await self._while_alone(self._exchange(is_late)):
                continue
            if not post.is_busy:
                return True
            await self._report()
            if not self._options.wait:
                raise StillWaitingError("Requests are out. Run the same again later to go on.")
            pause = min(0.05 + (time.monotonic() - began) / 10, _LONGEST_LOOK)
            await asyncio.sleep(pause if is_late else min(pause, self._seconds_left()))

    async def _exchange(self, is_late: bool) -> None:
        await self.post.collect(cancels=is_late)
        if is_late:
            await self.post.write(lambda: self.calls.unqueue(everything=True))
        await self.post.send()

    def _seconds_left(self) -> float:
        deadline = self._options.deadline
        if isinstance(deadline, datetime):
            return deadline.timestamp() - time.time()
        return math.inf if deadline is None else self.post.since + seconds_in(deadline, "deadline") - time.time()

    async def _report(self) -> None:
        line = f"Wave {self.post.wave}: {self.post.out:,} request(s) out, ${self.post.saved:.4f} saved so far."
        line += self.post.trouble
        if self.is_full:
            line += " The limits hold back more, since each counts at its longest reply; max_tokens shortens that."
        if line != self._line:
            key = digest([self._owner, str(self.batch_id)])
            await StoredValues(self._database).put(WAVES, key, line, owner=self._owner)
            if self._options.progress:
                self._options.progress(line)
        self._line = line

    @asynccontextmanager
    async def _alone(self, job: str) -> AsyncIterator[Claim]:
        """A second process would take a shipment that is being sent for a lost one."""
        claim = self._database.claim(job)
        try:
            await self._take(claim)
            yield claim
        finally:
            claim.release()

    async def _take(self, claim: Claim) -> None:
        if not await self._database.read(claim.take):
            raise ConflictError(f"The deferred batch {self.batch_id} is running already.")

    async def _stay_alone(self) -> None:
        """Another process may have had the batch while the claim was lost."""
        if not await self._database.read(self._claim.is_held):
            await self._take(self._claim)
            await self.post.catch_up()

    async def _while_alone(self, work: Awaitable[None]) -> bool:
        """Says if it was done. It is cut off if another process has the claim, before that looks for its shipments."""
        task = asyncio.ensure_future(work)
        try:
            while not (await asyncio.wait([task], timeout=SETTLING_SECONDS / 8))[0]:
                with suppress(StorageError):  # Nobody else can take it while the journal is away.
                    if not await self._database.read(lambda: self._claim.is_held() or self._claim.take()):
                        return False
            task.result()
            return True
        finally:
            task.cancel()
            await asyncio.wait([task])
