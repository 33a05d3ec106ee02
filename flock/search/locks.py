"""A lock for tasks on any event loop, since one definition may serve runs on several."""

import asyncio
import threading


class SharedLock:
    def __init__(self) -> None:
        self._lock = threading.Lock()

    async def __aenter__(self) -> None:
        pause = 0.001
        while not self._lock.acquire(blocking=False):
            await asyncio.sleep(pause := min(2 * pause, 0.1))

    async def __aexit__(self, *_: object) -> None:
        self._lock.release()
