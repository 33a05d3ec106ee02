"""Writes requests in the form that one model accepts, learning from its refusals."""

from __future__ import annotations

import re
from collections.abc import Awaitable, Callable, Hashable, Sequence
from dataclasses import replace
from typing import Any
from weakref import WeakKeyDictionary, WeakSet

from flock.common.log import log
from flock.common.values import without_empty, without_none
from flock.messages import Message, OnText, Reply, Request, Schema, Usage
from flock.models.adapting import prompt_cache
from flock.models.adapting.adjustments import OTHER_CAP, Adjustments, Body, Fix, Form, adjusted
from flock.models.adapting.content import text_of, with_instruction, with_note
from flock.models.adapting.history_repair import last_call, plain_name, repaired
from flock.models.adapting.opaque import tagged
from flock.models.adapting.reasoning import EFFORTS, listed_efforts, nearest_effort
from flock.models.adapting.schemas import nested_names, plain_schema, schema_text, usable_schema
from flock.models.adapting.tool_schemas import offered_schema, with_own_names
from flock.models.calling.failures import Failure
from flock.models.calling.listener import Listener
from flock.models.providers import Target
from flock.models.wire import WIRES, Wire

Post = Callable[[Wire, Body, Request, OnText | None], Awaitable[Reply]]

_REMEMBERED = 4096
_CAP_NAMES = dict.fromkeys(("deepseek", "fireworks_ai", "mistral"), "max_tokens")
_ANY_ARGUMENTS = {"type": "object", "properties": {}}


class Dialect:
    """Turns a `Request` into a body, for the direct client and LiteLLM. A wire translates its chat completion."""

    def __init__(self, target: Target, post: Post) -> None:
        self._target = target
        self._post = post
        self._mark_name = prompt_cache.mark_name(target)
        self._by_kind: dict[Hashable, Adjustments] = {}
        self._form_by_schema: WeakKeyDictionary[Schema, Form] = WeakKeyDictionary()
        self._plain_tools: WeakSet[Schema] = WeakSet()
        self._tools_by_call: dict[Hashable, Sequence[Schema]] = {}
        self._unanswered: dict[Hashable, bool] = {}

    async def send(self, request: Request, on_text: OnText | None) -> Reply:
        """Post the request, and again in a plainer form for as long as a refusal says what to change."""
        # The caller asks again after an empty reply, and the very same words would get the same silence.
        conversation = request.messages
        if self._unanswered and self._unanswered.pop(_fingerprint(conversation), False):
            request = replace(request, messages=with_note(conversation, "Your reply was empty. Please answer now."))
        earlier_call = None if request.tools else last_call(conversation)
        settings = request.settings
        stream = on_text is not None
        offers = (bool(request.tools), bool(earlier_call), bool(request.schema), stream)
        kind = (offers, tuple(settings), str(settings.get("reasoning_effort")))
        first = now = self._adjustments(kind, request, bool(earlier_call))
        refused: tuple[Body, ...] = ()
        failure: Failure | None = None
        wasted: tuple[Usage, ...] = ()
        while True:
            wire = WIRES[now.wire]
            form = self._form(request.schema, now)
            draft = self._draft(request, now, form, earlier_call, stream)
            body = wire.write(draft, self._target, now.fixes)
            if failure and body in refused:
                raise failure
            if now is not first:
                request.observer.sending()
                if isinstance(on_text, Listener):
                    on_text.restart()
            try:
                reply = await self._post(wire, body, request, on_text)
            except Failure as caught:
                caught.wasted += wasted
                if not (better := adjusted(now, caught, draft, form, self._target)):
                    raise
                log.info("{} refused a request ({}); asking more plainly", self._target.model, caught.status)
                failure = caught
                now = better
                refused += (body,)
                continue
            if not (reply.tool_calls and earlier_call) or Fix.CALLS_AS_TEXT in now.fixes:
                break
            # The server ignores `tool_choice`.
            now = now.fixing(Fix.CALLS_AS_TEXT)
            wasted = (reply.usage,)

        reply.usage = sum(wasted, reply.usage)
        if now is not first:
            self._learn(kind, request, first, now)
        return self._noted(reply, request, conversation, "tools" in draft)

    def _noted(self, reply: Reply, request: Request, conversation: Sequence[Message], among_tools: bool) -> Reply:
        """Remember what the conversation's next request needs to know of this reply, and tag its opaque parts."""
        if reply.tool_calls and request.tools:
            reply.tool_calls = tuple(with_own_names(call, request.tools) for call in reply.tool_calls)
            _remember(self._tools_by_call, (reply.tool_calls[-1].id, reply.tool_calls[-1].name), request.tools)
        elif not (reply.text.strip() or reply.tool_calls or reply.refusal or reply.truncated):
            _remember(self._unanswered, _fingerprint(conversation), True)
        if reply.extra:  # Only a turn among tools has to come back with its reasoning.
            reply.extra = tagged(reply.extra, self._target) if among_tools or reply.tool_calls else {}
        return reply

    def _adjustments(self, kind: Hashable, request: Request, is_closing: bool) -> Adjustments:
        if (known := self._by_kind.get(kind)) is None:
            known = _expected(self._target, request, is_closing)
            self._warn_of(known.dropped & request.settings.keys())
            _remember(self._by_kind, kind, known)
        if request.schema and request.schema in self._form_by_schema:
            known = replace(known, own_form=self._form_by_schema[request.schema])
        if self._plain_tools and any(tool in self._plain_tools for tool in request.tools):
            known = replace(known, own_fixes=frozenset([Fix.PLAIN_TOOLS]))
        return known

    def _learn(self, kind: Hashable, request: Request, before: Adjustments, now: Adjustments) -> None:
        """Keep the adjustments that got a reply. Those that did not are dropped, as a refusal may be misread."""
        if Fix.NO_TOOL_FILES in now.own_fixes:
            log.warning("{} refused a tool's image or PDF, and was only told of it", self._target.model)
        if now.is_passing:
            return
        self._warn_of(now.dropped - before.dropped)
        _remember(self._by_kind, kind, replace(now, own_form=Form.STRICT_SCHEMA, own_fixes=frozenset()))
        if request.schema and now.own_form:
            self._form_by_schema[request.schema] = now.own_form
        if Fix.PLAIN_TOOLS in now.own_fixes:
            self._plain_tools.update(request.tools)

    def _warn_of(self, dropped: frozenset[str] | set[str]) -> None:
        for name in sorted(dropped):
            log.warning("{} refused {}; leaving it out of such requests", self._target.model, name)

    def _form(self, schema: Schema | None, now: Adjustments) -> Form:
        if schema is None:
            return Form.PROMPT
        wire = WIRES[now.wire]
        form = max(now.form, now.own_form)
        if form is Form.STRICT_SCHEMA and wire.strict(schema):
            return form
        return max(form, wire.looser_form)

    def _draft(self, request: Request, now: Adjustments, form: Form, earlier_call: Body | None, stream: bool) -> Body:
        fixes = now.fixes | now.own_fixes
        body = without_none(request.settings) if request.settings else {}
        if stream:
            body |= {"stream": True, "stream_options": {"include_usage": True}}
        if now.effort:
            body["reasoning_effort"] = now.effort
        if now.cap_name and OTHER_CAP[now.cap_name] in body:
            body[now.cap_name] = body.pop(OTHER_CAP[now.cap_name])
        for name in now.dropped:
            body.pop(name, None)

        messages = request.messages
        if request.schema:
            if form < Form.PROMPT:
                body["response_format"] = _response_format(request.schema, form, WIRES[now.wire])
            if self._needs_spelling_out(request.schema, form, messages):
                instruction = f"Answer with one JSON object that fits this schema:\n{schema_text(request.schema)}"
                # At the end of a tool loop, a change to the start would void the cache and every signature.
                messages = (with_note if earlier_call else with_instruction)(messages, instruction)
        messages = repaired(messages, self._target, now.wire, fixes)

        tools = request.tools
        if not tools:  # Providers refuse these without tools.
            body.pop("tool_choice", None)
            body.pop("parallel_tool_calls", None)
            if earlier_call and Fix.CALLS_AS_TEXT not in fixes:
                tools = self._tools_behind(earlier_call, messages)
                body["tool_choice"] = "none"
        if tools:
            body["tools"] = [_function(tool, Fix.PLAIN_TOOLS in fixes) for tool in tools]

        body["model"] = self._target.model
        body["messages"] = messages
        if self._mark_name:
            mark = body.pop("cache_control", prompt_cache.FIVE_MINUTES)
            if mark and Fix.NO_CACHE_MARKS not in fixes:
                prompt_cache.add_marks(body, self._target, self._mark_name, mark, request)
        return body

    def _needs_spelling_out(self, schema: Schema, form: Form, messages: Sequence[Message]) -> bool:
        """Some servers take a schema and ignore it. An agent's prompt names only the outermost fields."""
        if form >= Form.JSON_OBJECT:
            return True
        target = self._target
        is_enforced = form is Form.STRICT_SCHEMA and target.is_official and (target.is_openai or target.is_claude)
        if is_enforced or not (names := nested_names(schema)):
            return False
        prompt = text_of(messages[0].get("content")) if messages else ""
        return any(f'"{name}"' not in prompt for name in names)

    def _tools_behind(self, call: Body, messages: Sequence[Message]) -> Sequence[Schema]:
        """Tools to declare beside earlier calls: those that were on offer then, so that the prefix stays the same."""
        if offered := self._tools_by_call.get((call.get("id"), call["function"]["name"])):
            return offered
        names = {made["function"]["name"] for message in messages for made in message.get("tool_calls", ())}
        return [Schema(name, _ANY_ARGUMENTS, "Used earlier, and no longer available.") for name in sorted(names)]


def _expected(target: Target, request: Request, is_closing: bool) -> Adjustments:
    """What is known to be needed before any refusal."""
    entry = target.entry
    effort = request.settings.get("reasoning_effort")
    wire = target.wire
    has_reasoning = target.is_openai and entry.get("supports_reasoning")
    if target.is_openai and not target.via_litellm:
        # Chat completions shows no reasoning, and from GPT-5.4 on refuses it beside tools.
        version = re.match(r"gpt-(\d+)(?:\.(\d+))?", target.model.replace("gpt-35", "gpt-3.5"))
        is_recent = version and (int(version[1]), int(version[2] or 0)) >= (5, 4)
        if (has_reasoning and effort not in (None, "none")) or (is_recent and (request.tools or is_closing)):
            wire = "responses"
    fixes = {
        Fix.PLAIN_IDS: target.provider == "mistral",
        Fix.PLAIN_TOOLS: "gemini" in target.model.lower() and wire != "gemini",
        Fix.ADAPTIVE_THINKING: entry.get("supports_adaptive_thinking"),
        # Neither has a way to declare tools and forbid them.
        Fix.CALLS_AS_TEXT: is_closing and (wire == "ollama" or target.provider == "bedrock"),
    }
    lacks_schemas = wire == "messages" and entry and not entry.get("supports_native_structured_output")
    sampling = {"temperature", "top_p", "top_k"} if entry.get("supports_sampling_params") is False else set()
    return Adjustments(
        wire,
        Form.JSON_OBJECT if lacks_schemas or target.provider == "deepseek" else Form.STRICT_SCHEMA,
        dropped=WIRES[wire].lacks | sampling,
        cap_name="max_completion_tokens" if has_reasoning else _CAP_NAMES.get(target.provider),
        effort=nearest_effort(effort, listed_efforts(entry)) if effort in EFFORTS else None,
        fixes=frozenset(fix for fix, is_needed in fixes.items() if is_needed),
    )


def _function(tool: Schema, plain: bool) -> Body:
    # Never strict, which would force the model to fill in arguments that have defaults.
    parameters = (plain_schema if plain else usable_schema)(offered_schema(tool))
    function = without_empty({"name": tool.name, "parameters": parameters, "description": tool.description})
    return {"type": "function", "function": function}


def _response_format(schema: Schema, form: Form, wire: Wire) -> Body:
    if form is Form.JSON_OBJECT:
        return {"type": "json_object"}
    strict = form is Form.STRICT_SCHEMA
    wanted = {
        "name": plain_name(schema.name),
        "strict": strict,
        "schema": wire.strict(schema) if strict else usable_schema(schema),
    }
    if schema.description:
        wanted["description"] = schema.description
    return {"type": "json_schema", "json_schema": wanted}


def _fingerprint(messages: Sequence[Message]) -> Hashable:
    return len(messages), hash(repr(messages[-1:]))


def _remember(memory: dict[Hashable, Any], key: Hashable, value: Any) -> None:
    if len(memory) >= _REMEMBERED:
        for oldest in list(memory)[: _REMEMBERED // 2]:
            memory.pop(oldest, None)
    memory[key] = value
