"""Conversations across runs. A turn is kept apart from its run, so pruning runs forgets nothing."""

from __future__ import annotations

from collections.abc import Sequence

from flock.engine.llm.history import Turn
from flock.errors import InputError
from flock.journal.codec import Decoder, dumps
from flock.journal.database import Database
from flock.journal.history import History, RunRow, parse
from flock.journal.records import without_files

MAX_TURNS = 500
"""How many of a session's latest turns a run can see."""


class SessionBusy(Exception):
    """Another turn of the session has begun, or has ended since it was last looked at."""


def latest_turn(database: Database, session: str) -> tuple[int, list[str]]:
    """The number of the last turn, and the agents that held the floor in it. Raises unless a new one may begin."""
    under_way = "SELECT * FROM runs WHERE session = ? AND status IN ('running', 'paused') AND forked_from IS NULL"
    for row in map(RunRow._make, database.query(under_way, session)):
        if database.owners.is_working(row.owner, row.id):
            raise SessionBusy
        if row.status == "paused":
            run = History(database, row.id).run(Decoder(database.blob, None))
            asked = "; ".join(question.question for question in run.pending)
            error = InputError(f"Session {session!r} is paused. Answer with resume({row.id!r}, ...) first: {asked}")
            error.run = run
            raise error
    for number, body in database.query(
        "SELECT number, body FROM turns WHERE session = ? ORDER BY number DESC LIMIT 1", session
    ):
        return number, parse(database, body, {"path"})["path"]
    return 0, []


def turns_until(database: Database, session: str, last: int) -> list[Turn]:
    latest = "SELECT body FROM turns WHERE session = ? AND number <= ? ORDER BY number DESC LIMIT ?"
    return [
        parse(database, body, {"messages"})["messages"] for (body,) in database.query(latest, session, last, MAX_TURNS)
    ][::-1]


def add_turn(database: Database, session: str, path: Sequence[str], turn: Turn) -> None:
    body = {"path": list(dict.fromkeys(reversed(path)))[::-1], "messages": [without_files(message) for message in turn]}
    database.query("INSERT INTO turns VALUES (NULL, ?, ?)", session, dumps(body))
