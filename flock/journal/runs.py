"""A flock's side of the journal: beginning, reopening, forking and cancelling its runs."""

from __future__ import annotations

import operator
import os
import time
from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import asdict
from functools import partial
from typing import Any

from flock.common.threads import in_thread
from flock.engine.declare.definition import Definition
from flock.engine.llm.history import TOOL_MESSAGES, Finished, finish_turn
from flock.engine.run.scope import RESTARTED, Scope
from flock.errors import JournalError, nearest
from flock.handoff import HandOffRequest
from flock.journal import sessions, upkeep
from flock.journal.cache import RunCache
from flock.journal.codec import Decoder, Encoder, dumps, is_bulky
from flock.journal.declared import Classes, classes_of_flock
from flock.journal.fitting import cannot_go_on, definition_digest, step_index
from flock.journal.history import History, read_records
from flock.journal.past import Past
from flock.journal.recorder import Recorder, session_lock
from flock.journal.records import write_delta
from flock.journal.rows import (
    ENDED,
    RunRow,
    add_run,
    find_run,
    is_abandoned,
    is_held,
    look_up_run,
    parse,
    select_runs,
    still_running,
    storable,
    update_run,
)
from flock.journal.state import StoredValues
from flock.journal.storage import open_database
from flock.journal.storage.leases import Lease
from flock.journal.storage.writer import Write
from flock.journal.unfinished import as_messages, tool_calls_in, unfinished_turn
from flock.limits import Limits
from flock.results import Note, Run, Step

_PASTS_KEPT = 64


class SessionBusy(Exception):
    """Another turn of the session has begun, or has ended since it was last looked at."""


class RunStore:
    def __init__(self, location: str | os.PathLike[str] | None) -> None:
        self.database = open_database(location)
        self.values = StoredValues(self.database)
        self.waiting: dict[tuple[str, str], deque[object]] = {}
        """For each session, this flock's messages that wait for their turn, in order."""
        self._known: tuple[Any, Classes, str] = ((), {}, "")
        self._pasts: dict[str, tuple[RunRow, int, Past]] = {}
        """The runs that have paused here lately, so that a resume reads only the records that are new."""
        self._blobs_in_use = 0

    async def begin(self, scope: Scope, row: RunRow, limits: Limits | None, chat: sessions.Session | None) -> Recorder:
        """`row` says where the run starts and what it belongs to. `chat` is its session as the run sees it."""
        database, definition, lease = self.database, scope.definition, Lease(row.id)
        encoder, first = Encoder(classes := self.classes(definition)), list[tuple[str, str]]()
        input = (
            await in_thread(partial(encoder.fields, scope.input))
            if is_bulky(scope.input)
            else encoder.fields(scope.input)
        )
        row = row._replace(input=dumps(input), definition=self.digest(definition))
        row = row._replace(lease=database.leases.token)
        first += [("limits", dumps(asdict(limits)))] if limits else []
        if scope.run.conversation and not chat:
            first.append(("messages", dumps({"turns": encoder.field("messages", scope.run.conversation.as_data())})))
        numbers: list[int | None] = []

        def work() -> None:
            numbers.clear()
            name = row.session
            if name and (
                sessions.is_busy(database, row.owner, name)
                or sessions.last_turn(database, row.owner, name) != row.last_turn
            ):
                return
            numbers.append(number := add_run(database, row))
            if number and first:
                database.insert("records(run, kind, address, body)", [(number, kind, "", body) for kind, body in first])

        if row.id in database.leases.held:
            raise _taken(row.id)
        await self._with_lease(lease, Write(blobs=encoder.blobs, work=work, locks=session_lock(row)), numbers)
        if not lease.number:
            raise _taken(row.id) if numbers else SessionBusy
        return self._recorder(row._replace(number=lease.number), lease, scope, classes, None, chat)

    async def _with_lease(self, lease: Lease, write: Write, numbers: list[int | None]) -> None:
        """The lease is held afterwards if the write has left the run's number in `numbers`."""
        self.database.leases.add(lease)
        try:
            await self.database.writer.write(write)
        except BaseException:
            lease.number = next(filter(None, numbers), 0) if write.error is None else 0
            self.database.leases.drop(lease, is_released=False)
            raise
        if not (number := next(filter(None, numbers), 0)):
            self.database.leases.drop(lease)
        lease.number = number

    def read(self, run_id: str, definition: Definition) -> tuple[RunRow, Past]:
        """A run as it stands now, ready to be reopened."""
        row = find_run(self.database, run_id)
        known, position, past = self._pasts.pop(run_id, (None, 0, None))
        if not (known and past and known[:5] == row[:5] and past.definition.agents is definition.agents):
            position, past = 0, Past(definition, self.decoder(definition), parse(self.database, row.input))
        records, position = read_records(self.database, row.number, position)
        past.extend(records)
        if row.status not in ENDED:
            self._pasts[run_id] = row, position, past
            if len(self._pasts) > _PASTS_KEPT:
                self._pasts.pop(next(iter(self._pasts)), None)
        return row, past

    def has(self, run_id: str) -> bool:
        return look_up_run(self.database, run_id) is not None

    def abandoned(self, prefix: str) -> list[str]:
        """The runs with such an id that stopped only because their process did, oldest first."""
        unended = "status IN ('running', 'interrupted') AND substr(id, 1, ?) = ? ORDER BY number"
        rows = select_runs(self.database, unended, len(prefix), prefix)
        return [row.id for row in rows if is_abandoned(self.database, row)]

    def has_session(self, owner: str, name: str) -> bool:
        name = storable(name)
        return bool(sessions.last_turn(self.database, owner, name) or sessions.open_runs(self.database, owner, name))

    def count_records(self, row: RunRow) -> int:
        return int(self.database.query("SELECT count(*) FROM records WHERE run = ?", row.number)[0][0])

    def ended_run(self, row: RunRow, past: Past) -> Run:
        if past.unreadable:
            raise past.unreadable
        return Run(row.id, row.status, past.scope.steps, past.scope.variables.snapshot(), past.usage)

    def require_fit(self, row: RunRow, past: Past) -> None:
        agents = past.definition.agents
        start = past.restart[0] if past.restart else row.start
        if start not in agents:
            raise cannot_go_on(row.id, f"it starts at {start!r}, which is gone. {nearest(start, agents)}")
        if past.misfit:
            raise cannot_go_on(row.id, past.misfit)

    async def reopen(self, scope: Scope, row: RunRow, past: Past, restart_at: str | None = None) -> Recorder | None:
        """Take over a run that nobody is working on. None if it has changed since it was read."""
        database, lease, numbers = self.database, Lease(row.id, epoch=row.epoch + 1), list[int | None]()
        if is_held(database, row) or row.id in database.leases.held:
            raise still_running(row._replace(lease=row.lease or database.leases.token))
        position, token = self._pasts.get(row.id, (0, -1))[1], database.leases.token
        take = (
            f"UPDATE runs SET status = 'running', lease = ?, epoch = ?, expires = {database.now} + ? WHERE number = ?"
        )

        def work() -> None:
            numbers.clear()
            later = "SELECT 1 FROM records WHERE run = ? AND rowid > ? AND kind <> 'correction' LIMIT 1"
            if look_up_run(database, row.id, locking=True) == row and not database.query(later, row.number, position):
                database.query(take, token, lease.epoch, database.leases.seconds, row.number)
                numbers.append(row.number)

        chat = self.session_of(row)
        scope.run.conversation = chat.conversation if chat else sessions.given_messages(self.database, row)
        past.restore(scope)
        await self._with_lease(lease, Write(work=work, locks=session_lock(row)), numbers)
        if not lease.number:
            return None
        if isinstance(scope.run.cache, RunCache):
            scope.run.cache.already_used(past.reused)
        scope.run.notes = change_note(row.definition, self.digest(scope.definition), past)
        recorder = self._recorder(row, lease, scope, self.classes(scope.definition), past, chat)
        return await self._restarted(recorder, restart_at) if restart_at else recorder

    async def _restarted(self, recorder: Recorder, agent: str) -> Recorder:
        """End the step under way as a failed one that hands off to `agent`, which learns what its tools did."""
        scope, row, past = recorder.scope, recorder.row, recorder.past
        assert past
        calls = tool_calls_in(past.open, past.decoder)
        told = scope.variables.get(TOOL_MESSAGES, [])
        delta: Any = [("set", TOOL_MESSAGES, [*told, *as_messages(calls, past.decoder)])] if calls else []
        name = (scope.steps[-1].hand_off.next_agent if scope.steps else row.start) or agent
        step = Step(scope.next_address, name, {}, {}, delta, HandOffRequest(agent), error=f"Restarted at {agent!r}.")
        step.started, step.notes = time.time(), (Note(RESTARTED, f"The step was given up for {agent!r}."),)
        try:
            recorder.add_step(scope, step, restart=calls)
            await recorder.secure()
        except BaseException:
            self.database.leases.drop(recorder.lease, is_released=False)
            raise
        _, past = self.read(row.id, scope.definition)
        past.restore(scope)
        row = row._replace(status="interrupted")
        return self._recorder(row, recorder.lease, scope, self.classes(scope.definition), past, self.session_of(row))

    def _recorder(
        self,
        row: RunRow,
        lease: Lease,
        scope: Scope,
        classes: Classes,
        past: Past | None,
        chat: sessions.Session | None,
    ) -> Recorder:
        recorder = Recorder(self.database, row, lease, scope, classes, past)
        if chat:
            recorder.chains = chat.chains.copy()
        if past or chat or not self.database.is_durable:
            recorder.closing = partial(self._closing, chat)
        return recorder

    def _closing(self, chat: sessions.Session | None, recorder: Recorder, run: Run, status: str) -> Callable[[], None]:
        database, row, scope, turn = self.database, recorder.row, recorder.scope, None
        if chat and status in ENDED and not row.forked_from:
            finished = finish_turn(scope.run.conversation or chat.conversation, scope.definition, scope.input, run)
            turn = sessions.write_turn(finished, recorder.chains)
            chat.next_chains = turn[0], recorder.chains
        if status in ENDED:
            self._pasts.pop(row.id, None)
        definition = self.digest(scope.definition)

        def work() -> None:
            if chat and turn:
                sessions.add_turn(database, row, *turn)
            elif status in ("failed", "refused"):
                self.add_unfinished_turn(row)
            if status in ENDED and row.definition != definition:
                update_run(database, row.number, definition=definition)
            # In memory, a run is kept only while someone may come back to it.
            if not database.is_durable and (status in ENDED or (status != "paused" and not recorder.past)):
                self._discard(row)

        return work

    def _discard(self, row: RunRow) -> None:
        upkeep.delete_runs(self.database, [row.number])
        # Seldom enough to cost little, and never while a run may be about to refer to one.
        if len(self.database.leases.held) <= 1 and upkeep.count_blobs(self.database) > 2 * self._blobs_in_use:
            upkeep.drop_unused_blobs(self.database)
            self._blobs_in_use = upkeep.count_blobs(self.database)

    def add_unfinished_turn(self, row: RunRow, is_withdrawn: bool = False) -> None:
        """Tell the session what a run's tools did before it stopped, and any question that the user passed over."""
        if row.session and not row.forked_from:
            history, decoder = History(self.database, row.id), Decoder(self.database.blob, None)
            if messages := unfinished_turn(history, decoder, history.pending(decoder) if is_withdrawn else ()):
                latest = sessions.last_turn(self.database, row.owner, row.session)
                agents = sessions.read_session(self.database, row.owner, row.session, latest).conversation.active_agents
                sessions.add_turn(self.database, row, *sessions.write_turn(Finished(messages, agents, {})))

    async def cancel(self, run_id: str, error: str | None = None, *, withdraw: bool = False) -> bool:
        """End a run that has not ended, whoever holds it: as cancelled, or with `error`. Says whether it did."""
        database, ended = self.database, list[RunRow]()
        status = "failed" if error else "cancelled"

        def work() -> None:
            ended.clear()
            row = look_up_run(database, run_id, locking=True)
            if row and row.status in (("paused",) if withdraw else ("running", "paused", "interrupted")):
                self.add_unfinished_turn(row, withdraw)
                ending = {"status": status, "s": 0, "pending": []} | ({"error": error} if error else {})
                database.insert("records(run, kind, address, body)", [(row.number, "end", "", dumps(ending))])
                now, why = time.time(), storable(error or "Cancelled.")
                update_run(database, row.number, status=status, lease=None, epoch=row.epoch + 1, updated=now, error=why)
                update_run(database, row.number, calls=None)
                ended.append(row)

        await database.writer.write(Write(work=work, locks=session_lock(find_run(database, run_id))))
        if ended and (lease := database.leases.held.get(run_id)):
            lease.lose(status)
        if ended and not database.is_durable:
            self._discard(ended[0])
        return bool(ended)

    def fork(
        self, run_id: str, fork_id: str, step: int | str, values: Mapping[str, Any], definition: Definition
    ) -> None:
        """Copy the steps before `step` into a new run, which is then ready to be reopened."""
        history, encoder = History(self.database, run_id), Encoder(self.classes(definition))
        index = step_index(history, step)
        kept = [
            r
            for r in history.records
            if r.kind == "messages" or (r.address and int(r.address.partition("/")[0]) < index)
        ]
        (past := Past(definition, self.decoder(definition), history.input)).extend(kept)
        self.require_fit(history.row, past)
        input = history.input
        if index == 0:
            input = input | encoder.fields(values)
        else:
            last = history.steps[str(index - 1)]
            last["delta"] = [*last.get("delta", ()), *write_delta((("set", *pair) for pair in values.items()), encoder)]
            if lent := last["to"].get("add_values"):
                kept_lent = self.decoder(definition).field("add_values", lent).items()
                last["to"]["add_values"] = encoder.field("add_values", {n: v for n, v in kept_lent if n not in values})
            last["forked_in"] = [*last.get("forked_in", ()), *values]
        old, now = history.row, time.time()
        row = RunRow(0, fork_id, old.flock, old.start, dumps(input), "running", now, now, old.owner, forked_from=run_id)
        row = row._replace(session=old.session, last_turn=old.last_turn, definition=self.digest(definition))
        with self.database.transaction():
            self.database.add_blobs(encoder.blobs)
            number = add_run(self.database, row)
            copies = [(number, kind, address, 1, dumps(body)) for kind, address, _, body in kept]
            self.database.insert("records(run, kind, address, copied, body)", copies)

    def session_of(self, row: RunRow) -> sessions.Session | None:
        """The session as the run found it."""
        return sessions.read_session(self.database, row.owner, row.session, row.last_turn or 0) if row.session else None

    def step_cache(self, definition: Definition, owner: str | None, session: str | None) -> RunCache:
        return RunCache(self.database, self.classes(definition), owner, session)

    def classes(self, definition: Definition) -> Classes:
        return self._about(definition)[1]

    def digest(self, definition: Definition) -> str:
        return self._about(definition)[2]

    def decoder(self, definition: Definition) -> Decoder:
        return Decoder(self.database.blob, self.classes(definition))

    def _about(self, definition: Definition) -> tuple[Any, Classes, str]:
        """Worked out again only after an edit, which gives the flock a new mapping of agents."""
        known, parts = self._known, (definition.agents, definition.model, *definition.modules)
        if len(parts) != len(known[0]) or not all(map(operator.is_, parts, known[0])):
            self._known = known = parts, classes_of_flock(definition), definition_digest(definition)
        return known


def change_note(begun_with: str | None, now: str, past: Past) -> tuple[Note, ...]:
    """For the next step, if it is the first under this definition."""
    text = f"The flock's definition has changed since the run began: it was {begun_with}, and is now {now}."
    return () if begun_with in (None, now) or text in past.noted else (Note("definition_changed", text),)


def _taken(run_id: str) -> JournalError:
    return JournalError(f"The journal already has a run {run_id!r}. Resume it, or choose another id.")
