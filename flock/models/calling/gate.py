"""A semaphore that tasks on several event loops can share."""

from __future__ import annotations

import asyncio
import threading
from collections import OrderedDict


class Gate:
    """Admits `width` tasks at once, in the order they came."""

    def __init__(self, width: int) -> None:
        self._free = width
        self._waiting: OrderedDict[asyncio.Future[None], None] = OrderedDict()
        # Re-entrant, because collecting an abandoned task leaves the gate at an arbitrary moment.
        self._lock = threading.RLock()

    @property
    def has_queue(self) -> bool:
        return bool(self._waiting)

    @property
    def is_full(self) -> bool:
        return not self._free

    async def __aenter__(self) -> None:
        with self._lock:
            if self._free:
                self._free -= 1
                return
            turn = asyncio.get_running_loop().create_future()
            self._waiting[turn] = None
        try:
            await turn
        except asyncio.CancelledError:
            with self._lock:
                if turn in self._waiting:
                    del self._waiting[turn]
                else:  # Admitted and cancelled at the same moment.
                    self._admit_next()
            raise

    async def __aexit__(self, *_: object) -> None:
        with self._lock:
            self._admit_next()

    def _admit_next(self) -> None:
        while self._waiting:
            turn, _ = self._waiting.popitem(last=False)
            try:
                turn.get_loop().call_soon_threadsafe(_wake, turn)
            except RuntimeError:  # Its loop has closed.
                continue
            return
        self._free += 1


def _wake(turn: asyncio.Future[None]) -> None:
    if not turn.done():
        turn.set_result(None)
