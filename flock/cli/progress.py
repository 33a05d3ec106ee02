"""A batch's progress bar, on standard error when that is a terminal."""

from __future__ import annotations

import sys
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn, TimeRemainingColumn

from flock.cli.output import tell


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

    def __enter__(self) -> Self:
        tell(f"Running {self._total:,} row(s).")
        return self

    def __exit__(self, *_: object) -> None:
        self.hide()

    def advance(self, failed: int) -> None:
        self._progress.update(self._task, advance=1, description=f"[red]{failed:,} failed" if failed else "")
        self._progress.start()

    def hide(self) -> None:
        """Until the next result."""
        self._progress.live.stop()
