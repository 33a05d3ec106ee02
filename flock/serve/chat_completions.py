"""A flock with one text input as a model behind OpenAI's chat completions, for any client of that protocol."""

import time
from collections.abc import AsyncIterator, Callable
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Request, Response

from flock.core.runs.following import Follower
from flock.errors import JournalError, shorten
from flock.journal.read.events import Numbered
from flock.messages import Message, text_of
from flock.serve.answers import WAITING, LiveAnswer, require_text, text_of_answer
from flock.serve.checking import check
from flock.serve.json_text import json_text
from flock.serve.reading import ChatRun
from flock.serve.refusals import Refusal
from flock.serve.routes import Key, as_json, event_stream, read_body
from flock.serve.runs import Caller, Runs
from flock.serve.yes_or_no import as_asked, take_answer

_FAILED = 424
"""For a run that has started. Clients send a request again after any 5xx, with all that its tools do."""
_PART = {"type": "object", "properties": {"text": {"type": "string"}}}
_MESSAGE = {
    "type": "object",
    "properties": {"role": {"type": "string"}, "content": {"type": ["string", "array", "null"], "items": _PART}},
    "required": ["role"],
}
_REQUEST = {
    "type": "object",
    "properties": {
        "model": {"type": "string"},
        "messages": {"type": "array", "items": _MESSAGE, "minItems": 1},
        "stream": {"type": ["boolean", "null"]},
        "stream_options": {"type": ["object", "null"]},
        "n": {"enum": [1, None]},
    },
    "required": ["model", "messages"],
}


def chat_routes(runs: Runs, caller: Callable[..., Any]) -> APIRouter:
    router = APIRouter(prefix="/v1", dependencies=[Depends(caller)], include_in_schema=False)
    model = {"id": runs.name, "object": "model", "created": int(time.time()), "owned_by": "flock"}

    def require_model(name: str) -> str:
        if not runs.contract.text_input:
            raise Refusal(404, f"{runs.name!r} is no chat model: that takes a flock with one text input.")
        if name != runs.name:
            raise Refusal(404, f"There is no model {shorten(name, 80)!r} here, only {runs.name!r}.")
        return runs.contract.text_input

    @router.get("/models")
    async def list_models() -> Response:
        return as_json({"object": "list", "data": [model] if runs.contract.text_input else []}, 200)

    @router.get("/models/{name:path}")
    async def read_model(name: str) -> Response:
        require_model(name)
        return as_json(model, 200)

    @router.post("/chat/completions")
    async def complete(
        request: Request, who: Annotated[Caller, Depends(caller)], idempotency_key: Key = None
    ) -> Response:
        await check(_REQUEST, body := await read_body(request))
        *earlier, last = body["messages"]
        input = {require_model(body["model"]): text_of(last)}
        follower = Follower() if body.get("stream") else None
        if last["role"] != "user":
            raise Refusal(400, "The last message is the user's, since it is the flock's input.")
        require_text(last.get("content"))
        history = list(map(_known, earlier))
        answered = await take_answer(runs, who, body["messages"], follower)
        run_id, after = answered or (
            await runs.start(input, who, key=idempotency_key, messages=history, follower=follower),
            1,
        )
        head = {"id": run_id, "created": int(time.time()), "model": runs.name}
        if follower:
            with_usage = bool((body.get("stream_options") or {}).get("include_usage"))
            events = runs.follow(run_id, who, after, follower)
            return event_stream(_chunks(runs, who, events, head | {"object": "chat.completion.chunk"}, with_usage))
        try:
            run = await runs.read(run_id, who, wait=True)
        except JournalError as error:
            raise Refusal(_FAILED, str(error), is_inner=True) from None
        choice = {"index": 0, "message": {"role": "assistant", "content": _said(run)}, "finish_reason": _why(run)}
        return as_json(head | {"object": "chat.completion", "choices": [choice], **_usage(run), **_about(run)}, 200)

    return router


def as_openai_error(refusal: Refusal) -> dict[str, Any]:
    kind = "server_error" if refusal.status >= 500 or refusal.status == _FAILED else "invalid_request_error"
    return {"error": {"message": str(refusal), "type": kind, "param": None, "code": refusal.code}}


def _known(message: Message) -> Message:
    """A client must not reach the provider with keys of its own. It may send back a refusal, which has no content."""
    known = {key: message[key] for key in ("role", "tool_calls", "tool_call_id") if message.get(key) is not None}
    return known | ({"content": text} if (text := text_of(message)) or not message.get("tool_calls") else {})


def _said(run: ChatRun) -> str:
    if run.reply:
        return run.reply
    if run.status == "refused":
        raise Refusal(400, run.refusal or "", "content_filter")
    if run.status in ("exhausted", "unsure") and run.draft is None:
        raise Refusal(422, f"Run {run.id} found no answer that passes its rules.", f"run_{run.status}")
    if run.status in ("failed", "cancelled", "running"):
        raise Refusal(_FAILED, f"Run {run.id} is {run.status}. {run.error or ''}".strip(), f"run_{run.status}")
    if run.status != "paused":
        return text_of_answer(run.answer)
    listed = " ".join(question.question for question in run.pending)
    waiting = f"This waits for a person's answer: {listed}" if listed else WAITING
    return next(filter(None, map(as_asked, run.pending)), waiting)


def _why(run: ChatRun) -> str:
    return "length" if run.status == "exhausted" else "stop"


def _usage(run: ChatRun) -> dict[str, Any]:
    if (used := run.usage) is None:
        return {}
    return {
        "usage": {
            "prompt_tokens": used.input_tokens,
            "completion_tokens": used.output_tokens,
            "total_tokens": used.total_tokens,
        }
    }


def _about(run: ChatRun) -> dict[str, Any]:
    return {"flock": {"status": run.status, "pending": run.pending, "path": run.path}}


async def _chunks(
    runs: Runs, who: Caller, events: AsyncIterator[Numbered | None], head: dict[str, Any], with_usage: bool
) -> AsyncIterator[str]:
    def chunk(delta: dict[str, str], finish: str | None = None, **more: Any) -> str:
        return _line(head | {"choices": [{"index": 0, "delta": delta, "finish_reason": finish}], **more})

    yield chunk({"role": "assistant", "content": ""})
    answer = LiveAnswer(runs.service.flock)
    try:
        async for event in events:
            has_ended, text = answer.hear(event[1]) if event else (False, "")
            if event is None or has_ended or text:
                yield chunk({"content": "\n\n" * has_ended + text}) if event else ": waiting\n\n"
        has_ended, text = answer.finish(_said(run := await runs.read(head["id"], who)))
    except (Refusal, JournalError) as error:
        yield _line(as_openai_error(runs.audience.refusal(error)))
        return
    if text:
        yield chunk({"content": "\n\n" * has_ended + text})
    yield chunk({}, _why(run), **_about(run))
    if with_usage and run.usage:
        yield _line(head | {"choices": [], **_usage(run)})
    yield "data: [DONE]\n\n"


def _line(data: dict[str, Any]) -> str:
    return f"data: {json_text(data)}\n\n"
