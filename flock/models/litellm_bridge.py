"""Every provider that the direct client does not speak, through LiteLLM."""

from __future__ import annotations

import asyncio
import atexit
import concurrent.futures
import copy
import functools
import logging
import os
import weakref
from collections.abc import Awaitable, Iterator
from contextlib import suppress
from importlib import import_module
from typing import Any

from flock.common.values import only
from flock.messages import Message, OnText, Reply, Request
from flock.models.adapting.adjustments import Body
from flock.models.adapting.dialect import Dialect
from flock.models.calling.failures import Failure, described, dropped, http_failure
from flock.models.keys import key_for_litellm
from flock.models.providers import Target
from flock.models.routes import Route
from flock.models.wire import Wire

# Without these LiteLLM downloads tables from GitHub and loads a `.env` file into the environment.
_QUIET_ENVIRONMENT = {
    "LITELLM_OFFLINE_MODE": "true",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_MODE": "PRODUCTION",
}
_EDITED = ("messages", "tools", "response_format")
"""LiteLLM changes these in place, so it gets copies."""
_MOVED_ASIDE = ("refusal", "reasoning_details", "thought_signatures", "extra_content")
_loops: weakref.WeakSet[asyncio.AbstractEventLoop] = weakref.WeakSet()


@functools.cache
def load_litellm() -> Any:
    """Takes seconds, so call it in a thread."""
    for name, value in _QUIET_ENVIRONMENT.items():
        os.environ.setdefault(name, value)
    try:
        litellm: Any = import_module("litellm")
    except ImportError as error:
        raise Failure(f"LiteLLM cannot be imported ({error}): pip install litellm", affects_all=True) from None
    litellm.suppress_debug_info = True
    # Each new `asyncio.run` would draw this warning, about logging callbacks that Flock does not use.
    logging.getLogger("LiteLLM").addFilter(lambda record: "event loop changed" not in str(record.msg))
    return litellm


class LiteLLMTransport:
    """Makes one attempt at a call: retries, time-outs and prices belong to `Model`."""

    def __init__(self, litellm: Any, route: Route, target: Target) -> None:
        self._litellm = litellm
        self._target = target
        self._options = {
            "model": route.name,
            "api_base": route.api_base,
            "api_key": route.api_key,
            "timeout": route.timeout,
        }
        self._dialect = Dialect(target, self._post)

    async def send(self, request: Request, on_text: OnText | None = None) -> Reply:
        try:
            return await self._dialect.send(request, on_text)
        finally:
            _loops.add(asyncio.get_running_loop())
            _close_at_exit()

    async def _post(self, wire: Wire, body: Body, request: Request, on_text: OnText | None) -> Reply:
        arguments: Body = body | copy.deepcopy(only(body, _EDITED)) | self._options
        address = arguments.get("base_url") or arguments["api_base"]
        arguments["api_key"] = key_for_litellm(self._litellm, arguments["model"], address, arguments["api_key"])
        arguments["messages"] = list(map(_for_litellm, arguments["messages"]))
        if self._target.provider in ("ollama", "ollama_chat"):
            arguments.setdefault("num_ctx", self._target.context_tokens)
        response = await translated(self._litellm.acompletion(**arguments, num_retries=0, max_retries=0))
        if on_text is None:
            return wire.read(_plain(response))

        stream = wire.stream(on_text, request.observer.reasoning)
        thinking = []
        try:
            while (chunk := await translated(anext(response, None))) is not None:
                stream.add(_plain(chunk))
                if chunk.choices and getattr(chunk.choices[0].delta, "thinking_blocks", None):
                    thinking.append(chunk)
        finally:
            await response.aclose()
        # LiteLLM closes every stream with a finish reason, making one up if the provider sent none.
        if not (
            response.received_finish_reason
            or response.intermittent_finish_reason
            or response.received_any_finish_reason
        ):
            raise dropped("the stream stopped midway")
        stream.has_ended = True
        reply = wire.read_stream(stream)
        if thinking:  # For some providers it repeats the whole text beside the signature.
            message = _plain(self._litellm.stream_chunk_builder(thinking))["choices"][0]["message"]
            reply.extra["message"]["thinking_blocks"] = message.get("thinking_blocks") or []
        return reply


@functools.cache
def _close_at_exit() -> None:
    """LiteLLM's own exit handler closes connections from the wrong loop, noisily. A later one runs before it."""
    owner = os.getpid()

    @atexit.register
    def close() -> None:
        for loop in [loop for loop in _loops if loop.is_running() and owner == os.getpid()]:
            closing = asyncio.run_coroutine_threadsafe(load_litellm().close_litellm_async_clients(), loop)
            concurrent.futures.wait([closing], 1)


def _for_litellm(message: Message) -> Message:
    if signatures := message.pop("thought_signatures", None):
        message["provider_specific_fields"] = {"thought_signatures": signatures}
    return message


def _plain(response: Any) -> Any:
    """The response as the provider would have written it: LiteLLM moves fields aside, and signatures into ids."""
    completion = response.model_dump(warnings=False)
    for choice in completion.get("choices") or ():
        message = choice.get("message") or choice.get("delta") or {}
        for key, value in (message.get("provider_specific_fields") or {}).items():
            if value and key in _MOVED_ASIDE:
                message[key] = value
        for call in message.get("tool_calls") or ():
            if call.get("id") and call.get("provider_specific_fields"):
                call["id"] = call["id"].partition("__thought__")[0]
    return completion


async def translated(call: Awaitable[Any]) -> Any:
    try:
        return await call
    except Exception as error:
        failure = _failure_for(error)
    raise failure


def _failure_for(error: Exception) -> Failure:
    """Go by the root cause, since LiteLLM reports almost anything as a 500 or a connection error."""
    causes = list(_causes(error))
    kinds = {kind.__name__ for cause in causes for kind in type(cause).__mro__}
    message = str(error).partition("\nTraceback (most recent")[0]
    for cause in causes:
        if isinstance(cause, ImportError):
            return Failure(f"a package that this provider needs is missing: {cause}", affects_all=True)
    for cause in reversed(causes):
        response = getattr(cause, "response", None)
        if type(cause).__name__.endswith("HTTPStatusError") and response is not None:
            with suppress(RuntimeError):  # A streamed response that nobody read.
                message = response.text or message
            return http_failure(response.status_code, message, response.headers)
    if kinds & {"ClientConnectorError", "ConnectError", "ConnectTimeout"} and "ServerDisconnectedError" not in kinds:
        return Failure(f"could not connect ({causes[-1]})", unreachable=True, transient="SSLError" not in kinds)
    if kinds & {"ClientError", "TransportError", "ConnectionError", "TimeoutError"} and "InvalidURL" not in kinds:
        return dropped(str(causes[-1]) or type(causes[-1]).__name__)
    if "ended before a finish_reason" in message:
        return dropped("the stream stopped midway")
    if "LLM Provider NOT provided" in message:
        return Failure("no such provider; a name looks like 'anthropic/claude-sonnet-4-5'", affects_all=True)
    status = getattr(error, "status_code", None)
    if not isinstance(status, int) or type(error).__name__ == "APIConnectionError":
        return described(message, None, message)
    return http_failure(status, message, getattr(error, "litellm_response_headers", None) or {})


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    for _ in range(20):  # A chain can loop.
        if error is None:
            return
        yield error
        error = getattr(error, "original_exception", None) or error.__cause__ or error.__context__
