"""An activity's records. They reach the workflow in its heartbeats, before each unsafe tool, and in its report."""

from __future__ import annotations

import asyncio
from collections import ChainMap
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from flock.journal.codec import Decoder, Encoder, dumps
from flock.journal.exchange import Row, blob_rows, blobs_among
from flock.journal.recording import Recording
from flock.journal.records import Body
from flock.messages import Usage
from flock.results import Run
from flock.temporal.messages import Checkpoint, Job, Log
from flock.temporal.past import LoggedPast, records_of
from flock.temporal.store import SharedStore, size_of

Send = Callable[[Checkpoint], Awaitable[None]]


class JobRecorder(Recording):
    def __init__(
        self, run_id: str, job: Job, past: LoggedPast, earlier: Sequence[Row], store: SharedStore, send: Send
    ) -> None:
        self._blobs = ChainMap(blobs_among(earlier), past.blobs)
        records = records_of(earlier).records
        super().__init__(run_id, past.classes, self._blobs.__getitem__, past, records, job.terms.format)
        self.spent = Usage()
        self._job, self._shared, self._send = job, store, send
        self._sent: list[Checkpoint] = []
        self._unsent: Log = []
        self._room = job.part.room
        self._lock = asyncio.Lock()
        self._unsent_usage = self._held_usage = Usage()
        self._held: Log = []
        """Rows that count only if the resume is not refused."""

    async def checkpoint(self) -> Checkpoint:
        """What the workflow does not have yet."""
        async with self._lock:
            return await self._checkpoint()

    async def secure(self) -> None:
        self._store()
        async with self._lock:
            checkpoint = await self._checkpoint()
            await self._send(checkpoint)
            self._sent.append(checkpoint)
            self._room -= size_of(checkpoint.log)
            del self._unsent[: len(checkpoint.log)]
            self._unsent_usage = records_of(self._unsent).usage

    async def whole_log(self, is_refused: bool) -> Log:
        if not is_refused:
            self._store()
        async with self._lock:
            log = [*self._job.part.log, *(row for sent in self._sent for row in sent.log), *self._unsent]
            return await self._shared.fitted(log, self._job.part.room)

    def decode(self, answer: Any) -> Any:
        """As plain data, which the question's own signature then validates."""
        return Decoder(self._read_blob, None).field("answer", answer)

    def end(self, run: Run, error: BaseException | None) -> None:
        """The run's client does that, in its journal."""

    async def _checkpoint(self) -> Checkpoint:
        rows, usage = self._unsent[:], self._unsent_usage
        self._unsent[: len(rows)] = log = await self._shared.fitted(rows, max(self._room, 0))
        return Checkpoint(self._job.number, len(self._sent), log, usage)

    def _append(self, kind: str, address: str, body: Body, encoder: Encoder) -> None:
        blobs = {digest: data for digest, data in encoder.blobs.items() if digest not in self._blobs}
        self._blobs.update(blobs)
        self._held += [*blob_rows(blobs), [kind, address, 0, dumps(body)]]
        if kind == "model":
            self._held_usage += Usage(*body["usage"])

    def _store(self) -> None:
        self._unsent += self._held
        self.spent, self._unsent_usage = self.spent + self._held_usage, self._unsent_usage + self._held_usage
        self._held, self._held_usage = [], Usage()
