"""Progress of a long wait, on standard error."""

from __future__ import annotations

import sys
import time
from typing import Any

from tqdm import tqdm

SECONDS_BETWEEN_LINES = 10.0


class Lines(tqdm):  # type: ignore[misc]
    """A whole line now and then, which suits a log, and a screen that is shared. A short wait shows nothing."""

    def __init__(self, **options: Any) -> None:
        layout = "{desc}: {n_fmt}" + (" of {total_fmt}" if options.get("total") else "") + "{unit} after {elapsed}"
        pace = {"mininterval": SECONDS_BETWEEN_LINES, "delay": SECONDS_BETWEEN_LINES, "miniters": 1}
        options.pop("name", None)  # The hub's client names its bars.
        super().__init__(**options | pace | {"bar_format": layout, "disable": False})

    def display(self, msg: str | None = None, pos: int | None = None) -> None:
        print(self, file=sys.stderr, flush=True)

    def close(self) -> None:
        self.disable = True


class CallProgress:
    """Says now and then how far a call has come, from its first chunk on."""

    def __init__(self) -> None:
        self._said_at: float | None = None
        self._written = 0

    def note(self, chunk: dict[str, Any]) -> None:
        now = time.monotonic()
        read = chunk.get("prompt_progress")
        self._written += not read
        if self._said_at is None:
            self._said_at = now
        elif now - self._said_at >= SECONDS_BETWEEN_LINES:
            self._said_at = now
            done = f"read {read['processed']:,} of {read['total']:,}" if read else f"written {self._written:,}"
            print(f"The model has {done} tokens.", file=sys.stderr, flush=True)


def bar_class() -> Any:
    """A bar in a terminal, and lines anywhere else."""
    return tqdm if sys.stderr.isatty() else Lines
