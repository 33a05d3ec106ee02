"""The one model primitive: a counted, recorded call, asked again while its reply is invalid."""

from __future__ import annotations

import itertools
import re
from collections.abc import Coroutine, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from pydantic import ValidationError
from pydantic_core import from_json

from flock.engine.declare.signature import Signature
from flock.engine.run.active_step import ActiveStep
from flock.engine.run.effects import guard, perform
from flock.errors import ModelError, OutputError, ReplyError, explain, shorten
from flock.events import ModelReplied, TextDelta
from flock.messages import DIGEST_ONLY, ChatModel, Message, ModelChoice, Reply, Request, Schema
from flock.results import Effect

MAX_RETRIES = 2
_REASONING_END = re.compile(r"</(?:think|thinking|reasoning)>", re.IGNORECASE)
_REASONING_START = re.compile(r"<(?:think|thinking|reasoning)>", re.IGNORECASE)


def complete(
    active: ActiveStep,
    messages: Sequence[Message],
    schema: Signature | Schema | None = None,
    tools: Sequence[Schema] = (),
    model: ModelChoice = None,
    settings: Mapping[str, Any] | None = None,
    max_retries: int = MAX_RETRIES,
    keep_truncated: bool = False,
) -> Coroutine[Any, Any, Reply]:
    """`keep_truncated` accepts plain text that the token limit cut short.

    The address is taken now, so that it does not depend on when, or in which task, the result is awaited.
    """
    chosen = active.scope.definition.model_for(model or active.agent.model)
    request = Request(list(messages), schema.schema if isinstance(schema, Signature) else schema, tools, settings or {})
    address, keep_truncated = active.next_address(request.messages), keep_truncated and not (schema or tools)
    return guard(active, address, partial(_ask, active, address, chosen, request, schema, max_retries, keep_truncated))


async def _ask(
    active: ActiveStep,
    address: str,
    chosen: ChatModel,
    request: Request,
    schema: Signature | Schema | None,
    max_retries: int,
    keep_truncated: bool,
) -> Reply:
    retries_left = max_retries
    for attempt in itertools.count():
        wanted = Effect(f"{address}#{attempt}" if attempt else address, "model", chosen.name, request)
        effect = await perform(active, wanted, partial(_call, active, wanted.address, chosen, request))
        reply: Reply = effect.result
        error: OutputError | None = _unusable(reply, active, chosen, keep_truncated)
        if error is None:
            try:
                if not reply.tool_calls or not request.tools:
                    reply.parsed = parse_reply(reply.text, schema)
                return reply
            except ValueError as fault:
                request = replace(request, messages=[*request.messages, *_correction(reply, fault)])
                if retries_left > 0:
                    retries_left -= 1
                    continue
                error = _invalid(reply, fault, active, attempt + 1)
        # A run that failed on these very replies gets new attempts when it is resumed.
        if not effect.replayed:
            raise error
        retries_left = max_retries
    raise AssertionError("unreachable")


async def _call(active: ActiveStep, address: str, model: ChatModel, request: Request) -> Reply:
    run, budget, agent = active.scope.run, active.scope.budget, active.agent.name
    budget.reserve(model)
    reply = None
    try:
        on_text = partial(_emit_text, active, address) if run.streams_text else None
        reply = await model.complete(_as_sent(request), on_text)
    except ModelError as error:
        error.args = (f"Agent {agent!r}: {error}",)
        raise
    finally:
        budget.settle(reply.usage if reply else None)
    if reply.model not in ("", model.name):
        active.degrade()
    if run.listeners:
        run.emit(ModelReplied(run.id, address, agent, reply))
    return reply


def _emit_text(active: ActiveStep, address: str, text: str) -> None:
    active.scope.run.emit(TextDelta(active.scope.run.id, address, active.agent.name, text))


def _as_sent(request: Request) -> Request:
    """Without the marks that are meant for the journal."""
    if not any(isinstance(message.get("content"), list) for message in request.messages):
        return request
    messages = [
        message | {"content": [{key: part[key] for key in part if key != DIGEST_ONLY} for part in message["content"]]}
        if isinstance(message.get("content"), list)
        else message
        for message in request.messages
    ]
    return replace(request, messages=messages)


def parse_reply(text: str, schema: Signature | Schema | None) -> Any:
    """The value in a reply. Raises `ValueError` if there is none, or it does not fit."""
    if not text.strip():
        raise ValueError("the reply was empty")
    if schema is None:
        return None
    text = _unwrap(text)
    return schema.validate_json(text) if isinstance(schema, Signature) else from_json(text.encode())


def _unwrap(text: str) -> str:
    """The JSON inside a leading reasoning block, a code fence or a sentence. Its strings are never touched."""
    text = text.strip()
    if text.startswith(("{", "[")):
        return text
    if reasoning := _REASONING_END.search(text):
        if _REASONING_START.match(text) or not _is_quoted(text, reasoning.start()):
            text = text[reasoning.end() :].strip()
    elif _REASONING_START.match(text):
        raise ValueError("the reasoning block never ended")
    start, end = text.find("{"), text.rfind("}")
    return text[start : end + 1] if 0 <= start < end and not text.startswith("[") else text


def _is_quoted(text: str, at: int) -> bool:
    """Whether that place is inside the text's one JSON object."""
    start, end = text.find("{"), text.rfind("}")
    try:
        return 0 <= start < at < end and from_json(text[start : end + 1].encode()) is not None
    except ValueError:
        return False


def _unusable(reply: Reply, active: ActiveStep, model: ChatModel, keep_truncated: bool) -> ReplyError | None:
    """The error for a reply that asking again would not mend."""
    if reply.refusal:
        return ReplyError(f"Agent {active.agent.name!r}: {model.name} refused: {reply.refusal}")
    if reply.truncated and not keep_truncated:
        return ReplyError(
            f"Agent {active.agent.name!r}: the reply of {model.name} was cut off (truncated) by the max_tokens "
            f"limit after {reply.usage.output_tokens} tokens. Raise max_tokens, or ask for less."
        )
    return None


def _reason(fault: ValueError) -> str:
    return explain(fault) if isinstance(fault, ValidationError) else str(fault)


def _correction(reply: Reply, fault: ValueError) -> list[Message]:
    if not reply.text.strip():
        return []
    return [
        {"role": "assistant", "content": reply.text},
        {"role": "user", "content": f"That reply is invalid: {_reason(fault)}\nReply with the corrected JSON object."},
    ]


def _invalid(reply: Reply, fault: ValueError, active: ActiveStep, attempts: int) -> OutputError:
    failed = f"Agent {active.agent.name!r} got no valid reply in {attempts} attempt(s): {_reason(fault)}."
    if not reply.text.strip():
        return ReplyError(failed)
    return OutputError(f"{failed} The last was: {shorten(reply.text)}")
