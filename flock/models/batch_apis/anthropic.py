"""Anthropic's Message Batches."""

from __future__ import annotations

from collections.abc import AsyncIterator, Iterable
from datetime import datetime
from typing import IO, Any

from flock.models.batch_apis.base import BatchApi, Json, Undecided
from flock.models.calling.failures import reported_failure


class AnthropicBatches(BatchApi):
    async def send(self, name: str, requests: Iterable[tuple[str, str]], scratch: IO[bytes]) -> str:
        before = '{"requests":['
        for id, body in requests:
            scratch.write(f'{before}{{"custom_id":"{id}","params":{body}}}'.encode())
            before = ","
        scratch.write(b"]}")
        scratch.seek(0)
        return str((await self.call("POST", "batches", scratch))["id"])

    async def find(self, name: str, count: int, since: float) -> str | None:
        """A batch has no label. So one of the right size is ours if its results, once there are any, have our ids."""
        is_undecided = False
        async for batch in self.listed("batches", since, "after_id"):
            if sum(batch["request_counts"].values()) != count:
                continue
            if not self.has_ended(batch):
                is_undecided = True
                continue
            async for line in self.lines("GET", f"batches/{batch['id']}/results"):
                if name in line:
                    return str(batch["id"])
        if is_undecided:
            raise Undecided
        return None

    def created(self, item: Json) -> float:
        return datetime.fromisoformat(item["created_at"]).timestamp()

    def has_ended(self, batch: Json) -> bool:
        return bool(batch["processing_status"] == "ended")

    async def results(self, batch: Json) -> AsyncIterator[tuple[str, int | None, Any]]:
        # Not its `results_url`, so that the key goes to no other host.
        async for line in self.lines("GET", f"batches/{batch['id']}/results"):
            entry = self.decoded(line)
            result = entry["result"]
            if result["type"] == "succeeded":
                yield entry["custom_id"], 200, result["message"]
            elif result["type"] == "errored":
                yield entry["custom_id"], reported_failure(result["error"].get("error")).status, result["error"]

    def leftovers(self, batch: Json) -> list[str]:
        return [f"batches/{batch['id']}"]
