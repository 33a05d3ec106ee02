"""One request to the embedded model, and its reply."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import aclosing
from dataclasses import replace
from typing import Any

from flock.errors import ModelError
from flock.messages import OnText, Reply, Request, Usage
from flock.models.embedded import tool_calls
from flock.models.embedded.grammar import grammar, json_rule
from flock.models.embedded.prompt import plain_messages
from flock.models.embedded.worker import Chunk, worker_for
from flock.models.failures import Failure

DEFAULT_MAX_TOKENS = 1024


class EmbeddedTransport:
    """Answers with `local/<hub repository, folder of weights or .gguf file>`, loaded on the first call."""

    def __init__(self, name: str) -> None:
        self.name = name

    async def send(self, request: Request, on_text: OnText | None) -> Reply:
        if request.tools:
            return await self._answer_or_call(request, on_text)
        if request.schema:
            return await self._generate(request, on_text, grammar=grammar(json_rule("start", request.schema.json)))
        return await self._generate(request, on_text)

    async def _answer_or_call(self, request: Request, on_text: OnText | None) -> Reply:
        """Let the model answer freely; if it starts on a call instead, start again under a grammar."""
        stop = request.settings.get("stop") or ()
        stops = [stop] if isinstance(stop, str) else stop
        reply = await self._generate(request, on_text, stop=[tool_calls.TAG_START, *stops])
        if reply.text.strip() or reply.truncated:
            return reply
        reply = await self._generate(request, None, grammar=tool_calls.calls_grammar(request.tools), stop=[])
        if not reply.text.endswith(tool_calls.CLOSE):
            return replace(reply, text="", truncated=True)
        if calls := tool_calls.without_repeats(tool_calls.read_calls(reply.text), request.messages):
            return replace(reply, text="", tool_calls=calls, truncated=False)
        return await self.send(replace(request, tools=()), on_text)

    async def _generate(self, request: Request, on_text: OnText | None, **constraints: Any) -> Reply:
        body = with_defaults(request.settings) | constraints | {"messages": plain_messages(request)}
        reply = Reply(model=self.name)
        async with aclosing(worker_for(self.name).stream(body)) as chunks:
            async for chunk in chunks:
                if "choices" not in chunk:
                    raise refusal(chunk.get("error", chunk))
                absorb(chunk, reply, on_text)
        return reply


def refusal(error: Chunk) -> ModelError:
    if error.get("type") == "exceed_context_size_error":
        failure = Failure(
            f"the prompt has {error['n_prompt_tokens']} tokens, but the context holds {error['n_ctx']}, "
            "reply included. Shorten the input or choose a larger model."
        )
        failure.overflow = error["n_ctx"], error["n_prompt_tokens"]
        return failure
    return ModelError(f"llama.cpp could not answer: {error.get('message', error)}")


def with_defaults(settings: Mapping[str, Any]) -> dict[str, Any]:
    chosen = {name: value for name, value in settings.items() if value is not None}
    max_tokens = chosen.pop("max_completion_tokens", DEFAULT_MAX_TOKENS)
    return {"temperature": 0, "max_tokens": max_tokens} | chosen


def absorb(chunk: Chunk, reply: Reply, on_text: OnText | None) -> None:
    if usage := chunk.get("usage"):
        reply.usage = Usage(
            calls=1,
            input_tokens=usage["prompt_tokens"],
            output_tokens=usage["completion_tokens"],
            cached_tokens=usage["prompt_tokens_details"]["cached_tokens"],
        )
    for choice in chunk["choices"]:
        reply.truncated |= choice.get("finish_reason") == "length"
        if logprobs := choice.get("logprobs"):
            reply.logprobs = [*reply.logprobs, *logprobs["content"]]
        if delta := choice["delta"].get("content"):
            reply.text += delta
            if on_text:
                on_text(delta)
