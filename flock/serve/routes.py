"""The HTTP routes."""

import codecs
from collections.abc import AsyncIterator, Callable
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Header, Query, Request, Response
from fastapi.responses import StreamingResponse
from pydantic_core import from_json

from flock.common.names import storable
from flock.common.threads import in_thread
from flock.core.runs.following import Follower
from flock.extend import webhooks
from flock.serve.checking import check
from flock.serve.contract import ANSWER, MESSAGE
from flock.serve.json_text import json_text
from flock.serve.openapi import EVENTS, RUN, STARTED, body, refusals
from flock.serve.reading import as_sent
from flock.serve.refusals import Invalid, Refusal, fault
from flock.serve.runs import Caller, Runs

Wait = Annotated[bool, Query(description="Whether to answer only once the run has ended or paused.")]
Session = Annotated[str | None, Query(min_length=1, max_length=255, description="The conversation to continue.")]
Stream = Annotated[bool, Query(description="Whether to answer with the run's events from now on.")]
Withdraw = Annotated[bool, Query(description="Whether to drop a question that the session waits on.")]
RestartAt = Annotated[str | None, Query(description="Give up the step under way, and go on at this agent.")]
Key = Annotated[str | None, Header(min_length=1, max_length=255, description="A repeat starts no second run.")]
LastEvent = Annotated[int, Header(ge=0, le=10**15, description="Send only the recorded events after this one.")]


def routes(runs: Runs, caller: Callable[..., Any]) -> APIRouter:
    router = APIRouter()
    Who = Annotated[Caller, Depends(caller)]

    async def reply(run_id: str, who: Caller, wait: bool = False, is_new: bool = False) -> Response:
        run = await runs.read(run_id, who, wait)
        if is_new and run.status == "refused":
            return as_json(run.sent() | {"detail": [fault(run.refusal or "", kind="guard")]}, 422)
        status = 202 if is_new and run.status == "running" else 200
        return await in_thread(lambda: as_json(run.sent(), status))  # type: ignore[no-any-return]

    def events_after(run_id: str, who: Caller, after: int, follower: Follower | None = None) -> Response:
        return event_stream(_events(runs, run_id, who, after, follower))

    @router.post("/runs", responses=STARTED | refusals(409, 413, 429), openapi_extra=body("Input"))
    async def start_run(
        request: Request,
        who: Who,
        wait: Wait = True,
        stream: Stream = False,
        session: Session = None,
        withdraw: Withdraw = False,
        idempotency_key: Key = None,
    ) -> Response:
        run_id = await runs.start(
            await read_body(request),
            who,
            session=session,
            key=idempotency_key,
            withdraw=withdraw,
            follower=(follower := Follower() if stream else None),
        )
        return events_after(run_id, who, 0, follower) if stream else await reply(run_id, who, wait, is_new=True)

    @router.get("/runs/{run_id}", responses=RUN | refusals(404))
    async def read_run(run_id: str, who: Who, wait: Wait = False) -> Response:
        return await reply(run_id, who, wait)

    @router.get("/runs/{run_id}/events", responses=EVENTS | refusals(404), response_class=Response)
    async def stream_events(run_id: str, who: Who, last_event_id: LastEvent = 0) -> Response:
        await runs.find(run_id, who)
        if last_event_id and not await runs.has_more(run_id, who, last_event_id):
            return Response(status_code=204)  # This is what stops an EventSource from reconnecting.
        return events_after(run_id, who, last_event_id)

    @router.post(
        "/runs/{run_id}/answer", responses=STARTED | refusals(404, 409, 413, 429), openapi_extra=body("Answer")
    )
    async def answer_question(
        request: Request, run_id: str, who: Who, wait: Wait = True, stream: Stream = False
    ) -> Response:
        await check(ANSWER, sent := await read_body(request))
        after = await runs.last_event(run_id, who)
        await runs.answer(run_id, sent["question"], sent["answer"], who, follower := Follower() if stream else None)
        return events_after(run_id, who, after, follower) if stream else await reply(run_id, who, wait, is_new=True)

    @router.post("/runs/{run_id}/resume", responses=STARTED | refusals(404, 409, 429))
    async def resume_run(
        run_id: str, who: Who, restart_at: RestartAt = None, wait: Wait = True, stream: Stream = False
    ) -> Response:
        after = await runs.last_event(run_id, who)
        await runs.resume(run_id, who, restart_at, follower := Follower() if stream else None)
        return events_after(run_id, who, after, follower) if stream else await reply(run_id, who, wait, is_new=True)

    @router.post("/runs/{run_id}/signals/{name}", responses=refusals(404, 409, 413), openapi_extra=body("Signal"))
    async def signal_run(request: Request, run_id: str, name: str, who: Who, idempotency_key: Key = None) -> None:
        await runs.find(run_id, who)
        if runs.audience.is_customer:
            raise Refusal(403, "Signals are for the operator, and for webhooks.")
        await runs.signal(run_id, name, await read_body(request), idempotency_key)

    @router.post(webhooks.PATH + "{token}/{run_id:path}", include_in_schema=False)
    async def take_webhook(request: Request, token: str, run_id: str, idempotency_key: Key = None) -> None:
        if not (name := await webhooks.signal_of(runs.service.values(), storable(run_id), token)):
            raise Refusal(404, "There is no such webhook.")
        await runs.signal(run_id, name, await read_body(request), idempotency_key, is_untrusted=True)

    @router.post("/runs/{run_id}/messages", responses=refusals(404, 409, 413), openapi_extra=body("Message"))
    async def send_message(request: Request, run_id: str, who: Who, idempotency_key: Key = None) -> None:
        await check(MESSAGE, sent := await read_body(request))
        await runs.send(run_id, sent["text"], who, idempotency_key)

    @router.post("/runs/{run_id}/cancel", responses=RUN | refusals(404, 409))
    async def cancel_run(run_id: str, who: Who) -> Response:
        await runs.cancel(run_id, who)
        return await reply(run_id, who)

    @router.get("/health", responses=refusals())
    async def health() -> dict[str, str]:
        await runs.require_health()
        return {"status": "ok"}

    return router


def as_json(value: Any, status: int) -> Response:
    return Response(json_text(value), status, media_type="application/json")


async def read_body(request: Request) -> Any:
    try:
        return from_json((await request.body()).removeprefix(codecs.BOM_UTF8).strip() or b"{}", allow_inf_nan=False)
    except ValueError as error:
        raise Invalid([fault(f"The body is not JSON in UTF-8: {error}", kind="json_invalid")]) from None


def event_stream(lines: AsyncIterator[str]) -> Response:
    return StreamingResponse(lines, 200, {"Cache-Control": "no-cache", "X-Accel-Buffering": "no"}, "text/event-stream")


async def _events(runs: Runs, run_id: str, who: Caller, after: int, follower: Follower | None) -> AsyncIterator[str]:
    async for numbered in runs.follow(run_id, who, after, follower):
        if numbered is None:
            yield ": waiting\n\n"
            continue
        number, event = numbered
        name, data = as_sent(event)
        if name == "run_finished":
            data = (await runs.read(run_id, who)).sent()
        text = json_text({"address": event.address, **data})
        yield (f"id: {number}\n" if number else "") + f"event: {name}\ndata: {text}\n\n"
