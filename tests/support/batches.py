"""Loopback servers with OpenAI's Batch API and Anthropic's Message Batches, which enforce the documented rules.

They are scripted as in `support.servers`, and answer live requests too. `batched` has the bodies that were paid for
in a batch, and `live` the others. A batch ends at the first look at it, unless `holds` is set.
"""

import asyncio
import itertools
import json
import random
import re
import time
from datetime import UTC, datetime

from aiohttp import web
from support.providers import ChatServer, MessagesServer, ResponsesServer
from support.servers import KEY

EXPIRES = object()
"""What `fate` gives for a request that is not processed in time."""


def refuse(message, kind=web.HTTPBadRequest):
    error = {"type": "error", "error": {"type": "invalid_request_error", "message": message}}
    raise kind(text=json.dumps(error), content_type="application/json")


class _Batches:
    holds = False
    done_before_cancel = 0
    queue_limit = 10**12
    """OpenAI's is in tokens, here of four bytes each, and Anthropic's in requests."""

    def __init__(self, *script, **options):
        super().__init__(*script, **options)
        self.batches, self.files, self.batched, self.live, self.sizes = {}, {}, [], [], []
        self.fate = lambda body: None
        self.before = self.after = lambda request: None
        """Called around each request to the batch API. Either may raise a response."""
        self._numbers = itertools.count()

    async def _serve(self, listener, started):
        @web.middleware
        async def checked(request, handler):
            if KEY not in (request.headers.get("x-api-key"), request.headers.get("Authorization", "")[7:]):
                refuse("Incorrect API key provided.", web.HTTPUnauthorized)
            await request.post() if request.content_type.startswith("multipart") else await request.read()
            self.before(request)
            response = await handler(request)
            self.after(request)
            return web.json_response(response) if isinstance(response, dict) else response

        self._loop, self._stop = asyncio.get_running_loop(), asyncio.Event()
        app = web.Application(client_max_size=self.most_bytes, middlewares=[checked])
        app.add_routes([*self._routes(), web.post(self.live_path, self._live)])
        runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.01)
        await runner.setup()
        await web.SockSite(runner, listener).start()
        started.set()
        await self._stop.wait()
        await runner.cleanup()

    async def _live(self, request):
        self.live.append(await request.json())
        return await self._handle(request)

    def _add(self, batch, requests):
        self.batches[batch["id"]] = batch | {"_requests": requests, "_is_open": True}
        return self._shown(batch)

    def _shown(self, batch):
        return {name: value for name, value in batch.items() if not name.startswith("_")}

    def _find(self, request):
        return self.batches.get(request.match_info["id"]) or refuse("No such batch.", web.HTTPNotFound)

    async def _retrieve(self, request):
        return self._shown(await self._advanced(self._find(request)))

    async def _advanced(self, batch):
        if batch["_is_open"] and (not self.holds or batch.get("_is_cancelled")):
            batch["_is_open"] = False
            self.sizes.append(len(batch["_requests"]))
            results = []
            for number, (id, body) in enumerate(batch.pop("_requests")):
                if batch.get("_is_cancelled") and number >= self.done_before_cancel:
                    results.append((id, "cancelled", None))
                elif self.fate(body) is EXPIRES:
                    results.append((id, "expired", None))
                else:
                    self.requests.append(body)
                    reply = await self._next_reply(body)
                    self.batched += [body] * (reply.status == 200)
                    results.append((id, reply.status, json.loads(reply.body or json.dumps(self._whole(body, reply)))))
            random.Random(0).shuffle(results)
            self._end(batch, results)
        return batch

    def _page(self, items, request, cursor):
        items = [*reversed(items.values())]
        if after := request.query.get(cursor):
            items = items[[item["id"] for item in items].index(after) + 1 :]
        page = items[: min(int(request.query.get("limit", 20)), 3)]
        ids = [item["id"] for item in page] or [None]
        more = {"has_more": len(items) > len(page), "first_id": ids[0], "last_id": ids[-1]}
        return {"object": "list", "data": list(map(self._shown, page)), **more}

    def _open(self):
        return [batch for batch in self.batches.values() if batch["_is_open"]]


class _OpenAIBatches(_Batches):
    most_bytes = 200_000_000

    @property
    def leftovers(self):
        return list(self.files)

    def _routes(self):
        return [
            web.post("/v1/files", self._upload),
            web.get("/v1/files", self._list_files),
            web.get("/v1/files/{id}/content", self._content),
            web.delete("/v1/files/{id}", self._delete),
            web.post("/v1/batches", self._create),
            web.get("/v1/batches", self._list),
            web.get("/v1/batches/{id}", self._retrieve),
            web.post("/v1/batches/{id}/cancel", self._cancel),
        ]

    def _store(self, name, purpose, data):
        id = f"file-{next(self._numbers)}"
        about = {"bytes": len(data), "created_at": int(time.time()), "filename": name, "purpose": purpose}
        self.files[id] = {"id": id, "object": "file", "status": "processed", **about, "_data": data}
        return self._shown(self.files[id])

    def _file(self, id):
        return self.files.get(id) or refuse("No such File object.", web.HTTPNotFound)

    async def _upload(self, request):
        form = await request.post()
        if form["purpose"] != "batch" or not form["file"].filename.endswith(".jsonl"):
            refuse("Invalid file format for Batch API. Must be .jsonl")
        with form["file"].file as file:
            return self._store(form["file"].filename, "batch", file.read())

    async def _list_files(self, request):
        wanted = {
            id: file for id, file in self.files.items() if request.query.get("purpose") in (None, file["purpose"])
        }
        return self._page(wanted, request, "after")

    async def _content(self, request):
        return web.Response(body=self._file(request.match_info["id"])["_data"])

    async def _delete(self, request):
        id = self._file(request.match_info["id"])["id"]
        del self.files[id]
        return {"id": id, "object": "file", "deleted": True}

    async def _list(self, request):
        return self._page(self.batches, request, "after")

    async def _create(self, request):
        given = await request.json()
        if given["completion_window"] != "24h" or given["endpoint"] != self.live_path:
            refuse("Invalid completion_window or endpoint.")
        data = self._file(given["input_file_id"])["_data"]
        lines = list(map(json.loads, data.splitlines()))
        queued = len(data) // 4 + sum(batch["_tokens"] for batch in self._open())
        faults = {
            "empty_file": not lines,
            "too_many_tasks": len(lines) > 50_000,
            "duplicate_custom_id": len({line["custom_id"] for line in lines}) < len(lines),
            "mismatched_model": len({line["body"]["model"] for line in lines}) > 1,
            "url_mismatch": any((line["method"], line["url"]) != ("POST", self.live_path) for line in lines),
            "invalid_request": any(line["body"].get("stream") for line in lines),
            "model_not_found": any("unbatched" in line["body"]["model"] for line in lines),
            "token_limit_exceeded": queued > self.queue_limit,
        }
        batch = {"id": f"batch_{next(self._numbers)}", "object": "batch", "created_at": int(time.time()), **given}
        batch |= {"status": "validating", "_tokens": len(data) // 4}
        shown = self._add(batch, [(line["custom_id"], line["body"]) for line in lines])
        if errors := [{"code": code, "message": code.replace("_", " ")} for code in faults if faults[code]]:
            self.batches[batch["id"]] |= {"status": "failed", "errors": {"data": errors}, "_is_open": False}
        return shown

    async def _cancel(self, request):
        if not (batch := self._find(request))["_is_open"]:
            refuse(f"Cannot cancel a batch with status '{batch['status']}'.", web.HTTPConflict)
        batch |= {"status": "cancelling", "_is_cancelled": True}
        return self._shown(batch)

    def _end(self, batch, results):
        files = {"output_file_id": [], "error_file_id": []}
        for id, status, body in results:
            response = body and {"status_code": status, "request_id": "req_1", "body": body}
            error = None if body else {"code": f"batch_{status}", "message": "This request could not be executed."}
            line = {"id": "batch_req_1", "custom_id": id, "response": response, "error": error}
            files["output_file_id" if status == 200 else "error_file_id"].append(json.dumps(line) + "\n")
        for name, lines in files.items():
            batch[name] = self._store("out.jsonl", "batch_output", "".join(lines).encode())["id"] if lines else None
        unfinished = (status for _, status, body in results if not body)
        batch["status"] = "cancelled" if batch.get("_is_cancelled") else next(unfinished, "completed")


class ChatBatches(_OpenAIBatches, ChatServer):
    live_path = "/v1/chat/completions"


class ResponsesBatches(_OpenAIBatches, ResponsesServer):
    live_path = "/v1/responses"


class MessageBatches(_Batches, MessagesServer):
    live_path = "/v1/messages"
    most_bytes = 256_000_000

    @property
    def leftovers(self):
        return list(self.batches)

    def _routes(self):
        return [
            web.post("/v1/messages/batches", self._create),
            web.get("/v1/messages/batches", self._list),
            web.get("/v1/messages/batches/{id}", self._retrieve),
            web.get("/v1/messages/batches/{id}/results", self._results),
            web.post("/v1/messages/batches/{id}/cancel", self._cancel),
            web.delete("/v1/messages/batches/{id}", self._delete),
        ]

    async def _create(self, request):
        requests = [(each["custom_id"], each["params"]) for each in (await request.json())["requests"]]
        ids = {id for id, _ in requests if re.fullmatch(r"[a-zA-Z0-9_-]{1,64}", id)}
        if not 0 < len(requests) == len(ids) <= 100_000 or "anthropic-version" not in request.headers:
            refuse("requests: 1 to 100,000, each with a custom_id of its own.")
        if any(params.get("stream") for _, params in requests):
            refuse("stream is not supported in a batch.")
        if len(requests) + sum(len(batch["_requests"]) for batch in self._open()) > self.queue_limit:
            refuse("Too many batch requests in the processing queue.", web.HTTPTooManyRequests)
        now = datetime.now(UTC).isoformat().replace("+00:00", "Z")
        counts = {"processing": len(requests), "succeeded": 0, "errored": 0, "canceled": 0, "expired": 0}
        batch = {"id": f"msgbatch_{next(self._numbers)}", "type": "message_batch", "processing_status": "in_progress"}
        return self._add(batch | {"created_at": now, "expires_at": now, "request_counts": counts}, requests)

    async def _list(self, request):
        for batch in self._open():
            await self._advanced(batch)
        return self._page(self.batches, request, "after_id")

    def _ended(self, request):
        batch = self._find(request)
        return refuse("The batch is still processing.") if batch["_is_open"] else batch

    async def _results(self, request):
        return web.Response(text=self._ended(request)["_results"], content_type="application/binary")

    async def _cancel(self, request):
        if (batch := self._find(request))["_is_open"]:
            batch |= {"processing_status": "canceling", "_is_cancelled": True}
        return self._shown(batch)

    async def _delete(self, request):
        return {"id": self.batches.pop(self._ended(request)["id"])["id"], "type": "message_batch_deleted"}

    def _end(self, batch, results):
        lines = []
        for id, status, body in results:
            kind = {200: "succeeded", "cancelled": "canceled", "expired": "expired"}.get(status, "errored")
            if kind == "errored":
                body["error"]["type"] = "invalid_request_error" if status == 400 else "api_error"
            said = {"succeeded": {"message": body}, "errored": {"error": body}}.get(kind, {})
            lines.append(json.dumps({"custom_id": id, "result": {"type": kind, **said}}))
            batch["request_counts"][kind] += 1
        batch["request_counts"]["processing"] = 0
        url = f"{self.origin}/v1/messages/batches/{batch['id']}/results"
        batch |= {"processing_status": "ended", "results_url": url, "_results": "\n".join(lines)}
