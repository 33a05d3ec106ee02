"""What the viewer's own runs are writing, which the journal has only once a reply is whole."""

from __future__ import annotations

from flock.events import Discarded, Event, Partial, StepStarted, TextDelta


class Live:
    def __init__(self) -> None:
        self.version = 0
        self.answers: dict[str, str | dict[str, object]] = {}
        """By run: the text or the outputs so far."""

    def hear(self, event: Event) -> None:
        so_far, is_own = self.answers.get(event.run_id, ""), event.address.count("/") <= 1
        if isinstance(event, TextDelta) and event.is_answer and isinstance(so_far, str):
            self.answers[event.run_id] = so_far + event.text
        elif isinstance(event, Partial) and is_own:
            self.answers[event.run_id] = event.value
        elif isinstance(event, Discarded | StepStarted) and is_own:
            self.answers.pop(event.run_id, None)
        self.version += 1

    def forget(self, run_id: str) -> None:
        self.answers.pop(run_id, None)
        self.version += 1
