"""The HTTP routes."""

import codecs
from collections.abc import AsyncIterator
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Header, Query, Request, Response
from fastapi.responses import StreamingResponse
from pydantic_core import from_json

from flock.common.names import storable
from flock.common.threads import in_thread
from flock.extend import webhooks
from flock.messages import JsonSchema
from flock.serve.checking import check
from flock.serve.contract import ANSWER, MESSAGE
from flock.serve.handle import RunHandle
from flock.serve.json_text import KEEP_ALIVE, data_line, json_text
from flock.serve.openapi import EVENTS, RUN, STARTED, body, refusals
from flock.serve.reading import as_sent
from flock.serve.refusals import Invalid, Refusal, fault, stopping
from flock.serve.runs import Caller, Dependency, Runs

Wait = Annotated[bool, Query(description="Whether to answer only once the run has ended or paused.")]
Session = Annotated[str | None, Query(min_length=1, max_length=255, description="The conversation to continue.")]
Stream = Annotated[bool, Query(description="Whether to answer with the run's events from now on.")]
Withdraw = Annotated[bool, Query(description="Whether to drop a question that the session waits on.")]
RestartAt = Annotated[str | None, Query(description="Give up the step under way, and go on at this agent.")]
Key = Annotated[str | None, Header(min_length=1, max_length=255, description="A repeat starts no second run.")]
LastEvent = Annotated[int, Header(ge=0, le=10**15, description="Send only the recorded events after this one.")]


def routes(runs: Runs, caller: Dependency) -> APIRouter:
    router = APIRouter()
    Who = Annotated[Caller, Depends(caller)]

    async def requested(run_id: str, who: Who) -> RunHandle:
        return RunHandle(runs, run_id, who)

    async def followed(run_id: str, who: Who, stream: Stream = False) -> RunHandle:
        return RunHandle(runs, run_id, who, stream)

    Run = Annotated[RunHandle, Depends(requested)]
    Followed = Annotated[RunHandle, Depends(followed)]
    needs_input = "required" in runs.contract.input

    @router.post("/runs", responses=STARTED | refusals(409, 413, 429), openapi_extra=body("Input", needs_input))
    async def start_run(
        request: Request,
        who: Who,
        wait: Wait = True,
        stream: Stream = False,
        session: Session = None,
        withdraw: Withdraw = False,
        idempotency_key: Key = None,
    ) -> Response:
        input = await read_body(request)
        run = await runs.start(input, who, session=session, key=idempotency_key, withdraw=withdraw, is_followed=stream)
        return await _reply(run, wait, is_new=True)

    @router.get("/runs/{run_id}", responses=RUN | refusals(404))
    async def read_run(run: Run, wait: Wait = False) -> Response:
        return await _reply(run, wait)

    @router.get("/runs/{run_id}/events", responses=EVENTS | refusals(404), response_class=Response)
    async def stream_events(run: Run, last_event_id: LastEvent = 0) -> Response:
        await run.row()
        run.after = last_event_id
        if last_event_id and not await run.has_more():
            return Response(status_code=204)  # This is what stops an EventSource from reconnecting.
        return event_stream(_events(run))

    @router.post(
        "/runs/{run_id}/answer", responses=STARTED | refusals(404, 409, 413, 429), openapi_extra=body("Answer")
    )
    async def answer_question(request: Request, run: Followed, wait: Wait = True) -> Response:
        await run.answer(**await checked_body(request, ANSWER))
        return await _reply(run, wait, is_new=True)

    @router.post("/runs/{run_id}/resume", responses=STARTED | refusals(404, 409, 429))
    async def resume_run(run: Followed, restart_at: RestartAt = None, wait: Wait = True) -> Response:
        await run.resume(restart_at)
        return await _reply(run, wait, is_new=True)

    @router.post(
        "/runs/{run_id}/signals/{name}",
        responses=refusals(404, 409, 413),
        openapi_extra=body("Signal", is_required=False),
    )
    async def signal_run(request: Request, run: Run, name: str, idempotency_key: Key = None) -> None:
        await run.row()
        if runs.audience.is_customer:
            raise Refusal(403, "Signals are for the operator, and for webhooks.")
        await runs.signal(run.id, name, await read_body(request), idempotency_key)

    @router.post(webhooks.PATH + "{token}/{run_id:path}", include_in_schema=False)
    async def take_webhook(request: Request, token: str, run_id: str, idempotency_key: Key = None) -> None:
        if not (name := await webhooks.signal_of(runs.service.values(), storable(run_id), token)):
            raise Refusal(404, "There is no such webhook.")
        await runs.signal(run_id, name, await read_body(request), idempotency_key, is_untrusted=True)

    @router.post("/runs/{run_id}/messages", responses=refusals(404, 409, 413), openapi_extra=body("Message"))
    async def send_message(request: Request, run: Run, idempotency_key: Key = None) -> None:
        sent = await checked_body(request, MESSAGE)
        await run.send(sent["text"], idempotency_key)

    @router.post("/runs/{run_id}/cancel", responses=RUN | refusals(404, 409))
    async def cancel_run(run: Run) -> Response:
        await run.cancel()
        return await _reply(run)

    @router.get("/health", responses=refusals())
    async def health() -> dict[str, str]:
        if runs.keeper.is_stopping:
            raise stopping()
        await runs.store.require_writable()
        return {"status": "ok"}

    return router


def as_json(value: Any, status: int = 200) -> Response:
    return Response(json_text(value), status, media_type="application/json")


async def read_body(request: Request) -> Any:
    try:
        return from_json((await request.body()).removeprefix(codecs.BOM_UTF8).strip() or b"{}", allow_inf_nan=False)
    except ValueError as error:
        raise Invalid([fault(f"The body is not JSON in UTF-8: {error}", kind="json_invalid")]) from None


async def checked_body(request: Request, schema: JsonSchema) -> Any:
    sent = await read_body(request)
    await check(schema, sent)
    return sent


def event_stream(lines: AsyncIterator[str]) -> Response:
    return StreamingResponse(lines, 200, {"Cache-Control": "no-cache", "X-Accel-Buffering": "no"}, "text/event-stream")


async def _reply(handle: RunHandle, wait: bool = False, is_new: bool = False) -> Response:
    """The run, or its events if it is followed. `is_new` means that this request has set it going."""
    if handle.follower:
        return event_stream(_events(handle))
    run = await handle.read(wait)
    if is_new and run.status == "refused":
        return as_json(run.sent() | {"detail": [fault(run.refusal or "", kind="guard")]}, 422)
    status = 202 if is_new and run.status == "running" else 200
    return await in_thread(as_json, run.sent(), status)  # type: ignore[no-any-return]


async def _events(run: RunHandle) -> AsyncIterator[str]:
    async for numbered in run.follow():
        if numbered is None:
            yield KEEP_ALIVE
            continue
        number, event = numbered
        name, data = as_sent(event)
        if name == "run_finished":
            data = (await run.read()).sent()
        id_line = f"id: {number}\n" if number else ""
        yield f"{id_line}event: {name}\n" + data_line({"address": event.address, **data})
