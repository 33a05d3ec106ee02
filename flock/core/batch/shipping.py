"""Takes a job's queued calls to the providers, and brings back what became of them.

A shipment is one batch at a provider. It is on record before it is sent, and until nothing of it is left there.
"""

from __future__ import annotations

import asyncio
import json
import tempfile
import time
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from functools import partial
from typing import Any

from flock.core.runs.prepared import new_id
from flock.errors import ModelError, shorten
from flock.journal.storage.database import Database
from flock.journal.storage.deferred import DeferredCalls
from flock.journal.storage.values import StoredValues
from flock.journal.storage.writer import Write
from flock.models.batch_apis.base import MOST_BYTES, MOST_REQUESTS, BatchApi, Json, Undecided
from flock.models.calling.failures import Failure

_JOBS = "flock.deferred_jobs"
_RESULTS_AT_ONCE = 200
SETTLING_SECONDS = 2
"""How long a batch whose sender was cut off is given to show at the provider."""


@dataclass
class Shipment:
    name: str
    lane: str
    count: int = 0
    sent: float = field(default_factory=time.time)
    id: str | None = None
    """The provider's, once that is known."""
    leftovers: list[str] | None = None
    """Set once its results are stored."""


class Post:
    """A job's shipments and its progress, which hold no row's text."""

    def __init__(self, calls: DeferredCalls, kept: Json) -> None:
        self._calls = calls
        self._values = StoredValues(calls.database)
        self.apis: dict[str, BatchApi] = {}
        """By lane. They hold keys, and so are never stored."""
        self.since: float = kept.get("since", time.time())
        self.wave: int = kept.get("wave", 0)
        self.saved: float = kept.get("saved", 0.0)
        self._most: dict[str, int] = kept.get("most", {})
        """For each lane whose queue at the provider was found full, how many requests it is sent at a time."""
        self._shipments = [Shipment(**shipment) for shipment in kept.get("shipments", ())]
        self.is_shared: bool = kept.get("is_shared", False)
        """Whether rows that this call was not given have had a wave out."""
        self._cancelled: set[str] = set()
        self._adopted: dict[str, bool] = {}
        """The shipments that no row at hand waits for, each with whether it is to be cancelled."""
        self.trouble = ""

    @classmethod
    async def open(cls, calls: DeferredCalls) -> Post:
        post = cls(calls, await StoredValues(calls.database).get(_JOBS, calls.job) or {})
        await post.save()
        return post

    async def catch_up(self) -> None:
        """Take the shipments as another process may have left them."""
        kept = await self._values.get(_JOBS, self._calls.job) or {}
        self._shipments = [Shipment(**shipment) for shipment in kept.get("shipments", ())]

    async def save(self) -> None:
        kept = {"since": self.since, "wave": self.wave, "saved": self.saved, "most": self._most}
        await self._keep(kept | {"is_shared": self.is_shared})

    async def _keep(self, kept: Json) -> None:
        await self._values.put(_JOBS, self._calls.job, kept | {"shipments": list(map(asdict, self._shipments))})

    async def close(self) -> None:
        """Its next start is a new one, unless something is still out."""
        await self.write(self._calls.drop_unused)
        if not self._shipments:
            await self._values.delete(_JOBS, self._calls.job)
        elif not any(self._calls.is_awaited(shipment.name) for shipment in self._shipments):
            await self._keep({})

    @staticmethod
    async def jobs_to_sweep(database: Database) -> list[DeferredCalls]:
        """Those with a shipment whose runs have all been cancelled or deleted."""
        jobs = [(DeferredCalls(database, job), kept) for _, job, kept in await StoredValues(database).read(_JOBS)]
        return [calls for calls, kept in jobs if Post(calls, kept)._unwanted()]

    def _unwanted(self) -> list[Shipment]:
        return [shipment for shipment in self._shipments if shipment.id and not self._calls.is_awaited(shipment.name)]

    async def sweep(self, apis: Sequence[BatchApi]) -> None:
        """Cancel and remove what no run waits for. What is slow to end, or cannot be reached, is left for next time."""
        for shipment in self._unwanted():
            if api := _api_for(shipment, apis):
                self._adopted[shipment.name] = True
                with suppress(Failure, Undecided):
                    await self._follow(shipment, api, cancels=True)

    async def adopt(self, apis: Sequence[BatchApi], cancels: bool) -> bool:
        """Follow the shipments that no row has led to, and drop such calls as are queued. Says if there were any."""
        strays = [shipment for shipment in self._shipments if shipment.count and shipment.lane not in self.apis]
        had_queued = bool(self._calls.queued_lanes())
        await self.write(partial(self._calls.unqueue, everything=True))
        for shipment in strays:
            if api := _api_for(shipment, apis):
                self.apis[shipment.lane] = api
                self._adopted[shipment.name] = cancels or not self._calls.is_awaited(shipment.name)
            else:
                why = "since the flock no longer has a model there. They may still be charged for"
                warnings.warn(f"The requests to {shipment.lane} cannot be cancelled, {why}.", stacklevel=1)
                await self.write(partial(self._calls.drop_unanswered, shipment.name))
                await self.write(partial(self._calls.unload, shipment.name))
                shipment.count = 0  # It stays on record, for a flock that can reach it to remove.
        self.is_shared |= bool(strays)
        await self.save()
        return bool(strays) or had_queued

    async def write(self, work: Callable[[], Any]) -> None:
        await self._calls.database.writer.write(Write(work=work))

    @property
    def out(self) -> int:
        return sum(shipment.count for shipment in self._shipments)

    @property
    def is_busy(self) -> bool:
        lanes = [*(shipment.lane for shipment in self._shipments), *self._calls.queued_lanes()]
        return any(lane in self.apis for lane in lanes)

    async def collect(self, cancels: bool) -> None:
        """Look once at each shipment, and take in those that have ended."""
        self.trouble = ""
        for shipment in [shipment for shipment in self._shipments if shipment.lane in self.apis]:
            try:
                with suppress(Undecided):
                    await self._follow(shipment, self.apis[shipment.lane], cancels)
            except Failure as failure:
                self._bear(shipment, failure)

    async def send(self) -> None:
        for lane in filter(self.apis.get, self._calls.queued_lanes()):
            while lane in self._calls.queued_lanes() and not (lane in self._most and self._has_out(lane)):
                shipment = Shipment(new_id(), lane)
                try:
                    await self._send(shipment, self.apis[lane])
                except Failure as failure:
                    self._bear(shipment, failure)
                    break

    def _has_out(self, lane: str) -> bool:
        return any(shipment.lane == lane for shipment in self._shipments)

    async def _send(self, shipment: Shipment, api: BatchApi) -> None:
        def load() -> None:
            most = self._most.get(shipment.lane, MOST_REQUESTS)
            shipment.count = self._calls.load(shipment.name, shipment.lane, most, MOST_BYTES)

        self._shipments.append(shipment)
        await self.save()
        await self.write(load)
        await self.save()
        requests = ((f"{shipment.name}-{id}", body) for id, body in self._calls.bodies(shipment.name))
        try:
            with tempfile.TemporaryFile() as scratch:
                shipment.id = await api.send(shipment.name, requests, scratch)
        except Failure as failure:
            if failure.unreachable or 300 <= (failure.status or 0) < 500:  # Otherwise it may have arrived.
                await self._unload(shipment)
                with suppress(Failure, Undecided):  # It removes the file.
                    await api.find(shipment.name, 0, shipment.sent)
            failure.transient &= bool(self.wave > 1 or not failure.unreachable)  # It never answered, so it is misnamed.
            raise
        await self.save()

    async def _follow(self, shipment: Shipment, api: BatchApi, cancels: bool) -> None:
        if shipment.id is None:
            await asyncio.sleep(SETTLING_SECONDS)
            shipment.id = await api.find(shipment.name, shipment.count, shipment.sent)
        refusal = None
        if shipment.id and shipment.leftovers is None:
            if self._adopted.get(shipment.name):
                await self._cancel(shipment.id, api)
            batch = await api.look(shipment.id)
            if not api.has_ended(batch):
                if cancels:
                    await self._cancel(shipment.id, api)
                return
            if not (refusal := api.refusal(batch)):
                await self._store_results(shipment, api, batch)
            shipment.leftovers = api.leftovers(batch)
            await self.save()
        for path in shipment.leftovers or ():
            await api.remove(path)
        if is_adopted := shipment.name in self._adopted:  # Or they would be sent again.
            await self.write(partial(self._calls.drop_unanswered, shipment.name))
        await self._unload(shipment)
        if refusal and not is_adopted:
            raise refusal
        if most := self._most.get(shipment.lane):
            self._most[shipment.lane] = min(most + most // 4 + 1, MOST_REQUESTS)

    async def _cancel(self, id: str, api: BatchApi) -> None:
        if id not in self._cancelled:
            await api.cancel(id)
            self._cancelled.add(id)

    async def _store_results(self, shipment: Shipment, api: BatchApi, batch: Json) -> None:
        page = []
        async for id, status, value in api.results(batch):
            text = json.dumps([status, value])
            page.append((id.partition("-")[2], text if status == 200 else api.without_secrets(text)))
            if len(page) == _RESULTS_AT_ONCE:
                await self.write(partial(self._calls.answer, shipment.name, page))
                page = []
        await self.write(partial(self._calls.answer, shipment.name, page))

    async def _unload(self, shipment: Shipment) -> None:
        await self.write(partial(self._calls.unload, shipment.name))
        self._shipments.remove(shipment)
        await self.save()

    def _bear(self, shipment: Shipment, failure: Failure) -> None:
        """Raises unless a later try may do better."""
        message = f"The batch API of {shipment.lane}: {shorten(str(failure), 1000)}"
        if not failure.transient:
            raise ModelError(message, status=failure.status, affects_all=True) from None
        if failure.status == 429 and shipment not in self._shipments:
            self._most[shipment.lane] = max(shipment.count // 2, 1)
        self.trouble = f" Trying again. {message}"


def _api_for(shipment: Shipment, apis: Sequence[BatchApi]) -> BatchApi | None:
    """Its own model's if that is among them, since another may have another account's key."""
    reaching = [api for api in apis if api.reaches(shipment.lane)]
    return min(reaching, key=lambda api: api.lane != shipment.lane, default=None)
