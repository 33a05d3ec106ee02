"""Conversations across runs."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from flock.engine.llm.conversation import Conversation, Finished
from flock.errors import ConflictError
from flock.journal.format.codec import Decoder, dumps
from flock.journal.format.deltas import PromptChains
from flock.journal.format.entries import read_turn
from flock.journal.format.rows import RunRow
from flock.journal.storage import Database
from flock.journal.storage.custody import revision_of
from flock.journal.storage.runs import is_held, select_runs
from flock.journal.storage.turns import count_turns, last_flock, last_turn, read_turns

MAX_TURNS = 5000
"""How many of a session's latest turns a run reads."""
_CHARACTERS_KEPT = 100_000_000


class KeptTurn(NamedTuple):
    number: int
    marks: Sequence[str]
    active_agents: Sequence[str]


@dataclass(slots=True)
class Session:
    """A conversation as of one turn."""

    conversation: Conversation = field(default_factory=Conversation)
    kept: Sequence[KeptTurn] = ()
    """One for each of the conversation's turns."""
    last_turn: int = 0
    last_body: str = ""
    characters: int = 0
    revision: str = ""
    """That of the turns when it was read."""
    chains: PromptChains = field(default_factory=PromptChains)
    """The prompts of its last run, whose stored links its turns keep from being pruned."""
    next_chains: tuple[str, PromptChains] | None = None
    """Those of the run that follows, which count once its turn is found to be stored."""

    def add(self, finished: Finished) -> None:
        """The turn whose number is `last_turn`. Others may share its lists, so they are not changed in place."""
        if finished.replaces:
            turns = list(self.conversation.turns)
            kept = list(self.kept)
            for place in (place for place, turn in enumerate(kept) if turn.number == finished.replaces):
                turns[place] = finished.messages
                kept[place] = KeptTurn(self.last_turn, (), finished.active_agents)
            self.conversation = self.conversation.with_turns(turns)
            self.kept = kept
            finished = finished._replace(messages=())
        if finished.messages:
            self.kept = [*self.kept, KeptTurn(self.last_turn, finished.marks, finished.active_agents)]
        self.conversation = self.conversation.after(finished)


class _Remembered:
    """The sessions that this process has read lately, so that a turn costs the same however many came before."""

    def __init__(self) -> None:
        self.sessions: dict[Any, Session] = {}
        self.revisions: dict[str, str] = {}
        self._characters = 0
        self._lock = threading.Lock()

    def take(self, key: Any) -> Session | None:
        with self._lock:
            session = self.sessions.pop(key, None)
            self._characters -= session.characters + 1000 if session else 0
        return session

    def keep(self, key: Any, session: Session) -> None:
        self.take(key)
        with self._lock:
            self.sessions[key] = session
            self._characters += session.characters + 1000
            while self._characters > _CHARACTERS_KEPT and len(self.sessions) > 1:
                self._characters -= self.sessions.pop(next(iter(self.sessions))).characters + 1000


_remembered = _Remembered()


def read_session(database: Database, owner: str, name: str, last: int | None = None) -> Session:
    """The session up to that turn, or whole."""
    last = last_turn(database, owner, name) if last is None else last
    revision = drop_outdated(database)
    key = _name_of(database), owner, name
    rows = []
    known = _remembered.take(key)
    if known and known.revision == revision and known.last_turn and len(known.conversation.turns) < 2 * MAX_TURNS:
        rows = read_turns(database, owner, name, known.last_turn, last, MAX_TURNS)
    if known and rows and tuple(rows[0]) == (known.last_turn, known.last_body):
        session = replace(known)
        rows = rows[1:]
    else:
        rows = read_turns(database, owner, name, 0, last, MAX_TURNS)
        earlier = count_turns(database, owner, name, last) - MAX_TURNS if len(rows) == MAX_TURNS else 0
        session = Session(Conversation(first=earlier), revision=revision)
    decoder = Decoder(database.blob, None)
    for session.last_turn, session.last_body in rows:
        finished = database.parsed(read_turn, session.last_body, decoder)
        if session.next_chains and session.next_chains[0] == session.last_body:
            session.chains = session.next_chains[1]
        session.add(finished)
        session.characters += sum(len(str(message.get("content"))) + 200 for message in finished.messages)
    _remembered.keep(key, session)
    return session


def session_of(database: Database, row: RunRow, is_now: bool = False) -> Session | None:
    """The session as the run found it, or as it `is_now`."""
    last = None if is_now else row.last_turn or 0
    return read_session(database, row.owner, row.session, last) if row.session else None


def open_runs(database: Database, owner: str, name: str) -> list[RunRow]:
    """The session's runs that are under way, paused, or were cut off, oldest first. Follow-ups count while at work."""
    rows = select_runs(database, session=name, owner=owner, status=["running", "paused"])
    return [row for row in rows if not row.forked_from and (not row.awaits or is_held(database, row))][::-1]


def takes_turn(row: RunRow) -> bool:
    """Whether to resume it is to begin a new turn of its session."""
    return bool(row.awaits) and row.status == "paused"


def is_at_work(database: Database, row: RunRow) -> bool:
    """Whether a turn of its session is under way."""
    return any(is_held(database, other) for other in open_runs(database, row.owner, row.session or ""))


def is_free(database: Database, row: RunRow) -> bool:
    """Whether this turn may begin: no other is open, and none has ended since it read its session.

    A follow-up does not wait for a turn that has paused.
    """
    assert row.session
    for other in open_runs(database, row.owner, row.session):
        if is_held(database, other) or (other.status == "paused" and not row.awaits):
            return False
    return last_turn(database, row.owner, row.session) == row.last_turn


def lock_of(owner: str, name: str) -> str:
    return dumps([owner, name])


def require_own(database: Database, owner: str, name: str, flocks: Sequence[str]) -> None:
    """Raise unless the session is new, or was last continued by one of these flocks."""
    for flock in (last_flock(database, owner, name), *(row.flock for row in open_runs(database, owner, name))):
        require_among(flocks, flock, f"The session {name!r}")


def require_among(flocks: Sequence[str], flock: str | None, what: str) -> None:
    """`flocks` are the name of the one that asks, and then those that it shares with."""
    if flock is not None and flock not in flocks:
        fix = (
            f"Choose another name for it. If this flock is meant to read it, give it shares_with=[{flock!r}]. "
            f"If it was renamed, call Journal(...).rename_flock({flock!r}, {flocks[0]!r}) once."
        )
        raise ConflictError(f"{what} belongs to the flock {flock!r}, not to {flocks[0]!r}. {fix}")


def drop_outdated(database: Database) -> str:
    """Drop this process's copies of a journal's sessions if any process has deleted turns. Gives their revision."""
    journal = _name_of(database)
    revision = revision_of(database, "turns")
    if _remembered.revisions.get(journal, "") != revision:
        _remembered.revisions[journal] = revision
        for key in list(_remembered.sessions):
            if key[0] == journal:
                _remembered.take(key)
    return revision


def _name_of(database: Database) -> str:
    return database.name if database.is_durable else database.leases.token
