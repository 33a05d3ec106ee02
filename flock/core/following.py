"""A run's events for those who follow it: the recorded ones from the journal, and live ones in between."""

from __future__ import annotations

import asyncio
import time
from collections import deque
from collections.abc import AsyncIterator
from dataclasses import fields
from weakref import WeakSet

from flock.core.reading import RunReader
from flock.events import Discarded, Event, Partial, ReasoningDelta, StepStarted, TextDelta, ToolCalled
from flock.journal.events import RunEvent
from flock.journal.rows import RunRow

POLL_SECONDS = 0.5
"""How often to look at a run that another process may be working on."""
_QUIET_SECONDS = 15
_MOST_LIVE_EVENTS = 10_000
_LIVE = {
    StepStarted: "step_started",
    TextDelta: "text_delta",
    ToolCalled: "tool_called",
    Partial: "partial",
    ReasoningDelta: "reasoning_delta",
    Discarded: "discarded",
}


class Follower:
    """One client's share of a run's live events."""

    def __init__(self) -> None:
        self.has_records = True
        """Whether the journal may hold something new. Text alone is no reason to look."""
        self.live: deque[RunEvent] = deque(maxlen=_MOST_LIVE_EVENTS)
        self.news = asyncio.Event()

    def live_before(self, recorded: RunEvent) -> list[RunEvent]:
        """Take the live events up to the last that announced this one, a part of it, or a step around it."""
        if recorded.name == "run_started":
            return []
        at = f"{recorded.address}/"
        related = (
            index
            for index, event in enumerate(self.live, 1)
            if at == "/" or at.startswith(f"{event.address}/") or event.address.startswith(at)
        )
        return [self.live.popleft() for _ in range(max(related, default=0))]


class Followers:
    def __init__(self, reader: RunReader) -> None:
        self.closed = False
        self._reader = reader
        self._of_run: dict[str, WeakSet[Follower]] = {}

    def tell(self, event: Event) -> None:
        for follower in self._of_run.get(event.run_id, ()):
            if name := _LIVE.get(type(event)):
                data = {f.name: getattr(event, f.name) for f in fields(event) if f.name not in ("run_id", "address")}
                follower.live.append(RunEvent(name, event.address, data))
            follower.has_records |= not isinstance(event, TextDelta | ReasoningDelta | Partial)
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

    async def follow(self, run_id: str, after: int, follower: Follower | None = None) -> AsyncIterator[RunEvent | None]:
        """Until the run ends or pauses. None is a sign of life, after a silence."""
        follower, spoke, is_running = follower or Follower(), time.monotonic(), True
        self.attach(run_id, follower)
        try:
            while is_running and not self.closed:
                follower.news.clear()
                ready: list[RunEvent | None] = []
                if follower.has_records:
                    follower.has_records, row = False, self._reader.row(run_id)
                    # It is read before the events, so they include the ending.
                    is_running = row is not None and self._reader.status(row) == "running"
                    for event in await self._reader.events(row, after) if row else ():
                        ready += (*follower.live_before(event), event)
                        after = event.id or after
                if not (follower.has_records and is_running):  # Or they might overtake what has just been recorded.
                    ready += follower.live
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

    async def has_more(self, row: RunRow, after: int) -> bool:
        return self._reader.status(row) in ("running", "paused") or bool(await self._reader.events(row, after))
