"""One line under a notebook's cell that follows a long run or batch."""

from __future__ import annotations

import asyncio
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from flock.events import Event, RunFinished, StepFinished, StepStarted
from flock.limits import Budget

_QUIET_SECONDS = 0.5
_REFRESH_SECONDS = 0.25
_NOT_KEPT = (
    "This flock has no journal, so the work cannot be resumed. With Flock(journal='runs.db') it can, "
    "and no finished call is made twice."
)


class Progress:
    """Events only change counters; a timer draws. Work that ends within half a second shows nothing."""

    def __init__(self, budget: Budget, noun: str, total: int | None = None) -> None:
        self.status = "running"
        self.done = 0
        self.working: dict[str, str] = {}
        """The agent at each address that is under way."""
        self.notes: Counter[str] = Counter()
        self._budget = budget
        self._noun = noun
        self._total = total
        self._began = time.monotonic()
        self._handle: Any = None
        self._drawn: object = None
        self._timer = asyncio.get_running_loop().call_later(_QUIET_SECONDS, self._tick)

    def hear(self, event: Event) -> None:
        if isinstance(event, StepStarted):
            self.working[event.address] = event.agent
        elif isinstance(event, StepFinished):
            self.done += 1
            self.working.pop(event.address, None)
            if event.address.is_top:  # A child that failed has not said so.
                self.working.clear()
        elif isinstance(event, RunFinished):
            self.status = event.result.run.status

    def count_row(self, status: str) -> None:
        self.done += 1
        if status != "finished":
            self.notes[status] += 1

    @contextmanager
    def showing(self, how_to_go_on: str) -> Iterator[None]:
        advice = ""
        try:
            yield
            self.status = "finished" if self.status == "running" else self.status
        except Exception:
            self.status = "failed"
            raise
        except BaseException as stop:
            self.status = "stopped"
            advice = "" if isinstance(stop, GeneratorExit) else how_to_go_on
            raise
        finally:
            self._timer.cancel()
            self.working.clear()
            if self._handle:
                self._draw(advice)

    def _tick(self) -> None:
        # A batch that nobody reads on stands still, and must not be redrawn for ever.
        if self.working or self._drawn != (self.done, self._budget.usage):
            self._drawn = self.done, self._budget.usage
            self._draw("")
        self._timer = asyncio.get_running_loop().call_later(_REFRESH_SECONDS, self._tick)

    def _draw(self, advice: str) -> None:
        from IPython.display import display

        from flock.display.html.views import CELL, render
        from flock.display.html.words import count
        from flock.display.text import counts_text

        done = count(self.done, self._noun) if self._total is None else f"{self.done:,} of {self._total:,} rows"
        agents = [name if n == 1 else f"{name} ×{n:,}" for name, n in Counter(self.working.values()).items()]
        working = " › ".join(agents) or counts_text(self.notes)
        html = render(
            "progress.html",
            CELL,
            status=self.status,
            done=done,
            share=round(100 * self.done / self._total, 1) if self._total else None,
            working=working,
            usage=self._budget.usage,
            seconds=time.monotonic() - self._began,
            advice=advice,
        )
        bundle = {"text/html": html, "text/plain": f"{self.status}: {done}. {advice}".strip()}
        if self._handle:
            self._handle.update(bundle, raw=True)
        else:
            self._handle = display(bundle, raw=True, display_id=True)  # type: ignore[no-untyped-call]


@contextmanager
def following_run(budget: Budget, journaled_as: str | None, has_cache: bool) -> Iterator[Callable[[Event], None]]:
    """Show a run's progress under a notebook's cell."""
    progress = Progress(budget, "step")
    if journaled_as:
        advice = f"The journal has the finished work. Go on with flock.resume({journaled_as!r})."
    else:
        advice = f"{_NOT_KEPT} Running it again reuses the steps in the cache." if has_cache else _NOT_KEPT
    with progress.showing(advice):
        yield progress.hear


@contextmanager
def following_batch(budget: Budget, total: int | None) -> Iterator[Callable[[str], None]]:
    """Show a batch's progress under a notebook's cell."""
    progress = Progress(budget, "row", total)
    with progress.showing("With a journal and the same batch_id, running it again skips the finished rows."):
        yield progress.count_row
