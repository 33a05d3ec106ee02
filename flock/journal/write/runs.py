"""A flock's side of the journal: beginning, reopening and cancelling its runs."""

from __future__ import annotations

import asyncio
import operator
import os
import time
from collections import deque
from collections.abc import Callable, Sequence
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

from flock.address import ROOT
from flock.common.names import storable
from flock.common.threads import in_thread
from flock.common.values import keep_latest
from flock.engine.declare.definition import Definition
from flock.engine.llm.conversation import TOOL_MESSAGES, Conversation, Finished, finish_turn
from flock.engine.run.retries import GIVEN_UP, as_messages, entry_of, given_up, tools_in
from flock.engine.run.scope import RESTARTED, Scope
from flock.errors import ConflictError, Failure
from flock.handoff import HandOffRequest
from flock.journal.format.classes import Classes, classes_of_flock
from flock.journal.format.codec import Decoder, Encoder, is_bulky
from flock.journal.format.deltas import GrowingValues
from flock.journal.format.digests import definition_digest
from flock.journal.format.encoding import write_step
from flock.journal.format.entries import marks_of, write_turn
from flock.journal.format.records import EndRecord, InputRecord, LimitsRecord, MessagesRecord, OptionsRecord, Record
from flock.journal.format.rows import RunRow
from flock.journal.format.spelling import to_row
from flock.journal.read.log import RunLog
from flock.journal.read.replay import Replay
from flock.journal.read.resumable import ResumableLog
from flock.journal.read.unfinished import tool_writes, unfinished_step, unfinished_turn
from flock.journal.storage import blobs, open_database, records, runs, turns
from flock.journal.storage.custody import Custody, revise
from flock.journal.storage.leases import Lease
from flock.journal.storage.values import StoredValues
from flock.journal.storage.writer import Write
from flock.journal.write import sessions
from flock.journal.write.cache import RunCache
from flock.journal.write.journal_recorder import JournalRecorder, session_lock
from flock.limits import Limits
from flock.results import ENDED, FAILED, Note, Run, Status

_LOGS_KEPT = 64
_HEALTH_SECONDS = 3


class SessionBusy(Exception):
    """Another turn of the session has begun, or has ended since it was last looked at."""


class About(NamedTuple):
    """What a journal needs to know of a flock."""

    classes: Classes
    digest: str


class RunStore:
    def __init__(self, location: str | os.PathLike[str] | None) -> None:
        self.database = open_database(location)
        self.values = StoredValues(self.database)
        self.waiting: dict[tuple[str, str], deque[object]] = {}
        """For each session, this flock's messages that wait for their turn, in order."""
        self.forgotten: list[str] = []
        """The owners that have been forgotten here, in order. A batch stops if its own comes to be among them."""
        self._known: tuple[Any, About] = ((), About({}, ""))
        self._logs: dict[str, ResumableLog] = {}
        """Of the runs that have paused here lately, so that a resume reads only the records that are new.

        A log is here only while no resume uses it, since the next reader adds to it.
        """

    def values_of(self, run_id: str, owner: str | None, session: str | None) -> StoredValues:
        """As that run has them: what is put there is in its custody."""
        return StoredValues(self.database, Custody(run_id, owner, session))

    def about(self, definition: Definition) -> About:
        """Worked out again only after an edit, which gives the flock a new mapping of agents."""
        known, about = self._known
        parts = (definition.agents, definition.model, *definition.modules)
        if len(parts) != len(known) or not all(map(operator.is_, parts, known)):
            about = About(classes_of_flock(definition), definition_digest(definition))
            self._known = parts, about
        return about

    def decoder(self, definition: Definition) -> Decoder:
        return Decoder(self.database.blob, self.about(definition).classes)

    def step_cache(self, definition: Definition, owner: str | None, session: str | None, sample: int) -> RunCache:
        return RunCache(self.database, self.about(definition).classes, owner, session, sample)

    def row(self, run_id: str) -> RunRow | None:
        return runs.look_up_run(self.database, run_id)

    async def fetch(self, run_id: str) -> RunRow | None:
        """`row`, for code on an event loop."""
        return await self.database.read(partial(self.row, run_id))

    async def require_writable(self) -> None:
        if storing := self.database.writer.submit(Write(work=partial(revise, self.database, "health"))):
            storing.add_done_callback(asyncio.Future.exception)  # Or a late failure would be logged as unheard.
            await asyncio.wait([storing], timeout=_HEALTH_SECONDS)
            if not storing.done():
                raise self.database.failure(f"a write has not gone through in {_HEALTH_SECONDS} s")
            storing.result()

    async def progress(self, keys: Sequence[str | tuple[str, str]]) -> dict[Any, Any]:
        """For runs by id, and for sessions by owner and name, values that change whenever they go on."""
        return await self.database.read(partial(runs.progress_of, self.database, keys))

    async def deaths_under(self, row: RunRow) -> int:
        """How many processes in a row have stopped while they held an abandoned run, and left it no new record."""
        position = await self.database.read(partial(self.last_event, row))
        values = self.values_of(row.id, row.owner, row.session)
        known = await values.get(runs.DEATHS, row.id)
        if not known or known["position"] != position:
            await values.put(runs.DEATHS, row.id, known := {"position": position, "epoch": row.epoch})
        return int(row.epoch - known["epoch"]) + 1

    def is_abandoned(self, row: RunRow) -> bool:
        """Whether it stopped only because its process did."""
        return runs.is_abandoned(self.database, row)

    def abandoned(self) -> list[RunRow]:
        """Oldest first. Nobody waits for those of an evaluation."""
        return [row for row in runs.abandoned_runs(self.database) if not row.is_evaluation]

    async def due(self, flock: str, now: float, limit: int = runs.NO_LIMIT) -> list[RunRow]:
        """The runs that are to be woken by then."""
        return await self.database.read(partial(runs.due_runs, self.database, flock, now, limit))

    async def put_off(self, row: RunRow, seconds: float) -> None:
        """Try again later to wake a run, unless it has gone on since `row` was read."""
        await self.database.writer.write(Write(work=partial(runs.put_off, self.database, row, time.time() + seconds)))

    def latest_sessions(self, limit: int, **wanted: Any) -> list[turns.SessionSummary]:
        return turns.latest_sessions(self.database, limit, **wanted)

    def rows(self, limit: int, **wanted: Any) -> list[RunRow]:
        """The latest runs whose columns hold those values, newest first."""
        return list(islice(runs.select_runs(self.database, **wanted), limit))

    def last_event(self, row: RunRow) -> int:
        """The number of its latest record. Its input is the first."""
        return 1 + records.count_records(self.database, row.number)

    async def begin(
        self, scope: Scope, row: RunRow, limits: Limits | None, chat: sessions.Session | None, own: Conversation | None
    ) -> JournalRecorder:
        """`row` says where the run starts and what it belongs to. `chat` is its session, `own` what it brings."""
        database = self.database
        about = self.about(scope.definition)
        encoder = Encoder(about.classes)
        encode = partial(encoder.fields, scope.input)
        input = InputRecord(values=await in_thread(encode) if is_bulky(scope.input) else encode())
        row = row._replace(input=to_row(input)[-1], definition=about.digest, lease=database.leases.token)
        first: list[Record] = [LimitsRecord(limits=limits)] if limits else []
        if (scope.run.also_returned and scope.definition.guards) or scope.run.uses_cache is not None:
            first.append(OptionsRecord(names=[*scope.run.also_returned], uses_cache=scope.run.uses_cache))
        if own:
            first.append(MessagesRecord(turns=encoder.field("messages", own.as_data())))
        taken = ConflictError(f"The journal already has a run {row.id!r}. Resume it, or choose another id.")
        if row.id in database.leases.held:
            raise taken

        def add() -> int | None:
            if row.session and not row.awaits and not sessions.is_free(database, row):
                return 0
            if number := runs.add_run(database, row):
                records.add_rows(database, number, map(to_row, first))
            return number

        lease = Lease(row.id)
        if not (number := await self._take(lease, Write(blobs=encoder.blobs, work=add, locks=session_lock(row)))):
            raise taken if number is None else SessionBusy
        return self._recorder(row._replace(number=number), lease, scope, None, chat)

    async def _take(self, lease: Lease, write: Write) -> int | None:
        """What the write's work gives. The lease is held afterwards if it is a run's number."""
        leases = self.database.leases
        leases.add(lease)
        try:
            number: int | None = await self.database.writer.write(write)
        except BaseException:
            lease.number = (write.error is None and write.result) or 0
            leases.drop(lease, is_released=False)
            if lease.number:  # It was interrupted, and the store is well.
                await self.database.read(leases.release_owed)
            raise
        lease.number = number or 0
        if not number:
            leases.drop(lease)
        return number

    def read(self, run_id: str, definition: Definition) -> ResumableLog:
        """A run as it stands now, ready to be reopened."""
        row = runs.find_run(self.database, run_id)
        log = self._logs.pop(run_id, None)
        if not (log and log.row[:5] == row[:5] and log.definition.agents is definition.agents):
            fetched = blobs.Blobs(self.database)
            log = ResumableLog(row, Decoder(fetched.__getitem__, self.about(definition).classes), definition)
            log.fetched = fetched if self.database.is_remote else None
        log.read_on(self.database, row)
        return log

    def drop_logs(self) -> None:
        self._logs.clear()

    def is_busy(self, row: RunRow) -> bool:
        """Whether any process is working on it, or this one is about to."""
        return row.id in self.database.leases.held or runs.is_held(self.database, row)

    def must_wait(self, row: RunRow) -> bool:
        """Whether it is busy, or is a follow-up whose session is."""
        return self.is_busy(row) or (sessions.takes_turn(row) and sessions.is_at_work(self.database, row))

    async def reopen(
        self, scope: Scope, log: ResumableLog, row: RunRow, restart_at: str | None
    ) -> JournalRecorder | None:
        """Take over a run that nobody is working on. None if it has changed since `row` was read."""
        database = self.database
        position = log.position
        if self.is_busy(row):
            return None
        lease = Lease(row.id, epoch=row.epoch + 1)
        encoder = Encoder(None)
        restart = [_restart(log, restart_at, encoder)] if restart_at else []

        if isinstance(scope.run.cache, RunCache):
            await database.read(partial(scope.run.cache.already_used, log.reused))

        # A follow-up takes its turn once its question is settled, after all that the session has said meanwhile.
        chat = await database.read(partial(sessions.session_of, database, row, is_now=sessions.takes_turn(row)))
        turn = row._replace(last_turn=chat.last_turn) if chat and sessions.takes_turn(row) else row

        def take() -> int | None:
            if sessions.takes_turn(row) and not sessions.is_free(database, turn):
                return None
            if runs.look_up_run(database, row.id, locking=True) != row or records.has_gone_on(
                database, row.number, position
            ):
                return None
            runs.take_run(database, turn, lease)
            records.add_rows(database, row.number, map(to_row, restart))
            return row.number

        if not await self._take(lease, Write(blobs=encoder.blobs, work=take, locks=session_lock(row))):
            return None
        row = turn
        if restart:
            row = row._replace(status="running")
            log.extend(restart)
        about = self.about(scope.definition)
        log.restore(scope, about.digest)
        scope.run.conversation = chat.conversation.with_own(log.conversation) if chat else log.conversation
        scope.run.replay = Replay(log.calls(), about.classes, log.decoder.read_blob, row.epoch)
        scope.budget.usage = log.usage
        scope.run.also_returned = log.also_returned
        return self._recorder(row, lease, scope, log, chat)

    def _recorder(
        self, row: RunRow, lease: Lease, scope: Scope, past: ResumableLog | None, chat: sessions.Session | None
    ) -> JournalRecorder:
        recorder = JournalRecorder(self.database, row, lease, scope, self.about(scope.definition).classes, past)
        if chat:
            recorder.chains = chat.chains.copy()
        if past or chat or not self.database.is_durable:
            recorder.closing = partial(self._closing, chat)
        return recorder

    def _closing(
        self, chat: sessions.Session | None, recorder: JournalRecorder, run: Run, status: Status
    ) -> Callable[[], None]:
        database = self.database
        row = recorder.row
        scope = recorder.scope
        encoder = Encoder(None)
        turn = None
        if chat and status in ENDED and not row.forked_from:
            finished = finish_turn(
                scope.run.conversation or chat.conversation,
                scope.definition,
                scope.input,
                run,
                scope.run.session_values,
            )
            turn = write_turn(
                finished._replace(marks=() if row.awaits else marks_of(scope.input)), encoder, recorder.chains
            )
            chat.next_chains = turn, recorder.chains
        if recorder.past and status == row.status == "paused":  # After a restart its log is ahead of its position.
            keep_latest(self._logs, row.id, recorder.past, _LOGS_KEPT)
        digest = self.about(scope.definition).digest

        def work() -> None:
            if turn:
                database.add_blobs(encoder.blobs)
                turns.add_turn(database, row, turn)
            elif status in FAILED:
                self.add_unfinished_turn(row)
            if status in ENDED and row.definition != digest:
                runs.update_run(database, row.number, definition=digest)
            # In memory, a run is kept only while someone may come back to it.
            if not database.is_durable and (status in ENDED or (status != "paused" and not recorder.past)):
                self._discard(row)

        return work

    def _discard(self, row: RunRow) -> None:
        runs.delete_runs(self.database, [row.number])
        # Never while a run may be about to refer to one.
        while len(self.database.leases.held) <= 1 and blobs.drop_loose_blobs(self.database):
            pass

    def add_unfinished_turn(self, row: RunRow, is_withdrawn: bool = False) -> None:
        """Tell the session what a run's tools did before it stopped, and any question that the user passed over."""
        if not row.session or row.forked_from:
            return
        database = self.database
        encoder = Encoder(None)
        log = RunLog.read(database, row.id)
        messages = unfinished_turn(log, log.pending if is_withdrawn or row.awaits else ())
        if messages or log.session_values:
            agents = sessions.read_session(database, row.owner, row.session).conversation.active_agents
            finished = Finished(
                messages, agents, log.decoded(log.session_values), () if row.awaits else marks_of(log.input)
            )
            turn = write_turn(finished, encoder)
            database.add_blobs(encoder.blobs)
            turns.add_turn(database, row, turn)

    async def cancel(self, run_id: str, failure: Failure | None = None, *, withdraw: bool = False) -> bool:
        """End a run that has not ended, whoever holds it: as cancelled, or with a `failure`. Says whether it did."""
        database = self.database
        status: Status = "failed" if failure else "cancelled"

        def work() -> RunRow | None:
            row = runs.look_up_run(database, run_id, locking=True)
            if row and row.status in (("paused",) if withdraw else ("running", "paused")):
                self.add_unfinished_turn(row, withdraw)
                records.add_rows(database, row.number, [to_row(EndRecord(status=status, failure=failure))])
                why = storable(str(failure or "Cancelled."))
                released = {"lease": None, "epoch": row.epoch + 1, "calls": None, "due": None}
                runs.update_run(database, row.number, status=status, updated=time.time(), error=why, **released)
                return row
            return None

        locks = session_lock(await database.read(partial(runs.find_run, database, run_id)))
        ended = await database.writer.write(Write(work=work, locks=locks))
        if ended and (lease := database.leases.held.get(run_id)):
            lease.lose(status)
        if ended and not database.is_durable:
            self._discard(ended)
        return bool(ended)


def _restart(log: ResumableLog, agent: str, encoder: Encoder) -> Record:
    """Ends the step under way as a failed one that hands off to `agent`, which learns what its tools did."""
    step = unfinished_step(log)
    values = log.decoded(log.scopes[ROOT])
    delta = tool_writes(step)
    if log.row.session or log.conversation:
        delta += [
            ("append", TOOL_MESSAGES, told) for told in as_messages(map(entry_of, tools_in([step])), step.address)
        ]
    delta += [("append", TOOL_MESSAGES, {"role": "user", "content": text}) for text in log.messages_in(log.open)]
    step.agent = step.agent or agent
    if held := given_up(values.get(GIVEN_UP), [*log.finished, step], agent):
        delta.append(("set", GIVEN_UP, held))
    step.delta = delta
    step.hand_off = HandOffRequest(agent)
    step.error = f"Restarted at {agent!r}."
    step.started = time.time()
    step.notes = (Note(RESTARTED, f"The step was given up for {agent!r}."),)
    record = write_step(step, encoder, {}, GrowingValues())
    record.is_restart = True
    return record
