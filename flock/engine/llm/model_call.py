"""The one model primitive: a request goes through the hooks, the record, the cache and the budget, in that order."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from operator import methodcaller
from typing import TYPE_CHECKING, Any

from pydantic import ValidationError

from flock import events
from flock.address import INSIDE_MODEL, ROUTER, Address
from flock.common.threads import for_caller, invoke
from flock.common.values import without
from flock.engine.declare.module import FlockModule, may_change, overrides
from flock.engine.declare.signature import Signature
from flock.engine.llm.composite import CompositeModel
from flock.engine.llm.parsing import parse_reply
from flock.engine.llm.prompts import fill
from flock.engine.llm.streaming import BudgetObserver, ReplyStream, stream_of
from flock.engine.run.effects import act, record_cut_off, surviving
from flock.engine.run.identity import REPLY, Call, key_of
from flock.engine.run.makers import Maker
from flock.errors import AgentError, ModelError, OutputError, ReplyError, explain, shorten
from flock.messages import (
    CHANGING,
    DIGEST_ONLY,
    ChatModel,
    Message,
    Reply,
    Request,
    Schema,
    Usage,
    reply_from,
    said_in,
    text_of,
)
from flock.results import OUTDATED, Effect, Reusable

if TYPE_CHECKING:
    from flock.engine.declare.agent import AnyAgent
    from flock.engine.run.context import FlockContext
    from flock.engine.run.scope import CacheEntry

MAX_RETRIES = 2
_content = methodcaller("get", "content")
_is_changing = methodcaller("get", CHANGING)


def asks_only_the_model(agent: AnyAgent) -> bool:
    return agent.model_backed and agent.evaluator.reusable and not agent.tools


class ModelCall:
    """One question to a model, asked again while its reply is invalid."""

    known_as: Call | None = None
    """Set if the reply is one of the agent's own loop, and so its answer."""
    outputs: Signature | None = None
    """What a reply that comes with no schema may turn out to be."""
    _stream: ReplyStream | None = None
    _to_cache: tuple[CacheEntry, ...] = ()
    _sent = 0
    _is_new = _is_replayed = False
    _is_outdated = False
    """True once it has a reply to another request, which the cache must not keep under this one's key."""
    _is_held = False
    """True if its text is streamed only once the hooks have seen the whole reply."""

    def __init__(
        self,
        maker: Maker,
        request: Request,
        schema: Signature | Schema | None,
        max_retries: int = MAX_RETRIES,
        keep_truncated: bool = False,
        reusable: bool = False,
    ) -> None:
        self._maker = maker
        self._active = maker.active
        self._request = request
        self._schema = schema
        self._max_retries = max_retries
        self._reusable = reusable
        self._keep_truncated = keep_truncated and not (schema or request.tools)
        self._chosen = getattr(request.model, "name", request.model)
        request.model = self._active.scope.definition.model_for(request.model or self._active.agent.model)
        if schema is not None:
            request.schema = schema.schema if isinstance(schema, Signature) else schema
            request.parse = _parser(schema)

    def reply(self, *, is_alone: bool = False) -> Coroutine[Any, Any, Reply]:
        """The address is taken now, so that it does not depend on when, or in which task, the result is awaited."""
        address = self._maker.claim(self.known_as or self._identity())
        if is_alone:
            return self._maker.in_turn(address, surviving, self._active, address, self._until_valid, address)
        return surviving(self._active, address, self._until_valid, address)

    def _identity(self) -> Call:
        """Its messages without the agent's description, which may be edited, unless it is one of the agent's loop."""
        maker = self._maker
        active = self._active
        messages = self._request.messages
        is_in_order = active.agent.model_backed and active.agent.evaluator.asks_in_order
        if is_in_order and maker.id == f"{(active.whole or active).address}/" and maker.is_in_own_task:
            return REPLY
        text = _without("\n".join(map(text_of, messages)), fill(active.agent.description, active.inputs))
        parts = (part for content in map(_content, messages) if isinstance(content, list) for part in content)
        attachments = [part for part in parts if "text" not in part]
        return Call("model", "", key_of(self._chosen, text, attachments), (text, messages))

    async def _until_valid(self, address: Address) -> Reply:
        request = self._request
        retries_left = self._max_retries
        attempt = 0
        while True:
            reply = await self._attempt(address.suffixed(f"#{attempt}") if attempt else address, request)
            if self._stream and (self._is_new or not self._is_replayed or not reply.usage.calls):
                await self._stream.catch_up(reply)
            error: OutputError | None = self._unusable(reply) if reply.refusal or reply.truncated else None
            if error is None:
                try:
                    return self._accepted(reply, request)
                except ValueError as fault:
                    messages = [*request.messages, *_correction(reply, fault)]
                    request = replace(request, messages=messages, attempt=attempt + 1)
                    error = None if retries_left > 0 else self._invalid(reply, fault, attempt + 1)
            if self._stream:
                self._stream.discarded()
            # A run that failed on these very replies gets new attempts when it is resumed.
            if error and (self._is_new or not self._is_replayed):
                raise error
            retries_left = self._max_retries if error else retries_left - 1
            attempt += 1

    def _accepted(self, reply: Reply, request: Request) -> Reply:
        """Raises `ValueError` if it is invalid."""
        if reply.tool_calls and (request.tools or self._was_followed()):
            if self._stream:
                self._stream.discarded("tool_call")
        else:
            reply.parsed = parse_reply(reply.text, self._schema)
            if self.outputs is not None and self._schema is None:
                try:
                    reply.parsed = parse_reply(reply.text, self.outputs)
                except ValueError:
                    if self._stream:
                        self._stream.discarded()
            if self._stream:
                self._stream.accept(reply)
        if self._to_cache and not self._is_outdated:
            (self._active.whole or self._active).to_cache += self._to_cache
        return reply

    def _was_followed(self) -> bool:
        """Whether a recorded reply's tool calls were made, although no tool is on offer any more."""
        replay = self._active.scope.run.replay
        return bool(self.known_as) and self._is_replayed and bool(replay and replay.has_tool_call(self._maker.upcoming))

    def _attempt(self, address: Address, request: Request) -> Coroutine[Any, Any, Reply]:
        active = self._active
        self._sent = 0
        self._is_new = False
        self._is_replayed = False
        if active.scope.run.streams_text or active.scope.run.streams_guarded:
            self._stream = stream_of(active, address, bool(self.known_as) and not active.scope.caller, self.outputs)
        hooks = [pair for pair in active.modules if overrides(pair[1], "around_model")] if active.modules else ()
        if not (hooks or isinstance(request.model, CompositeModel)):
            return self._send(address, request, self._stream)
        hooks = [pair for pair in hooks if pair[0] not in self._maker.inside]
        self._is_held = any(may_change(module, "around_model") for _, module in hooks)
        # Hooks get messages of their own, so that a change in place does not reach the history.
        own = replace(request, messages=[dict(message) for message in request.messages]) if hooks else request
        return self._through(hooks, address, own)

    async def _through(self, hooks: Sequence[tuple[str, FlockModule]], address: Address, request: Request) -> Reply:
        from flock.engine.run.context import current_context  # It makes model calls, so it imports this module.

        if not hooks:
            return await self._ask(address, None if self._is_held else self._stream, request)
        (name, module), *inner = hooks
        context = self._context(Maker(self._active, name, self._place(address), (*self._maker.inside, name)))

        def proceed(changed: Request) -> Any:
            return for_caller(self._through(inner, address, changed))

        token = current_context.set(context)  # What the hook embeds must not pass through it again.
        try:
            reply = await invoke(module.around_model, request, proceed, context)
        finally:
            current_context.reset(token)
        if not isinstance(reply, Reply):
            raise AgentError(f"{name}.around_model returned {shorten(repr(reply))}, not a Reply.")
        return replace(reply)  # It may be one that the module keeps.

    async def _ask(self, address: Address, stream: ReplyStream | None, request: Request) -> Reply:
        """One of any number of calls that hooks and composite models make for one attempt."""
        active = self._active
        request = replace(request, model=active.scope.definition.model_for(request.model or self._request.model))
        place = self._place(address)
        self._sent += 1
        return await self._ask_at(place, request, stream)

    async def _ask_at(self, place: Address, request: Request, stream: ReplyStream | None) -> Reply:
        self._active.record_failures()
        if isinstance(request.model, CompositeModel):
            return await self._ask_composite(place, request, stream)
        if stream:
            stream.discarded()
        return await surviving(self._active, place.suffixed("~"), self._send, place, request, stream)

    async def _ask_composite(self, place: Address, request: Request, stream: ReplyStream | None) -> Reply:
        """Its final reply is one record, and one entry of the cache, whichever calls it took."""
        active = self._active
        run = active.scope.run
        entry = None
        final = Effect(place, "model", request.model.name, request, started=time.time(), is_final=True)
        if run.replay and (recorded := run.replay.find_effect(final)):
            return self._replayed(recorded)
        if run.cache and self._may_reuse():
            entry = await run.cache.find(active, *self._cache_key(request))
        if entry and entry.values is not None:
            inside = Maker(active, self._maker.name, place.child(INSIDE_MODEL), self._maker.inside)
            entry = entry if await request.model.may_reuse(request, self._context(inside)) else None
        if entry and entry.values is not None and not (run.replay and run.replay.has_tool_call(place)):
            active.cache.append(replace(entry.reuse, reused=True, changed=()))
            reply = reply_from(entry.values, Usage())
        else:
            before = active.notes
            known = len(active.cache)
            reply = await self._respond(place, request, stream)
            final.notes = [note for note in active.notes if note not in before]
            if entry:
                entry.usage = sum((inner.saved for inner in active.cache[known:]), reply.usage)
                active.cache.append(entry.reuse)
                entry.values = said_in(reply)
                self._to_cache += (entry,)
        if run.recorder:
            final.result = replace(reply, usage=Usage())  # Its inner calls have that.
            run.recorder.add_effect(final)
        return reply

    def _respond(self, place: Address, request: Request, stream: ReplyStream | None) -> Awaitable[Reply]:
        composite: CompositeModel = request.model
        maker = Maker(self._active, self._maker.name, place.child(INSIDE_MODEL), self._maker.inside)

        def ask(request: Request, *, streams: bool = False) -> Coroutine[Any, Any, Reply]:
            request = replace(request, model=self._active.scope.definition.model_for(request.model or composite))
            name = request.model.name
            messages = request.messages
            address = maker.claim(Call("model", name, key_of(name, messages), (None, messages)))
            return self._ask_at(address, request, stream if streams else None)

        return composite.respond(request, ask, self._context(maker))

    def _replayed(self, effect: Effect) -> Reply:
        """A recorded reply. If a composite model gave it, its inner calls and its notes come with it."""
        replay = self._active.scope.run.replay
        assert replay
        self._is_replayed = True
        self._active.adopt(*(replay.work_under(effect.address) if effect.is_final else ([effect], [])))
        self._take_notes(effect)
        return effect.result  # type: ignore[no-any-return]

    def _take_notes(self, effect: Effect) -> None:
        for note in effect.notes:
            self._active.note(note.kind, note.text)
            if note.kind == OUTDATED:
                self._is_outdated = True
                self._active.degrade()

    def _place(self, address: Address) -> Address:
        return address.suffixed(f"~{self._sent}") if self._sent else address

    def _context(self, maker: Maker) -> FlockContext:
        from flock.engine.run.context import FlockContext  # It makes model calls, so it imports this module.

        return FlockContext(self._active, maker)

    async def _send(self, address: Address, request: Request, stream: ReplyStream | None) -> Reply:
        active = self._active
        entry = None
        if (cache := active.scope.run.cache) and self._may_reuse():
            entry = await cache.find(active, *self._cache_key(request))
        wanted = Effect(address, "model", request.model.name, request)
        is_cached = entry is not None and entry.values is not None
        replay = active.scope.run.replay
        if replay and (recorded := replay.find_effect(wanted)):
            active.cache += [entry.reuse] if entry else []
            return self._replayed(recorded)
        effect = await act(active, wanted, self._answer, wanted, request, stream, entry, is_traced=not is_cached)
        reply: Reply = effect.result
        if is_cached:
            self._is_replayed = True
        else:
            self._is_new = True
        if entry:
            active.cache.append(replace(entry.reuse, reused=True, changed=()) if is_cached else entry.reuse)
            if not is_cached and reply.model in ("", request.model.name):
                entry.values = said_in(reply)
                entry.usage = reply.usage
                self._to_cache += (entry,)
        return reply

    async def _answer(
        self, effect: Effect, request: Request, stream: ReplyStream | None, entry: CacheEntry | None
    ) -> Reply:
        active = self._active
        address = effect.address
        model = request.model
        run = active.scope.run
        budget = active.scope.budget
        if entry and entry.values is not None:
            run.emit(events.ModelReplied(run.id, address, active.agent.name, kept := reply_from(entry.values, Usage())))
            return kept
        deferral = run.deferral
        defer = deferral.for_call(self._maker, address, model, self._cache_key(request)[1]) if deferral else None
        budget.reserve(model)
        reply: Reply | None = None
        observer = stream or BudgetObserver(budget)
        try:
            sent = _as_sent(request)
            sent.observer = observer
            sent.defer = defer
            reply = await model.complete(sent, stream.text if stream and not defer else None)
        except asyncio.CancelledError:  # The provider bills it all the same.
            reply = record_cut_off(active, effect, observer.usage_if_cut_off)
            raise
        except Exception as error:
            run.note_failure(error, Effect(address, "model", model.name, request))
            if isinstance(error, ModelError):
                error.args = (f"Agent {active.agent.name!r}: {error}",)
                reply = record_cut_off(active, effect, error.usage)
            raise
        finally:
            budget.settle(reply.usage if reply else None)
        assert isinstance(reply, Reply)
        if reply.model not in ("", model.name):
            active.degrade()
        if deferral and (notes := deferral.notes_on(address)):
            effect.notes = notes  # So that a later resume finds them with the recorded reply.
            self._take_notes(effect)
        if run.listeners:
            run.emit(events.ModelReplied(run.id, address, active.agent.name, reply))
        return reply

    def _may_reuse(self) -> bool:
        active = self._active
        return self._reusable or (not self._maker.name and (active.is_pure or asks_only_the_model(active.agent)))

    def _cache_key(self, request: Request) -> tuple[Reusable, dict[str, Any], dict[str, Any]]:
        """All that would be sent, and then the parts that a miss is put down to."""
        model: ChatModel = request.model
        identity = dict(model.identity())
        messages = request.messages
        name = self._maker.name
        key = {
            "signature": request.schema and [request.schema.name, request.schema.description, request.schema.json],
            "tools": [[tool.name, tool.description, tool.json] for tool in request.tools],
            "settings": [identity.pop("settings", None), dict(request.settings)],
            "model": identity,
            "prompt": list(messages),
        }
        about = {
            "inputs": next((message for message in reversed(messages) if message.get("role") == "user"), None),
            "instructions": request.template or [text_of(m) for m in messages if m.get("role") == "system"],
        }
        return "routing" if name == ROUTER else "judging" if name else "evaluation", key, about

    def _unusable(self, reply: Reply) -> ReplyError | None:
        """The error for a reply that asking again would not mend."""
        agent = self._active.agent.name
        model = self._request.model.name
        if reply.refusal:
            return ReplyError(f"Agent {agent!r}: {model} refused: {reply.refusal}")
        if reply.truncated and not self._keep_truncated:
            return ReplyError(
                f"Agent {agent!r}: the reply of {model} was cut off (truncated) by the max_tokens "
                f"limit after {reply.usage.output_tokens} tokens. Raise max_tokens, or ask for less."
            )
        return None

    def _invalid(self, reply: Reply, fault: ValueError, attempts: int) -> OutputError:
        failed = f"Agent {self._active.agent.name!r} got no valid reply in {attempts} attempt(s): {_reason(fault)}."
        if not reply.text.strip():
            return ReplyError(failed)
        return OutputError(f"{failed} The last was: {shorten(reply.text)}")


def _without(text: str, description: str) -> str:
    """Its first occurrence, unless that is only part of a word."""
    before, _, after = text.partition(description) if description else (text, "", "")
    return text if before[-1:].isalnum() or after[:1].isalnum() else before + after


@lru_cache(maxsize=256)
def _parser(schema: Signature | Schema) -> Callable[[str], Any]:
    return partial(parse_reply, schema=schema)


def _as_sent(request: Request) -> Request:
    """Without the marks that are meant for the journal."""
    if any(map(_is_changing, request.messages)):
        first = next(at for at, message in enumerate(request.messages) if CHANGING in message)
        plain = [without(message, CHANGING) for message in request.messages]
        request = replace(request, messages=plain, changing=len(plain) - first)
    if list not in map(type, map(_content, request.messages)):
        return request
    messages = [
        message | {"content": [{key: part[key] for key in part if key != DIGEST_ONLY} for part in message["content"]]}
        if isinstance(message.get("content"), list)
        else message
        for message in request.messages
    ]
    return replace(request, messages=messages)


def _reason(fault: ValueError) -> str:
    return explain(fault) if isinstance(fault, ValidationError) else str(fault)


def _correction(reply: Reply, fault: ValueError) -> list[Message]:
    if not reply.text.strip():
        return []
    return [
        {"role": "assistant", "content": reply.text},
        {"role": "user", "content": f"That reply is invalid: {_reason(fault)}\nReply with the corrected JSON object."},
    ]
