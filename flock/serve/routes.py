"""The HTTP routes."""

import codecs
from collections.abc import AsyncIterator, Callable
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Header, Query, Request, Response
from fastapi.responses import StreamingResponse
from pydantic_core import from_json

from flock.serve.checking import check
from flock.serve.contract import ANSWER
from flock.serve.json_text import json_text
from flock.serve.openapi import EVENTS, RUN, RUNNING, body, refusals
from flock.serve.refusals import Invalid, fault
from flock.serve.runs import Runs

Wait = Annotated[bool, Query(description="Whether to answer only once the run has ended or paused.")]
Session = Annotated[str | None, Query(min_length=1, max_length=255, description="The conversation to continue.")]
Key = Annotated[str | None, Header(min_length=1, max_length=255, description="A repeat starts no second run.")]
LastEvent = Annotated[int, Header(ge=0, le=10**15, description="Send only the recorded events after this one.")]


def routes(runs: Runs, deps: Callable[..., Any]) -> APIRouter:
    router = APIRouter(prefix="/runs", dependencies=[Depends(deps)])

    async def reply(run_id: str, wait: bool = False, unfinished: int = 200) -> Response:
        run = await runs.read(run_id, wait)
        return as_json(run, unfinished if run.status == "running" else 200)

    @router.post("", responses=RUN | RUNNING | refusals(409, 413, 429), openapi_extra=body("Input"))
    async def start_run(
        request: Request,
        given: Annotated[Any, Depends(deps)],
        wait: Wait = True,
        session: Session = None,
        idempotency_key: Key = None,
    ) -> Response:
        run_id = await runs.start(await _body(request), session=session, key=idempotency_key, deps=given)
        return await reply(run_id, wait, 202)

    @router.get("/{run_id}", responses=RUN | refusals(404))
    async def read_run(run_id: str, wait: Wait = False) -> Response:
        return await reply(run_id, wait)

    @router.get("/{run_id}/events", responses=EVENTS | refusals(404), response_class=Response)
    async def stream_events(run_id: str, last_event_id: LastEvent = 0) -> Response:
        await runs.status(run_id)
        if last_event_id and not await runs.followers.has_more(run_id, last_event_id):
            return Response(status_code=204)  # This is what stops an EventSource from reconnecting.
        headers = {"Cache-Control": "no-cache", "X-Accel-Buffering": "no"}
        return StreamingResponse(_events(runs, run_id, last_event_id), 200, headers, "text/event-stream")

    @router.post(
        "/{run_id}/answer", responses=RUN | RUNNING | refusals(404, 409, 413, 429), openapi_extra=body("Answer")
    )
    async def answer_question(
        request: Request, run_id: str, given: Annotated[Any, Depends(deps)], wait: Wait = True
    ) -> Response:
        await check(ANSWER, sent := await _body(request))
        await runs.answer(run_id, sent["question"], sent["answer"], given)
        return await reply(run_id, wait, 202)

    @router.post("/{run_id}/cancel", responses=RUN | refusals(404, 409))
    async def cancel_run(run_id: str) -> Response:
        await runs.cancel(run_id)
        return await reply(run_id)

    return router


def as_json(value: Any, status: int) -> Response:
    return Response(json_text(value), status, media_type="application/json")


async def _body(request: Request) -> Any:
    try:
        return from_json((await request.body()).removeprefix(codecs.BOM_UTF8).strip() or b"{}", allow_inf_nan=False)
    except ValueError as error:
        raise Invalid([fault(f"The body is not JSON in UTF-8: {error}", kind="json_invalid")]) from None


async def _events(runs: Runs, run_id: str, after: int) -> AsyncIterator[str]:
    async for event in runs.followers.follow(run_id, after):
        if event is None:
            yield ": waiting\n\n"
        else:
            data = json_text({"address": event.address, **event.data})
            yield (f"id: {event.id}\n" if event.id else "") + f"event: {event.name}\ndata: {data}\n\n"
