"""The tests that a model of one's own must pass."""

from __future__ import annotations

import asyncio
import contextlib
import copy
import json
from dataclasses import replace
from typing import Any

from flock.errors import ModelError
from flock.messages import CallObserver, ChatModel, Reply, Request, Schema, ToolCall
from flock.models.adapting.content import with_results

_GREETING = Schema(
    "Greeting",
    {"type": "object", "properties": {"text": {"type": "string"}}, "required": ["text"], "additionalProperties": False},
)
_ADD = Schema(
    "add",
    {"type": "object", "properties": {"a": {"type": "integer"}, "b": {"type": "integer"}}, "required": ["a", "b"]},
    "Add two numbers.",
)


class ModelTests:
    """What Flock relies on in a model, as pytest tests. Subclass it as `Test...` and write `make_model`.

    The model may be real, and is then asked about a dozen short questions. Nothing depends on how well it answers.
    """

    def make_model(self) -> ChatModel:
        """A new model, built the same way each time."""
        raise NotImplementedError(f"{type(self).__name__} needs a `make_model` method that returns the model.")

    def test_it_has_a_name_and_a_context_size(self) -> None:
        model = self.make_model()
        assert isinstance(model.name, str) and model.name, "`name` must be text"
        size = model.context_tokens()
        assert isinstance(size, int) and size > 0, f"context_tokens() must be a whole number above 0, not {size!r}"

    def test_its_identity_is_json_that_stays_the_same(self) -> None:
        model = self.make_model()
        before = _json(dict(model.identity()), "identity()")
        _answer(model, _ask("Say hello."))
        for other in (model, self.make_model()):
            after = _json(dict(other.identity()), "identity()")
            assert after == before, f"identity() went from {before} to {after}, so no step would be reused"

    def test_it_answers_with_text_and_says_what_that_took(self) -> None:
        model = self.make_model()
        reply = _answer(model, _ask("Say hello."))
        assert reply.text, "the reply has no text"
        assert reply.usage.calls >= 1, "`usage.calls` must count the call, or budgets cannot"
        assert reply.usage.cost is not None or not model.has_price(), "has_price() is true, and yet the cost is None"

    def test_it_answers_a_schema_with_an_object(self) -> None:
        text = _answer(self.make_model(), _ask('Say hello, as a JSON object with "text".', schema=_GREETING)).text
        written = None
        with contextlib.suppress(ValueError):
            written = json.loads(text[text.find("{") : text.rfind("}") + 1])
        assert isinstance(written, dict) and "text" in written, f"the reply does not fit `request.schema`: {text!r}"

    def test_its_stream_adds_up_to_its_reply(self) -> None:
        heard = _Heard()
        reply = asyncio.run(self.make_model().complete(_ask("Count to five.", observer=heard), heard.pieces.append))
        assert "".join(heard.pieces) == reply.text, f"`on_text` got {heard.pieces}, and the reply is {reply.text!r}"

    def test_it_goes_on_after_a_tool_call(self) -> None:
        model = self.make_model()
        request = _ask("Use the tool to add 2 and 3.", tools=[_ADD])
        reply = _answer(model, request)
        if not reply.tool_calls:
            reply = replace(reply, tool_calls=(ToolCall("call12345", "add", '{"a": 2, "b": 3}'),))
        history = [*with_results(request.messages, reply, "5"), {"role": "user", "content": "What was the sum?"}]
        last = _answer(model, Request(history))
        assert last.text and not last.tool_calls, "with no tools on offer, the reply must be text"

    def test_it_takes_content_in_parts(self) -> None:
        assert _answer(self.make_model(), _ask([{"type": "text", "text": "Say hello."}])).text, "the reply has no text"

    def test_it_serves_many_calls_at_once_on_any_event_loop(self) -> None:
        model = self.make_model()

        async def together() -> list[Reply]:
            return await asyncio.gather(*(model.complete(_ask(f"Say the number {number}.")) for number in range(2)))

        replies = [*asyncio.run(together()), *asyncio.run(together())]
        assert len({id(reply) for reply in replies}) == 4, "each call needs a `Reply` of its own: Flock writes to it"

    def test_it_can_be_cancelled(self) -> None:
        model = self.make_model()

        async def cancel() -> None:
            call = asyncio.ensure_future(model.complete(_ask("Count to five.")))
            await asyncio.sleep(0)
            if call.cancel():
                with contextlib.suppress(asyncio.CancelledError, ModelError):
                    await call
                assert call.cancelled(), "`complete` must let `CancelledError` through"

        asyncio.run(cancel())
        assert _answer(model, _ask("Say hello.")).text, "the reply after a cancelled call has no text"


class _Heard(CallObserver):
    def __init__(self) -> None:
        self.pieces: list[str] = []

    def discarded(self) -> None:
        self.pieces.clear()


def _ask(content: Any, **fields: Any) -> Request:
    return Request([{"role": "system", "content": "Be brief."}, {"role": "user", "content": content}], **fields)


def _answer(model: ChatModel, request: Request) -> Reply:
    """The reply, checked for what holds of every one."""
    messages = copy.deepcopy(request.messages)
    reply = asyncio.run(model.complete(request, None))
    assert request.messages == messages, "`complete` changed the request's messages, which are the run's history"
    assert isinstance(reply, Reply), f"`complete` must return a Reply, not {reply!r}"
    assert isinstance(reply.text, str), f"`text` must be a string, even an empty one, not {reply.text!r}"
    _json([dict(reply.extra), list(reply.logprobs)], "`extra` and `logprobs`")
    ids = {call.id for call in reply.tool_calls if call.id}
    assert len(ids) == len(reply.tool_calls), "each tool call needs an id of its own"
    assert all(isinstance(call.arguments, str) for call in reply.tool_calls), "a call's `arguments` must be JSON text"
    return reply


def _json(value: Any, what: str) -> str:
    try:
        return json.dumps(value, sort_keys=True, allow_nan=False)
    except (TypeError, ValueError) as error:
        raise AssertionError(f"{what} must be plain JSON, for the journal: {error}") from None
