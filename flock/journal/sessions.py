"""Conversations across runs. A turn is kept apart from its run, so pruning runs forgets nothing."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from flock.engine.llm.history import Conversation, Finished
from flock.errors import InputError
from flock.journal.codec import Decoder, Encoder, dumps
from flock.journal.growth import PromptChains
from flock.journal.history import History
from flock.journal.records import without_files
from flock.journal.rows import RunRow, is_held, parse, select_runs
from flock.journal.storage import Database

MAX_TURNS = 5000
"""How many of a session's latest turns a run reads."""
_CHARACTERS_KEPT = 100_000_000


@dataclass(slots=True)
class Session:
    """A conversation as of one turn."""

    conversation: Conversation = field(default_factory=Conversation)
    last_turn: int = 0
    last_body: str = ""
    characters: int = 0
    chains: PromptChains = field(default_factory=PromptChains)
    """The prompts of its last run, whose stored links its turns keep from being pruned."""
    next_chains: tuple[str, PromptChains] | None = None
    """Those of the run that follows, which count once its turn is found to be stored."""


class _Remembered:
    """The sessions that this process has read lately, so that a turn costs the same however many came before."""

    def __init__(self) -> None:
        self._sessions: dict[Any, Session] = {}
        self._characters = 0
        self._lock = threading.Lock()

    def take(self, key: Any) -> Session | None:
        with self._lock:
            session = self._sessions.pop(key, None)
            self._characters -= session.characters + 1000 if session else 0
        return session

    def keep(self, key: Any, session: Session) -> None:
        self.take(key)
        with self._lock:
            self._sessions[key], self._characters = session, self._characters + session.characters + 1000
            while self._characters > _CHARACTERS_KEPT and len(self._sessions) > 1:
                self._characters -= self._sessions.pop(next(iter(self._sessions))).characters + 1000


_remembered = _Remembered()


def last_turn(database: Database, owner: str, name: str) -> int:
    latest = "SELECT number FROM turns WHERE owner = ? AND session = ? ORDER BY number DESC LIMIT 1"
    return next((number for (number,) in database.query(latest, owner, name)), 0)


def read_session(database: Database, owner: str, name: str, last: int | None = None) -> Session:
    """The session up to that turn, or whole."""
    last = last_turn(database, owner, name) if last is None else last
    key, turns = _key(database, owner, name), "FROM turns WHERE owner = ? AND session = ? AND number <= ?"
    rows, known = [], _remembered.take(key)
    if known and known.last_turn and len(known.conversation.turns) < 2 * MAX_TURNS:
        since = f"SELECT number, body {turns} AND number >= ? ORDER BY number"
        rows = database.query(since, owner, name, last, known.last_turn)
    if known and rows and tuple(rows[0]) == (known.last_turn, known.last_body):
        session, rows = replace(known), rows[1:]
    else:
        rows = database.query(f"SELECT number, body {turns} ORDER BY number DESC LIMIT ?", owner, name, last, MAX_TURNS)
        total = database.query(f"SELECT count(*) {turns}", owner, name, last)[0][0] if len(rows) == MAX_TURNS else 0
        session, rows = Session(Conversation(first=max(total - MAX_TURNS, 0))), rows[::-1]
    decoder = Decoder(database.blob, None)
    for number, body in rows:
        session.last_turn, session.last_body = number, body
        finished = _read_turn(parse(database, session.last_body, {"messages"}), decoder)
        if session.next_chains and session.next_chains[0] == session.last_body:
            session.chains = session.next_chains[1]
        session.conversation = session.conversation.after(finished)
        session.characters += sum(len(str(message.get("content"))) + 200 for message in finished.messages)
    _remembered.keep(key, session)
    return session


def given_messages(database: Database, row: RunRow) -> Conversation | None:
    """What the run's caller gave as `messages`."""
    for kind, body in database.query("SELECT kind, body FROM records WHERE run = ? ORDER BY rowid LIMIT 2", row.number):
        if kind == "messages":
            stored = parse(database, body, {"turns"})["turns"]
            return Conversation(**Decoder(database.blob, None).field("messages", stored))
    return None


def _read_turn(body: dict[str, Any], decoder: Decoder) -> Finished:
    if "path" in body:  # Format 1 did not note who passed the customer on.
        return Finished(body["messages"], ["", *body["path"]], {})
    return Finished(decoder.field("turn", body["messages"]), body["agents"], decoder.fields(body.get("values", {})))


def write_turn(finished: Finished, chains: PromptChains | None = None) -> tuple[str, dict[str, bytes]]:
    encoder = Encoder(None)
    body = {"agents": finished.active_agents, "messages": encoder.whole(list(map(without_files, finished.messages)))}
    body |= {"values": encoder.fields(finished.values)} if finished.values else {}
    body |= {"keeps": list(chains.ends.values())} if chains and chains.ends else {}
    return dumps(body), encoder.blobs


def add_turn(database: Database, row: RunRow, body: str, blobs: dict[str, bytes]) -> None:
    """It takes the place of what the same run left when it failed, if no turn has come since."""
    assert row.session
    if (last := last_turn(database, row.owner, row.session)) != (row.last_turn or 0):
        database.query("DELETE FROM turns WHERE number = ? AND run = ?", last, row.number)
    database.add_blobs(blobs)
    database.insert("turns(owner, session, run, body)", [(row.owner, row.session, row.number, body)])


def open_runs(database: Database, owner: str, name: str) -> Sequence[RunRow]:
    """The session's runs that are under way, paused, or were cut off."""
    unended = "session = ? AND owner = ? AND status IN ('running', 'paused', 'interrupted') AND forked_from IS NULL"
    return select_runs(database, unended, name, owner)


def is_busy(database: Database, owner: str, name: str) -> bool:
    return any(row.status == "paused" or is_held(database, row) for row in open_runs(database, owner, name))


def paused_error(database: Database, row: RunRow) -> InputError:
    run = History(database, row.id).run(Decoder(database.blob, None))
    asked = "; ".join(question.question for question in run.pending)
    ways = f"Answer with resume({row.id!r}, ...) first, or send the message with withdraw=True"
    error = InputError(f"Session {row.session!r} is paused. {ways}: {asked}")
    error.run = run
    return error


def forget(database: Database, owner: str, name: str) -> None:
    database.query("DELETE FROM turns WHERE owner = ? AND session = ?", owner, name)
    _remembered.take(_key(database, owner, name))


def _key(database: Database, owner: str, name: str) -> Any:
    return database.name if database.is_durable else database.leases.token, owner, name
