"""A flock's side of the journal: beginning, reopening and forking its runs."""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Mapping, Sequence
from typing import Any

from flock.engine.declare.definition import Definition
from flock.engine.llm.history import active_agents, turn_of
from flock.engine.run.scope import Scope
from flock.errors import JournalError, nearest
from flock.journal import sessions, upkeep
from flock.journal.cache import RunCache
from flock.journal.codec import Decoder, Encoder, digest, dumps
from flock.journal.database import Database
from flock.journal.declared import Classes, classes_of_flock
from flock.journal.exchange import Exchange
from flock.journal.fitting import changed, require_fit, step_index
from flock.journal.history import ENDED, History, RunRow, find_idle_run, find_run, parse
from flock.journal.recorder import Recorder
from flock.journal.records import read_reuse, write_delta
from flock.limits import Limits
from flock.messages import Usage
from flock.results import Question, Run


class Store:
    def __init__(self, path: str | None) -> None:
        self._database = Database(path)
        self._declared: tuple[object, Classes] = (None, {})
        self._blobs_in_use = 0
        self.waiting: dict[str, deque[object]] = {}
        """For each session, this flock's messages that wait for their turn, in order."""

    def begin(self, scope: Scope, start: str, batch_id: str | None, turn: tuple[str, int] | None) -> Recorder:
        """`turn` is a session, and the number of the turn that this run follows."""
        run_id, classes, database = scope.run.id, self.classes(scope.definition), self._database
        encoder, now, (session, last_turn) = Encoder(classes), time.time(), turn or (None, None)
        input, owner = dumps(encoder.fields(scope.input)), database.owners.token
        row = RunRow(0, run_id, scope.definition.name, start, input, "running", owner, now, now)
        row = row._replace(batch=batch_id, session=session, last_turn=last_turn)
        with database.transaction():
            if session and self.latest_turn(session)[0] != last_turn:
                raise sessions.SessionBusy
            return self._take(self._add_run(row, encoder), scope, None)

    def reopen(self, scope: Scope) -> Recorder:
        """Take a run over, if nobody is working on it and its records fit the flock."""
        run_id, database = scope.run.id, self._database
        with database.transaction():
            row, history = find_idle_run(database, run_id), History(database, run_id)
            require_fit(history, scope.definition, self._decoder(scope.definition))
            database.query(
                "UPDATE runs SET status = 'running', owner = ? WHERE number = ?", database.owners.token, row.number
            )
            if isinstance(scope.run.cache, RunCache):
                scope.run.cache.already_used(entry for body in history.steps.values() for entry in read_reuse(body))
            return self._take(row, scope, history)

    def _take(self, row: RunRow, scope: Scope, history: History | None) -> Recorder:
        database = self._database
        if row.session:
            scope.run.turns = sessions.turns_until(database, row.session, row.last_turn or 0)

        def on_end(run: Run) -> None:
            if row.session and not row.forked_from and run.status in ENDED:
                sessions.add_turn(database, row.session, active_agents(row.start, run), turn_of(scope.input, run))
            # In memory, a run is kept only while someone may come back to it.
            if not database.path and (run.status in ENDED or (run.status == "failed" and not history)):
                upkeep.delete_runs(database, [row.number])
                if upkeep.count_blobs(database) > 2 * self._blobs_in_use:  # Seldom enough to cost little.
                    upkeep.drop_unused_blobs(database)
                    self._blobs_in_use = upkeep.count_blobs(database)

        recorder = Recorder(database, row.id, row.number, self.classes(scope.definition), history, on_end)
        database.owners.active.add(row.id)
        return recorder

    def fork(
        self, run_id: str, fork_id: str, step: int | str, values: Mapping[str, Any], definition: Definition
    ) -> None:
        """Copy the steps before `step` into a new run, which is then ready to be reopened."""
        history, encoder = History(self._database, run_id), Encoder(self.classes(definition))
        index = step_index(history, step)
        require_fit(history, definition, self._decoder(definition), index)
        kept = [r for r in history.records if r.address and int(r.address.partition("/")[0]) < index]
        input = history.input
        if index == 0:
            input = input | encoder.fields(values)
        else:
            last = history.steps[str(index - 1)]
            last["delta"] = [*last.get("delta", ()), *write_delta((("set", *pair) for pair in values.items()), encoder)]
            if lent := last["to"].get("add_values"):
                kept_lent = self._decoder(definition).field("add_values", lent).items()
                last["to"]["add_values"] = encoder.field("add_values", {n: v for n, v in kept_lent if n not in values})
            last["forked_in"] = [*last.get("forked_in", ()), *values]
        now = time.time()
        row = history.row._replace(
            id=fork_id, input=dumps(input), status="running", owner=None, created=now, updated=now
        )
        with self._database.transaction():
            number = self._add_run(row._replace(batch=None, forked_from=run_id), encoder).number
            for kind, address, _, body in kept:
                self._database.query("INSERT INTO records VALUES (?, ?, ?, 1, ?)", number, kind, address, dumps(body))

    def beginning(self, run_id: str, definition: Definition) -> tuple[str, dict[str, Any], list[str]]:
        """A run's start agent and input, and the names that forks have set since."""
        row = find_run(self._database, run_id)
        if row.start not in definition.agents:
            raise changed(run_id, f"it starts at {row.start!r}, which is gone. {nearest(row.start, definition.agents)}")
        steps = History(self._database, run_id).top_steps if row.forked_from else []
        input = self._decoder(definition).fields(parse(self._database, row.input))
        return row.start, input, [name for _, body in steps for name in body.get("forked_in", ())]

    def own_limits(self, run_id: str) -> Limits | None:
        """The last limits that the run was given in place of its flock's."""
        latest = "SELECT body FROM records WHERE run = ? AND kind = 'limits' ORDER BY rowid DESC LIMIT 1"
        found = self._database.query(latest, find_run(self._database, run_id).number)
        return Limits(**parse(self._database, found[0][0])) if found else None

    def ended_run(self, run_id: str, definition: Definition) -> Run | None:
        if find_run(self._database, run_id).status not in ENDED:
            return None
        return History(self._database, run_id).run(self._decoder(definition))

    def pending(self, run_id: str) -> Sequence[Question]:
        return History(self._database, run_id).pending(Decoder(self._database.blob, None))

    def step_cache(self, definition: Definition) -> RunCache:
        return RunCache(self._database, self.classes(definition))

    def exchange(self, run_id: str) -> Exchange:
        return Exchange(self._database, run_id)

    def adopt(self, run_id: str, flock: str, start: str, input: str) -> Exchange:
        """Make room for a run that may have begun elsewhere."""
        now = time.time()
        with self._database.transaction():
            if not self.has(run_id):
                self._add_run(RunRow(0, run_id, flock, start, input, "running", None, now, now), Encoder(None))
        return self.exchange(run_id)

    def has(self, run_id: str) -> bool:
        return bool(self._database.query("SELECT 1 FROM runs WHERE id = ?", run_id))

    def row_id(self, batch_id: str, index: int, start: str, input: Mapping[str, Any]) -> str:
        """A row that was edited since, or starts elsewhere, gets another id, and so runs anew."""
        return f"{batch_id}-{index}-{digest([start, Encoder(None).fields(dict(sorted(input.items())))])[:8]}"

    def batch_usage(self, batch_id: str) -> Usage:
        return upkeep.usage(self._database, "batch", batch_id)

    def open_batch(self, key: str, new_id: str) -> str:
        """The id of the unfinished batch with this key, or else `new_id`, which then stands for it."""
        self._database.query("INSERT OR IGNORE INTO open_batches VALUES (?, ?)", key, new_id)
        return str(self._database.query("SELECT batch FROM open_batches WHERE key = ?", key)[0][0])

    def close_batch(self, key: str) -> None:
        self._database.query("DELETE FROM open_batches WHERE key = ?", key)

    def latest_turn(self, session: str) -> tuple[int, list[str]]:
        return sessions.latest_turn(self._database, session)

    def _add_run(self, row: RunRow, encoder: Encoder) -> RunRow:
        if self.has(row.id):
            raise JournalError(f"The journal already has a run {row.id!r}. Resume it, or choose another id.")
        self._database.write(f"INSERT INTO runs VALUES (NULL{', ?' * len(row[1:])})", row[1:], encoder.blobs)
        return row._replace(number=self._database.query("SELECT last_insert_rowid()")[0][0])

    def classes(self, definition: Definition) -> Classes:
        """Worked out again only after an edit, which gives the flock a new mapping of agents."""
        agents, classes = self._declared
        if agents is not definition.agents:
            self._declared = definition.agents, (classes := classes_of_flock(definition))
        return classes

    def _decoder(self, definition: Definition) -> Decoder:
        return Decoder(self._database.blob, self.classes(definition))
