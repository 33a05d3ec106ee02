"""OpenAI's Batch API, for chat completions and Responses: a file goes up, and two come back."""

from __future__ import annotations

import json
from collections.abc import AsyncIterator, Iterable
from typing import IO, Any

import aiohttp

from flock.models.batch_apis.base import BatchApi, Json
from flock.models.calling.failures import Failure, http_failure, reported_failure


class OpenAIBatches(BatchApi):
    async def send(self, name: str, requests: Iterable[tuple[str, str]], scratch: IO[bytes]) -> str:
        endpoint = f"/v1{self.wire.path}"
        for id, body in requests:
            scratch.write(f'{{"custom_id":"{id}","method":"POST","url":"{endpoint}","body":{body}}}\n'.encode())
        scratch.seek(0)
        form = aiohttp.FormData({"purpose": "batch"})
        form.add_field("file", scratch, filename=f"flock-{name}.jsonl")
        file = await self.call("POST", "files", form)
        batch = {"input_file_id": file["id"], "endpoint": endpoint, "completion_window": "24h"}
        created = await self.call("POST", "batches", json.dumps(batch | {"metadata": {"flock": name}}))
        return str(created["id"])

    async def find(self, name: str, count: int, since: float) -> str | None:
        async for batch in self.listed("batches", since, "after"):
            if batch.get("metadata") == {"flock": name}:
                return str(batch["id"])
        async for file in self.listed("files", since, "after", purpose="batch"):
            if name in file["filename"]:
                await self.remove(f"files/{file['id']}")
                break
        return None

    def has_ended(self, batch: Json) -> bool:
        return batch["status"] in ("completed", "failed", "expired", "cancelled")

    def refusal(self, batch: Json) -> Failure | None:
        if batch["status"] != "failed":
            return None
        errors = self.without_secrets(json.dumps((batch.get("errors") or {}).get("data")))
        return http_failure(429 if "token_limit_exceeded" in errors else 400, errors, {})

    async def results(self, batch: Json) -> AsyncIterator[tuple[str, int | None, Any]]:
        for file in filter(None, map(batch.get, ("output_file_id", "error_file_id"))):
            async for line in self.lines("GET", f"files/{file}/content"):
                result = self.decoded(line)
                if response := result.get("response"):
                    yield result["custom_id"], response["status_code"], response["body"]
                elif result["error"]["code"] not in ("batch_expired", "batch_cancelled"):
                    yield result["custom_id"], reported_failure(result["error"]).status, result["error"]

    def leftovers(self, batch: Json) -> list[str]:
        files = map(batch.get, ("input_file_id", "output_file_id", "error_file_id"))
        return [f"files/{file}" for file in files if file]
