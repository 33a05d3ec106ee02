"""The questions that people have yet to answer."""

from __future__ import annotations

from flock.engine.run.questions import is_due
from flock.journal.format.codec import Decoder
from flock.journal.format.records import EndRecord, QuestionRecord
from flock.journal.format.rows import RunRow
from flock.journal.read.log import RunLog
from flock.journal.storage import Database
from flock.journal.storage.records import select_records
from flock.journal.storage.runs import paused_runs
from flock.results import Question


def open_questions(database: Database, flock: str, owner: str | None, decoder: Decoder) -> list[Question]:
    """Oldest first. It reads only the runs that are paused."""
    found = []
    for row in paused_runs(database, flock, owner):
        log = questions_of(database, row, decoder)
        still_open = (question for question in log.pending if question.is_for_people and not is_due(question))
        found += [(log.questions[question.id].asked or row.updated, question) for question in still_open]
    return [question for _, question in sorted(found, key=lambda pair: pair[0])]


def questions_of(database: Database, row: RunRow, decoder: Decoder) -> RunLog:
    """A log with only a run's questions and endings, which say what is `pending`."""
    log = RunLog(row, decoder)
    for kind in (QuestionRecord, EndRecord):
        log.extend(record for _, record in reversed(select_records(database, kind, run_id=row.id)))
    return log
