"""Which question an answer is for. That is settled once, by what its giver saw, before the run is touched."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING, Any

from flock.engine.run.questions import is_due
from flock.errors import ConflictError, InputError, shorten
from flock.results import Question, Run

if TYPE_CHECKING:
    from flock.journal.read.log import RunLog

What = Question | Run | str
"""A question, a run as someone has seen it, or a run's id."""


def run_id_of(what: What) -> str:
    return what.run_id if isinstance(what, Question) else what.id if isinstance(what, Run) else what


def bound_answers(what: What, answer: Any, log: RunLog) -> dict[str, Any]:
    """The answers by question id."""
    if answer is None:
        if isinstance(what, Question):
            raise InputError(
                f"Give the answer to {shorten(what.question, 200)!r}. For one with no fields, that is {{}}."
            )
        return {}
    if isinstance(answer, Mapping) and answer and all(key in log.questions for key in answer):
        if isinstance(what, Question) and answer.keys() != {what.id}:
            raise InputError(f"The answer names another question than {what.id!r}.")
        return dict(answer)
    if isinstance(what, Question):
        return {what.id: answer}
    shown = what.pending if isinstance(what, Run) else log.read_questions(log.questions)
    seen = [asked.id for asked in shown if asked.is_for_people]
    if len(seen) == 1:
        return dict.fromkeys(seen, answer)
    if not (seen and (pending := [asked for asked in log.pending if asked.is_for_people])):
        raise ConflictError(f"Run {log.row.id} has no open question, so there is nothing to answer.")
    listed = "; ".join(f"{asked.id!r}: {shorten(asked.question, 100)}" for asked in pending[:20])
    write = f"resume(question, answer), or resume({log.row.id!r}, {{{pending[0].id!r}: answer}})"
    raise InputError(
        f"Run {log.row.id} has asked {len(seen)} questions, so say which this answers: {write}. Open are {listed}"
    )


def require_nothing_deferred(log: RunLog) -> None:
    """Going on without its batch would ask the model live, and so pay twice."""
    is_waiting = log.ending and log.ending.status in ("paused", "running")
    if is_waiting and any(log.questions[id].what == "model" for id in log.waits_on):
        fix = "Run its batch again as deferred. With a deadline of 0, that cancels what is out and asks it live."
        refusal = ConflictError(f"Run {log.row.id} waits for a provider's batch. {fix}")
        refusal.affects_all = True
        raise refusal


def require_open(answers: Collection[str], log: RunLog) -> None:
    """They may be while the run works on another's answer."""
    for id in answers:
        for asked in log.read_questions([id] if id in log.questions else []):
            if not asked.is_for_people:
                how = "Send it with `signal`." if asked.signal else "`wake` continues the run when it is due."
                raise InputError(f"{id!r} of run {log.row.id} is no question for a person. {asked.question} {how}")
            if log.answers[id].is_expired if id in log.answers else is_due(asked):
                raise ConflictError(f"The question {id!r} of run {log.row.id} has expired.")
        if answered := log.answers.get(id):
            by = f" by {answered.by}" if answered.by else ""
            raise ConflictError(f"The question {id!r} of run {log.row.id} has been answered already{by}.")
        if id not in log.waits_on or log.row.status not in ("paused", "running"):
            raise ConflictError(f"Run {log.row.id} has no open question {id!r}, so there is nothing to answer.")
