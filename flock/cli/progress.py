"""A batch's progress bar, on standard error. A log gets a line now and then instead."""

from __future__ import annotations

import sys
import time
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn, TimeRemainingColumn

from flock.cli.output import tell

_SECONDS_BETWEEN_LINES = 10


class ProgressBar:
    """It appears with the first result, which leaves the screen to a model's download until then."""

    def __init__(self, total: int) -> None:
        self._total = total
        self._progress = Progress(
            BarColumn(),
            MofNCompleteColumn(),
            TimeElapsedColumn(),
            TimeRemainingColumn(),
            "{task.description}",
            console=Console(file=sys.stderr),
            transient=True,
            disable=not sys.stderr.isatty(),
        )
        self._task = self._progress.add_task("", total=total)
        self._done = 0
        self._told_at = time.monotonic()

    def __enter__(self) -> Self:
        tell(f"Running {self._total:,} row(s).")
        return self

    def __exit__(self, *_: object) -> None:
        self.hide()

    def advance(self, failed: int) -> None:
        self._progress.update(self._task, advance=1, description=f"[red]{failed:,} failed" if failed else "")
        self._progress.start()
        self._done += 1
        if self._progress.disable and time.monotonic() - self._told_at >= _SECONDS_BETWEEN_LINES:
            self._told_at = time.monotonic()
            tell(f"{self._done:,} of {self._total:,} row(s) done, {failed:,} failed.")

    def hide(self) -> None:
        """Until the next result."""
        self._progress.live.stop()
