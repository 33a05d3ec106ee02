"""Answering a model's tool calls. The model's mistakes go back to the model; real faults stop the run."""

from __future__ import annotations

import asyncio
import itertools
import json
from collections.abc import Coroutine, Mapping, Sequence
from functools import partial
from typing import Any

from pydantic import ValidationError

from flock.address import Address
from flock.common.threads import for_caller, invoke
from flock.common.values import as_dict, as_json, as_plain, as_text, field_names, only
from flock.engine.declare.field import MISSING
from flock.engine.declare.module import FlockModule, overrides
from flock.engine.declare.tool import MAX_CALLS_PER_TURN, Tool
from flock.engine.llm import background
from flock.engine.llm.approval import NotRun, approved
from flock.engine.llm.hooked_calls import HookedCalls
from flock.engine.llm.prompts import tool_content
from flock.engine.llm.tool_errors import told_of
from flock.engine.llm.tool_runs import ToolWrote, run_tool
from flock.engine.run.active_step import ActiveStep
from flock.engine.run.calls import fan_out
from flock.engine.run.context import FlockContext
from flock.engine.run.doubts import is_in_doubt
from flock.engine.run.effects import once, surviving
from flock.engine.run.identity import Call, key_of, written_fields
from flock.engine.run.makers import Maker
from flock.engine.run.questions import spelled
from flock.engine.run.retries import UNKNOWN_RESULT, account_of
from flock.errors import ends_the_step, explain, shorten
from flock.events import ToolCalled, ToolReturned
from flock.messages import Message, Reply, ToolCall, ToolRequest, text_of
from flock.results import Effect
from flock.trust import marked


async def answer_calls(
    maker: Maker, reply: Reply, tools: Mapping[str, Tool], is_awaited: bool = False
) -> list[Message]:
    """Run one turn's calls in the model's order; neighbours that only read run side by side.

    Gives the assistant's message, then one result for each call. `is_awaited` marks the call of a follow-up.
    """
    calls = reply.tool_calls
    uses = [_ToolUse(maker, call, tools, is_awaited=is_awaited) for call in calls[:MAX_CALLS_PER_TURN]]
    turn = maker.next_place(uses[0].identity.key if uses else "")
    addresses = [maker.claim(use.identity, turn.child(index)) for index, use in enumerate(uses)]
    results: list[Any] = []
    for only_reads, group in itertools.groupby(zip(uses, addresses, strict=True), lambda pair: pair[0].only_reads):
        jobs = [partial(use.result, address) for use, address in group]
        if only_reads and len(jobs) > 1:
            results += await fan_out(len(jobs), lambda at: jobs[at]())  # noqa: B023
        else:
            results += [await job() for job in jobs]
    results += [f"Error: not run; at most {MAX_CALLS_PER_TURN} tools can be called at once."] * (len(calls) - len(uses))
    answers = (
        {"role": "tool", "tool_call_id": c.id, "content": result} for c, result in zip(calls, results, strict=True)
    )
    return [{"role": "assistant", "content": reply.text or None, "tool_calls": as_sent(calls), **reply.extra}, *answers]


def call_tool(maker: Maker, tool: Tool, arguments: str) -> Coroutine[Any, Any, str]:
    """One call that no model asked for, so that its failure is raised and not recorded as its result."""
    use = _ToolUse(maker, ToolCall("", tool.name, arguments), {tool.name: tool}, raises=True)
    address = maker.claim(use.identity)

    async def text() -> str:
        return text_of({"content": await surviving(maker.active, address, use.result, address)})

    return maker.in_turn(address, text)


def as_sent(calls: Sequence[ToolCall]) -> list[dict[str, Any]]:
    return [
        {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": json.dumps(_object(call))}}
        for call in calls
    ]


def _object(call: ToolCall) -> dict[str, Any]:
    """The arguments if they are a JSON object. A provider rejects a history that holds anything else."""
    try:
        arguments = json.loads(call.arguments)
    except (ValueError, RecursionError):
        return {}
    return arguments if isinstance(arguments, dict) else {}


class _ToolUse:
    """One tool call, through the hooks, the record, the approval and the cache, in that order."""

    def __init__(
        self, maker: Maker, call: ToolCall, tools: Mapping[str, Tool], raises: bool = False, is_awaited: bool = False
    ) -> None:
        self._is_awaited = is_awaited
        is_models = not raises or (maker.active.agent.model_backed and not (maker.name or maker.active.whole))
        self._seen = maker.active.marks if is_models else {}
        """The marks of what its model had seen. The author's own code is not held to the rule."""
        self._maker = maker
        self._call = call
        self._tools = tools
        self._raises = raises
        self._written = _object(call)
        self._arguments: dict[str, Any] = {}
        self._refusal: NotRun | None = None
        self._is_error = False
        try:
            self._arguments = _validated(self._tool(call.name), call.arguments)
        except NotRun as refusal:
            self._refusal = refusal
        self.only_reads = bool(self._refusal) or tools[call.name].read_only
        written_key = key_of(call.name, self._written)
        key = written_key if self._refusal else _key(tools[call.name], self._written, self._arguments)
        marks = () if self._refusal else (tools[call.name].idempotent, tools[call.name].is_local, not is_models)
        self.identity = Call("tool", call.name, key, self._written, written_key, self._key_for, *marks)

    def _key_for(self, written: Mapping[str, Any]) -> str:
        try:
            tool = self._tool(self._call.name)
            return _key(tool, written, _validated(tool, json.dumps(as_plain(written))))
        except NotRun:
            return key_of(self._call.name, written)

    async def result(self, address: Address) -> Any:
        """The content of the message that answers the call. What it has written is then in its maker's step."""
        active = self._maker.active
        call = self._call
        branch = self.branch = active.branch(address, self._maker)
        run = active.scope.run
        where = run.id, address, active.agent.name
        is_new = not (run.replay and run.replay.has_returned(address))
        if run.listeners and is_new:
            run.emit(ToolCalled(*where, call.name, self._written))
        hooks = branch.modules and [pair for pair in branch.modules if overrides(pair[1], "around_tool")]
        self._places = HookedCalls(run.replay, address)
        self._is_wrapped = bool(hooks and not self._refusal)
        try:
            if self._refusal:
                result = await self._recorded(ToolRequest(call.name, self._written), self._written, self._refusal)
            else:
                request = ToolRequest(call.name, dict(self._arguments))
                result = await (self._through(hooks, request) if hooks else self._recorded(request, self._written))
                branch.raise_pause()
        finally:
            active.keep_tool_writes(branch.variables.delta)
            active.read(branch.marks)
        if is_new and (run.listeners or self._is_wrapped):
            returned = ToolReturned(*where, call.name, text_of({"content": result}), self._written, self._is_error)
            if run.recorder and self._is_wrapped:
                run.recorder.add_returned(returned)
            run.emit(returned)
        return result

    def _tool(self, name: str) -> Tool:
        if (tool := self._tools.get(name)) is None:
            raise NotRun(f"There is no tool {name!r}. The tools are: {', '.join(self._tools)}.")
        return tool

    async def _through(self, hooks: Sequence[tuple[str, FlockModule]], call: ToolRequest) -> Any:
        if not hooks:
            return await self._proceed(call)
        (name, module), *inner = hooks
        given: list[Any] = []

        async def proceed(changed: ToolRequest) -> Any:
            given.append(await self._through(inner, changed))
            return given[-1]

        context = FlockContext(self.branch, name)
        result = await invoke(module.around_tool, call, lambda changed: for_caller(proceed(changed)), context)
        return result if any(result is content for content in given) else tool_content(result)

    async def _proceed(self, call: ToolRequest) -> Any:
        kept = self._arguments
        is_same_tool = call.name == self._call.name and call.arguments.keys() == kept.keys()
        if is_same_tool and all(call.arguments[name] is kept[name] for name in kept):
            return await self._recorded(call, self._written)
        same = {name: value for name, value in call.arguments.items() if kept.get(name, MISSING) is value}
        changed = as_plain(call.arguments) | only(self._written, same)
        try:
            valid = _validated(self._tool(call.name), json.dumps(changed))
        except NotRun as refusal:
            return await self._recorded(call, changed, refusal)
        return await self._recorded(ToolRequest(call.name, valid | only(same, valid)), changed)

    async def _recorded(self, call: ToolRequest, shown: dict[str, Any], refusal: NotRun | None = None) -> Any:
        tool = None if refusal else self._tools[call.name]
        acts = bool(tool and tool.acts)
        address = self._places.claim(call.name, shown, acts=acts)
        inner = self.branch.branch(address, self._maker)
        effect = Effect(address, "tool", call.name, shown, key=self.identity.key, acts=acts)
        effect.is_transfer = bool(tool and tool.is_transfer)
        effect.is_wrapped = self._is_wrapped
        identity = self.identity
        if call.name != identity.name:  # A hook's own call.
            effect.key = key_of(call.name, shown)
            is_idempotent = bool(tool and tool.idempotent)
            identity = Call(
                "tool", call.name, effect.key, shown, is_idempotent=is_idempotent, is_by_code=identity.is_by_code
            )

        work = partial(self._outcome, inner, effect, call, identity, refusal)
        try:
            done = await once(self._maker, identity, effect, work, inner)
        except Exception:
            self.branch.read(inner.marks)
            raise
        except asyncio.CancelledError:  # If that came while its record was being stored, its writes stand too.
            self.branch.variables.write(*effect.delta)
            raise
        self.branch.variables.write(*done.delta)
        self.branch.read(inner.marks)
        if tool and tool.untrusted and done.replayed:  # It may have been recorded before the tool was marked.
            self.branch.read(marked(spelled(call.name, shown), text_of({"content": done.result})))
        self._is_error = done.is_error
        return done.result

    async def _outcome(
        self, inner: ActiveStep, effect: Effect, call: ToolRequest, identity: Call, refusal: NotRun | None
    ) -> Any:
        """What the caller is told: the tool's result, or why there is none."""
        tool = None if refusal else self._tools[call.name]
        try:
            if effect.acts and inner.scope.run.conversation and not self._raises:
                background.require_nothing_awaited(inner)
            is_awaited = self._is_awaited and identity is self.identity
            put_off = partial(background.put_off, inner, identity, tool) if tool and self._may_put_off(tool) else None
            arguments, amended = await approved(inner, call, tool, effect.request, self._seen, is_awaited, put_off)
            if tool is None:
                assert refusal
                raise refusal
            if amended or arguments.keys() != effect.request.keys():
                effect.ran = as_json(arguments)
            result = await run_tool(inner, effect, tool, arguments)
            if tool.gives_no_text:
                inner.marks = self.branch.marks
            return _with_remark(result, f"A person changed these arguments: {as_text(amended)}") if amended else result
        except background.PutOff as told:
            effect.acts = False
            effect.delta = inner.variables.delta
            return str(told)
        except Exception as error:
            if isinstance(error, NotRun) and is_in_doubt(inner, effect):  # Only its repetition has been refused.
                if self._raises:
                    raise NotRun(f"{UNKNOWN_RESULT} {error}") from None
                effect.acts = True
                return UNKNOWN_RESULT
            effect.acts = effect.acts and not isinstance(error, NotRun)
            if self._raises or ends_the_step(error) or isinstance(error, ToolWrote):
                raise
            effect.is_error = True
            account = account_of(inner)
            if is_withheld := bool(tool and tool.gives_no_text and inner.marks and not account):
                inner.marks = self.branch.marks
            return _with_remark(told_of(error, tool, effect, is_withheld), account)

    def _may_put_off(self, tool: Tool) -> bool:
        """Only a call that the model of one of the run's own steps has made can be told of in a later turn."""
        scope = self._maker.active.scope
        is_models = tool.name == self._call.name and not (self._raises or scope.caller)
        return bool(is_models and tool.background and scope.run.open_follow_up)


def _key(tool: Tool, written: Mapping[str, Any], valid: Mapping[str, Any]) -> str:
    """Its validated arguments, without those that its caller left out or that equal their default."""
    fields = tool.parameters.fields
    model = tool.parameters.model
    if model and fields:
        defaults = {name: model.model_fields[attribute].default for attribute, name in field_names(model).items()}
    elif fields:
        defaults = {name: field.default for name, field in fields.items()}
    else:  # Another program checks them, and only its schema is known.
        offered = tool.schema.json.get("properties", {})
        defaults = {name: about.get("default", MISSING) for name, about in offered.items() if isinstance(about, dict)}
    known = {name: (value, defaults.get(name, MISSING)) for name, value in valid.items()}
    return key_of(tool.name, written_fields(known, written))


def _with_remark(content: Any, remark: str) -> Any:
    if not remark:
        return content
    return (
        f"{content}\n\n[{remark}]" if isinstance(content, str) else [*content, {"type": "text", "text": f"[{remark}]"}]
    )


def _validated(tool: Tool, written: str) -> dict[str, Any]:
    try:
        arguments: dict[str, Any] = as_dict(tool.parameters.validate_json(written.strip() or "{}"))
    except ValidationError as error:
        raise NotRun(f"{tool.name} got invalid arguments, {shorten(written)}: {explain(error)}") from None
    return arguments
