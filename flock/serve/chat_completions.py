"""A flock with one text input as a model behind OpenAI's chat completions, for any client of that protocol."""

import time
from collections.abc import AsyncIterator, Callable
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Request, Response

from flock.core.runs.following import Follower
from flock.errors import shorten
from flock.messages import Message, text_of
from flock.serve.answers import LiveAnswer, answer_of, text_of_answer
from flock.serve.checking import check
from flock.serve.json_text import json_text
from flock.serve.reading import ServedRun
from flock.serve.refusals import Refusal
from flock.serve.routes import Key, as_json, event_stream, read_body
from flock.serve.runs import Caller, Runs

_PART = {"type": "object", "properties": {"type": {"const": "text"}, "text": {"type": "string"}}, "required": ["text"]}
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
        run_id = await runs.start(
            input, who, key=idempotency_key, messages=list(map(_known, earlier)), follower=follower
        )
        head = {"id": run_id, "created": int(time.time()), "model": runs.name}
        if follower:
            with_usage = bool((body.get("stream_options") or {}).get("include_usage"))
            return event_stream(_chunks(runs, who, follower, head | {"object": "chat.completion.chunk"}, with_usage))
        run = await runs.read(run_id, who, wait=True)
        choice = {"index": 0, "message": {"role": "assistant", "content": _said(runs, run)}, "finish_reason": _why(run)}
        return as_json(head | {"object": "chat.completion", "choices": [choice], **_usage(run), **_about(run)}, 200)

    return router


def as_openai_error(refusal: Refusal) -> dict[str, Any]:
    kind = "invalid_request_error" if refusal.status < 500 else "server_error"
    return {"error": {"message": str(refusal), "type": kind, "param": None, "code": refusal.code}}


def _known(message: Message) -> Message:
    """A client must not reach the provider with keys of its own. It may send back a refusal, which has no content."""
    return ({} if message.get("tool_calls") else {"content": ""}) | {
        key: message[key] for key in ("role", "content", "tool_calls", "tool_call_id") if message.get(key) is not None
    }


def _said(runs: Runs, run: ServedRun) -> str:
    if run.status == "refused":
        raise Refusal(400, run.refusal or "", "content_filter")
    if run.status == "exhausted" and run.draft is None:
        raise Refusal(422, f"Run {run.id} found no answer that passes its rules.", "run_exhausted")
    if run.status in ("failed", "cancelled", "running"):
        raise Refusal(500, f"Run {run.id} is {run.status}. {run.error or ''}".strip(), f"run_{run.status}")
    waiting = "This waits for a person's answer: " + " ".join(question.question for question in run.pending)
    return waiting if run.pending else text_of_answer(answer_of(run, runs.service.flock))


def _why(run: ServedRun) -> str:
    return "length" if run.status == "exhausted" else "stop"


def _usage(run: ServedRun) -> dict[str, Any]:
    used = run.usage
    return {
        "usage": {
            "prompt_tokens": used.input_tokens,
            "completion_tokens": used.output_tokens,
            "total_tokens": used.total_tokens,
        }
    }


def _about(run: ServedRun) -> dict[str, Any]:
    return {"flock": {"status": run.status, "pending": run.pending, "path": run.path}}


async def _chunks(
    runs: Runs, who: Caller, follower: Follower, head: dict[str, Any], with_usage: bool
) -> AsyncIterator[str]:
    def chunk(delta: dict[str, str], finish: str | None = None, **more: Any) -> str:
        return _line(head | {"choices": [{"index": 0, "delta": delta, "finish_reason": finish}], **more})

    yield chunk({"role": "assistant", "content": ""})
    answer = LiveAnswer(runs.service.flock)
    try:
        async for event in runs.followers.follow(head["id"], 1, follower):
            has_ended, text = answer.hear(event[1]) if event else (False, "")
            if event is None or has_ended or text:
                yield chunk({"content": "\n\n" * has_ended + text}) if event else ": waiting\n\n"
        has_ended, text = answer.finish(_said(runs, run := await runs.read(head["id"], who)))
    except Refusal as refusal:
        yield _line(as_openai_error(refusal))
        return
    if text:
        yield chunk({"content": "\n\n" * has_ended + text})
    yield chunk({}, _why(run), **_about(run))
    if with_usage:
        yield _line(head | {"choices": [], **_usage(run)})
    yield "data: [DONE]\n\n"


def _line(data: dict[str, Any]) -> str:
    return f"data: {json_text(data)}\n\n"
