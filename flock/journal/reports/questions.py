"""The questions that people have yet to answer."""

from __future__ import annotations

from flock.journal.format.codec import Decoder
from flock.journal.format.records import EndRecord, QuestionRecord
from flock.journal.read.log import RunLog
from flock.journal.storage import Database
from flock.journal.storage.records import select_records
from flock.journal.storage.runs import paused_runs
from flock.results import Question


def open_questions(database: Database, flock: str, owner: str | None, decoder: Decoder) -> list[Question]:
    """Oldest first. It reads only the runs that are paused, and of those only their questions and endings."""
    found = []
    for row in paused_runs(database, flock, owner):
        log = RunLog(row, decoder)
        for kind in (QuestionRecord, EndRecord):
            log.extend(record for _, record in reversed(select_records(database, kind, run_id=row.id)))
        found += [(log.questions[question.id].asked or row.updated, question) for question in log.pending]
    return [question for _, question in sorted(found, key=lambda pair: pair[0])]
