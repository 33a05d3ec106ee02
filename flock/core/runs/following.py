"""A run's events for those who follow it: the recorded ones from the journal, and live ones in between."""

from __future__ import annotations

import asyncio
import time
from collections import deque
from collections.abc import AsyncIterator, Callable
from weakref import WeakSet

from flock.common.threads import in_thread
from flock.core.runs.screening import screened
from flock.core.runs.service import RunService
from flock.events import Discarded, Event, Partial, ReasoningDelta, RunStarted, StepStarted, TextDelta, ToolCalled
from flock.journal.format.rows import RunRow
from flock.journal.read.events import Numbered, events_of
from flock.journal.read.log import RunLog

POLL_SECONDS = 0.5
"""How often to look at a run that another process may be working on."""
_QUIET_SECONDS = 15
_MOST_LIVE_EVENTS = 10_000
_TEXT = (TextDelta, ReasoningDelta, Partial)
_UNRECORDED = (*_TEXT, StepStarted, ToolCalled, Discarded)


class Follower:
    """One client's share of a run's live events."""

    def __init__(self) -> None:
        self.has_records = True
        """Whether the journal may hold something new. Text alone is no reason to look."""
        self.live: deque[Event] = deque(maxlen=_MOST_LIVE_EVENTS)
        self.news = asyncio.Event()

    def live_before(self, recorded: Event) -> list[Event]:
        """Take the live events up to the last that announced this one, a part of it, or a step around it."""
        if isinstance(recorded, RunStarted):
            return []
        at = recorded.address
        related = (
            n for n, event in enumerate(self.live, 1) if at.is_within(event.address) or event.address.is_within(at)
        )
        return [self.live.popleft() for _ in range(max(related, default=0))]


class Followers:
    """Those who follow a flock's runs from one event loop.

    With `is_screened`, for a flock with an output guard, they are shown no model's text that has not passed.
    `is_running` says whether more is to be expected of a run.
    """

    def __init__(
        self, service: RunService, is_screened: Callable[[], bool], is_running: Callable[[RunRow], bool]
    ) -> None:
        self.closed = False
        self._service, self._is_screened, self._is_running = service, is_screened, is_running
        self._of_run: dict[str, WeakSet[Follower]] = {}

    def tell(self, event: Event) -> None:
        for follower in self._of_run.get(event.run_id, ()):
            if isinstance(event, _UNRECORDED):
                follower.live.append(event)
            follower.has_records |= not isinstance(event, _TEXT)
            follower.news.set()

    def attach(self, run_id: str, follower: Follower) -> None:
        """Before the run is under way, so that it misses nothing. It hears of the run for as long as it exists."""
        self._of_run.setdefault(run_id, WeakSet()).add(follower)

    def wake(self, run_id: str) -> None:
        for follower in self._of_run.get(run_id, ()):
            follower.has_records = True
            follower.news.set()
        if not self._of_run.get(run_id, True):
            del self._of_run[run_id]

    def close(self) -> None:
        self.closed = True
        for run_id in list(self._of_run):
            self.wake(run_id)

    async def follow(self, run_id: str, after: int, follower: Follower | None = None) -> AsyncIterator[Numbered | None]:
        """The events after that number, until the run ends or pauses. None is a sign of life, after a silence."""
        follower, spoke, is_running = follower or Follower(), time.monotonic(), True
        log: RunLog | None = None
        self.attach(run_id, follower)
        try:
            while is_running and not self.closed:
                follower.news.clear()
                ready: list[Numbered | None] = []
                if follower.has_records:
                    follower.has_records = False
                    if not (row := self._service.store().row(run_id)):
                        return
                    is_running, log = self._is_running(row), log or self._service.log(row)
                    for number, event in await self.recorded(log, row, after):
                        ready += (*((None, live) for live in follower.live_before(event)), (number, event))
                    after = max(after, len(log.records))
                if not (follower.has_records and is_running):  # Or they might overtake what has just been recorded.
                    ready += ((None, live) for live in follower.live)
                    follower.live.clear()
                for each in ready or ([None] if time.monotonic() - spoke > _QUIET_SECONDS else []):
                    yield each
                    spoke = time.monotonic()
                try:
                    async with asyncio.timeout(POLL_SECONDS if is_running else 0):
                        await follower.news.wait()
                except TimeoutError:
                    follower.has_records = True
        finally:
            self._of_run.get(run_id, WeakSet()).discard(follower)
            self.wake(run_id)

    async def recorded(self, log: RunLog, row: RunRow, after: int) -> list[Numbered]:
        """Read on in a run's log, in a thread since it may be large, and give its events that have a higher number."""

        def read() -> list[Numbered]:
            log.read_on(self._service.store().database, row)
            events = ((number, event) for number, event in events_of(log, after) if number)
            return [
                (number, shown)
                for number, event in events
                for shown in (screened(event) if self._is_screened() else [event])
            ]

        return await in_thread(read)  # type: ignore[no-any-return]
