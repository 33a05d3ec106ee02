"""Runs a blocking library in a thread, and does that library's model and tool calls for it."""

from __future__ import annotations

import asyncio
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import CancelledError, Future
from typing import Any, TypeVar

from flock.common.threads import in_thread

T = TypeVar("T")


class Relay:
    """A job's error is raised from `run` and never in the thread, so the library cannot swallow or retry it."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._jobs: asyncio.Queue[tuple[Callable[[], Awaitable[Any]], Future[Any]] | None] = asyncio.Queue()
        self._waiting: set[Future[Any]] = set()
        self._lock = threading.Lock()
        self._closed = False

    async def run(self, program: Callable[[], Any]) -> Any:
        thread = asyncio.ensure_future(in_thread(program))
        thread.add_done_callback(lambda _: self._jobs.put_nowait(None))
        try:
            while job := await self._jobs.get():
                work, answer = job
                answer.set_result(await work())
            return thread.result()
        finally:
            thread.cancel()
            with self._lock:
                self._closed = True
                for answer in self._waiting:
                    answer.cancel()

    def wait(self, work: Callable[[], Awaitable[T]]) -> T:
        """From any thread. Once `run` has ended, this unwinds the thread with a `BaseException`."""
        answer: Future[T] = Future()
        with self._lock:
            if self._closed:
                raise asyncio.CancelledError
            self._waiting.add(answer)
            self._loop.call_soon_threadsafe(self._jobs.put_nowait, (work, answer))
        try:
            return answer.result()
        except CancelledError:
            raise asyncio.CancelledError from None
        finally:
            with self._lock:
                self._waiting.discard(answer)
