"""A run's row: who holds it, whose it is, and how far it has got."""

from __future__ import annotations

from typing import NamedTuple

from flock.messages import Usage
from flock.results import ENDED, Status

FORMAT = 3


class RunRow(NamedTuple):
    """One row of the table `runs`."""

    number: int
    id: str
    flock: str
    start: str
    input: str = "{}"
    """The body of its `InputRecord`."""
    status: Status = "running"
    """It stays `running` if its process stops or is interrupted. Nobody holds its lease then."""
    created: float = 0.0
    updated: float = 0.0
    owner: str = ""
    lease: str | None = None
    epoch: int = 0
    expires: float | None = None
    batch: str | None = None
    line: int | None = None
    """Its row's number in the batch's file."""
    forked_from: str | None = None
    session: str | None = None
    last_turn: int | None = None
    """The session's latest turn when the run began."""
    format: int = FORMAT
    """Of the release that began it."""
    definition: str | None = None
    """A digest of the flock that began or finished it."""
    error: str | None = None
    cause: str | None = None
    """Equal for failures that differ only in their values."""
    unreadable: int = 0
    """1 for a batch's row that could not be run."""
    has_deps: int = 0
    """1 if it was given `deps` of its own."""
    due: float | None = None
    """From when on it is to be woken. It stays set until the woken run has ended or paused again."""
    sample: int = 0
    """How many equal rows came before it in its batch."""
    is_evaluation: int = 0
    """1 if it scores the flock, and so is neither traffic nor an example to learn from."""
    is_dropped: int = 0
    """1 if its batch has since been run without its row, as when the row was corrected."""
    awaits: str | None = None
    """The key of the tool call that it sees through, if it follows up an approval in the background."""
    steps: int | None = None
    seconds: float | None = None
    calls: int | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    cost: float | None = None
    cached_tokens: int | None = None

    @property
    def usage(self) -> Usage | None:
        """None if it must be counted from the records."""
        if self.calls is None or self.status == "running":
            return None
        return Usage(self.calls, self.input_tokens or 0, self.output_tokens or 0, self.cost, self.cached_tokens or 0)

    @property
    def takes_no_more_steps(self) -> bool:
        return self.status in ENDED or self.is_closed

    @property
    def is_closed(self) -> bool:
        """Whether it can never go on. Release 0.1 let a cancelled run be resumed."""
        return bool(self.unreadable) or (self.status == "cancelled" and self.format > 1)

    @property
    def has_call_records(self) -> bool:
        """Whether all its calls are on record as such, as they are since format 3."""
        return self.format > 2

    @property
    def has_shared_count(self) -> bool:
        """Whether its addresses are those of release 0.1."""
        return self.format == 1
