"""One thread for each model, which loads it and then answers calls in order of arrival.

llama.cpp is called directly, not through its loopback port: it hangs or crashes at exit while a request is
open, and only a direct call can be stopped whatever has become of the caller's event loop.
"""

from __future__ import annotations

import asyncio
import atexit
import threading
from collections.abc import AsyncGenerator
from dataclasses import dataclass, field
from queue import SimpleQueue
from typing import Any

from flock.models.embedded.loading import find_weights, load_server

Chunk = dict[str, Any]
"""A piece of a streamed chat completion in OpenAI's shape, or llama.cpp's report of an error."""


@dataclass
class Job:
    body: dict[str, Any]
    loop: asyncio.AbstractEventLoop
    inbox: asyncio.Queue[Chunk | Exception | None] = field(default_factory=asyncio.Queue)
    abandoned: bool = False

    def deliver(self, item: Chunk | Exception | None) -> None:
        try:
            self.loop.call_soon_threadsafe(self.inbox.put_nowait, item)
        except RuntimeError:  # The loop was closed.
            self.abandoned = True


class InferenceThread:
    def __init__(self, name: str) -> None:
        self._name = name
        self._jobs: SimpleQueue[Job] = SimpleQueue()
        self._server: Any = None
        self._in_native_code = threading.Lock()
        self._exiting = False
        # A daemon, so that exit never waits for a download or a conversion.
        threading.Thread(target=self._work, name=f"flock {name}", daemon=True).start()
        atexit.register(self._unload)

    async def stream(self, body: dict[str, Any]) -> AsyncGenerator[Chunk]:
        """Wait for a turn, then yield the completion. Closing the generator stops the model."""
        job = Job(body, asyncio.get_running_loop())
        self._jobs.put(job)
        try:
            while (item := await job.inbox.get()) is not None:
                if isinstance(item, Exception):
                    raise item
                yield item
        finally:
            job.abandoned = True

    def _work(self) -> None:
        while not self._exiting:
            job = self._jobs.get()
            try:
                self._answer(job)
            except Exception as error:
                job.deliver(error)

    def _answer(self, job: Job) -> None:
        def unwanted() -> bool:
            return job.abandoned or self._exiting

        def forward(chunk: Chunk) -> bool:
            job.deliver(chunk)
            return unwanted()

        if unwanted():
            return
        weights = find_weights(self._name) if self._server is None else None
        with self._in_native_code:
            if unwanted():
                return
            if weights:
                self._server = load_server(weights)
            # Progress reports give `forward` the chance to stop in the middle of a long prompt too.
            streaming = {"stream": True, "stream_options": {"include_usage": True}, "return_progress": True}
            try:
                self._server.handle_chat_completions(job.body | streaming, forward)
            except (ValueError, TypeError, RuntimeError) as error:  # Some bad requests raise instead.
                job.deliver({"error": {"message": str(error)}})
        job.deliver(None)

    def _unload(self) -> None:
        self._exiting = True
        with self._in_native_code:
            self._server = None


_workers: dict[str, InferenceThread] = {}
_workers_lock = threading.Lock()


def worker_for(name: str) -> InferenceThread:
    with _workers_lock:
        if name not in _workers:
            _workers[name] = InferenceThread(name)
        return _workers[name]
