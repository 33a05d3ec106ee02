"""How a run stops to ask a person something."""

from __future__ import annotations

from collections.abc import Sequence

from flock.errors import FlockError
from flock.results import Question


class Paused(BaseException):
    """Unwinds the run. Like cancellation it is no `Exception`, so an agent's `except` lets it pass."""

    def __init__(self, questions: Sequence[Question], rejected: FlockError | None = None) -> None:
        self.questions = questions
        self.rejected = rejected
        """Why an answer that was just given could not be used."""

    @classmethod
    def joined(cls, pauses: Sequence[Paused]) -> Paused:
        """One pause with the questions of all."""
        rejected = next((pause.rejected for pause in pauses if pause.rejected), None)
        return cls([question for pause in pauses for question in pause.questions], rejected)
