"""Rows that can be read only once, kept so that each wave can read them."""

from __future__ import annotations

import pickle
import tempfile
import weakref
from collections.abc import Iterator
from typing import Any


class Reread:
    """They go to a nameless temporary file as they are first read, so memory stays flat."""

    def __init__(self, rows: Iterator[Any]) -> None:
        self._rows = rows
        self._count = 0
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        self._in_memory: dict[int, Any] = {}
        """Those that cannot be pickled."""
        weakref.finalize(self, self._file.close)

    def __iter__(self) -> Iterator[Any]:
        self._file.seek(0)
        for index in range(self._count):
            yield self._in_memory[index] if index in self._in_memory else pickle.load(self._file)
        for row in self._rows:
            try:
                self._file.write(pickle.dumps(row))
            except (pickle.PicklingError, TypeError, AttributeError):
                self._in_memory[self._count] = row
            self._count += 1
            yield row
