"""Answering a model's tool calls. The model's mistakes go back to the model; real faults stop the run."""

from __future__ import annotations

import itertools
import json
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from pydantic import ValidationError

from flock.address import Address
from flock.common.threads import for_caller, invoke
from flock.common.values import as_dict, as_plain
from flock.engine.declare.module import FlockModule, overrides
from flock.engine.declare.signature import Signature
from flock.engine.declare.tool import Tool
from flock.engine.llm.approval import NotRun, approved, spelled
from flock.engine.llm.prompts import tool_content
from flock.engine.run.active_step import ActiveStep
from flock.engine.run.calls import fan_out
from flock.engine.run.context import FlockContext, current_context
from flock.engine.run.effects import ask, perform
from flock.engine.run.makers import Maker
from flock.engine.run.pause import Paused
from flock.engine.run.reuse import reuse_pure
from flock.errors import JournalError, ends_the_step, explain, shorten
from flock.events import ToolCalled, ToolReturned
from flock.messages import Message, Reply, ToolCall, ToolRequest, text_of
from flock.results import Effect

MAX_CALLS_PER_TURN = 32
_IN_DOUBT = "run_again: bool, result: str = '' | what to tell the model if it is not run again"


async def answer_calls(maker: Maker, reply: Reply, tools: Mapping[str, Tool]) -> list[Message]:
    """Run one turn's calls side by side. Gives the assistant's message, then one result for each call."""
    turn, calls = maker.next_address(reply.tool_calls), reply.tool_calls
    uses: dict[int, _ToolUse] = {}

    async def answer(index: int) -> Any:
        if index >= MAX_CALLS_PER_TURN:
            return f"Error: not run; at most {MAX_CALLS_PER_TURN} tools can be called at once."
        uses[index] = _ToolUse(maker.active, turn.child(index), calls[index], tools)
        return await uses[index].result()

    results = [await answer(0)] if len(calls) == 1 else await fan_out(len(calls), answer)
    for index in sorted(uses):
        maker.active.variables.write(*uses[index].branch.variables.delta)
    answers = (
        {"role": "tool", "tool_call_id": c.id, "content": result} for c, result in zip(calls, results, strict=True)
    )
    return [{"role": "assistant", "content": reply.text or None, "tool_calls": as_sent(calls), **reply.extra}, *answers]


async def call_tool(maker: Maker, tool: Tool, arguments: str) -> str:
    """One call that no model asked for, so that its failure is raised and not recorded as its result."""
    call = ToolCall("", tool.name, arguments)
    use = _ToolUse(maker.active, maker.next_address(call), call, {tool.name: tool}, raises=True)
    result = await use.result()
    maker.active.variables.write(*use.branch.variables.delta)
    return text_of({"content": result})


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
        self, active: ActiveStep, address: Address, call: ToolCall, tools: Mapping[str, Tool], raises: bool = False
    ) -> None:
        self.branch = active.branch(address)
        self._call, self._written, self._tools, self._raises = call, _object(call), tools, raises
        self._arguments: dict[str, Any] = {}
        self._sent = 0
        self._is_error = False

    async def result(self) -> Any:
        """The content of the message that answers the call."""
        branch, call, run = self.branch, self._call, self.branch.scope.run
        where = run.id, branch.address, branch.agent.name
        if run.listeners:
            run.emit(ToolCalled(*where, call.name, self._written))
        try:
            self._arguments = _validated(self._tool(call.name), call.arguments)
        except NotRun as refusal:
            result = await self._recorded(ToolRequest(call.name, self._written), self._written, refusal)
        else:
            request = ToolRequest(call.name, dict(self._arguments))
            hooks = branch.modules and [pair for pair in branch.modules if overrides(pair[1], "around_tool")]
            result = await (self._through(hooks, request) if hooks else self._recorded(request, self._written))
        if run.replay:
            run.replay.require_used(branch.address)
        if run.listeners:
            told = text_of({"content": result})
            run.emit(ToolReturned(*where, call.name, told, self._written, self._is_error))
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
        changed = as_plain(call.arguments)
        try:
            valid = _validated(self._tool(call.name), json.dumps(changed))
        except NotRun as refusal:
            return await self._recorded(call, changed, refusal)
        same = {name: value for name, value in call.arguments.items() if name in valid and kept.get(name) is value}
        return await self._recorded(ToolRequest(call.name, valid | same), changed)

    async def _recorded(self, call: ToolRequest, shown: dict[str, Any], refusal: NotRun | None = None) -> Any:
        address = self.branch.address.suffixed(f"~{self._sent}") if self._sent else self.branch.address
        inner, self._sent = self.branch.branch(address), self._sent + 1
        effect = Effect(address, "tool", call.name, shown, key=[self._call.name, self._written])

        async def act() -> Any:
            try:
                tool = None if refusal else self._tools[call.name]
                arguments = await approved(inner, call, tool, shown)
                if tool is None:
                    assert refusal
                    raise refusal
                effect.is_transfer = tool.is_transfer
                return await _run_at_most_once(inner, effect, tool, arguments)
            except Exception as error:
                if self._raises or ends_the_step(error):
                    raise
                effect.is_error = True
                return f"Error: {error}" if type(error) is NotRun else f"Error: {type(error).__name__}: {error}"

        done = await perform(inner, effect, act)
        self.branch.variables.write(*done.delta)
        self._is_error = done.is_error
        return done.result


def _validated(tool: Tool, written: str) -> dict[str, Any]:
    try:
        arguments: dict[str, Any] = as_dict(tool.parameters.validate_json(written.strip() or "{}"))
    except ValidationError as error:
        raise NotRun(f"{tool.name} got invalid arguments, {shorten(written)}: {explain(error)}") from None
    return arguments


async def _run_at_most_once(branch: ActiveStep, effect: Effect, tool: Tool, arguments: dict[str, Any]) -> Any:
    """Note the start first, so that a resume can tell that the tool may already have done its work."""
    recorder, replay = branch.scope.run.recorder, branch.scope.run.replay
    if recorder is None or tool.idempotent:
        return await _run(branch, effect, tool, arguments)
    mark = partial(Effect, kind="mark", name=tool.name, request=effect.request, key=effect.key)
    for attempt in itertools.count():
        started = mark(effect.address.suffixed(f"!{attempt}"))
        failed = mark(started.address.suffixed(".failed"))
        if not (replay and replay.find_effect(started)):
            break
        if not replay.find_effect(failed):
            question = f"{spelled(tool.name, effect.request)} was interrupted and may have done its work. Run it again?"
            answer = await ask(branch, started.address.suffixed("?"), question, Signature.of(_IN_DOUBT), effect.request)
            if not answer["run_again"]:
                return answer["result"] or "The call was interrupted and not repeated; its result is unknown."
    recorder.add_effect(started)
    if storing := recorder.commit(is_urgent=True):
        await storing
    try:
        return await _run(branch, effect, tool, arguments)
    except Paused:
        raise JournalError(
            f"The tool {tool.name} pauses the run, and so would start again from its top. Mark it "
            "@tool(idempotent=True) if that is safe, or ask beforehand with @tool(approval=True)."
        ) from None
    except Exception as error:
        if not ends_the_step(error):  # The tool's own failure is its outcome; any other cut it off half-way.
            recorder.add_effect(failed)
        raise


async def _run(branch: ActiveStep, effect: Effect, tool: Tool, arguments: dict[str, Any]) -> Any:
    async def run() -> dict[str, Any]:
        return {"result": tool_content(await tool.run(arguments, context))}

    token = current_context.set(context := FlockContext(branch))
    try:
        if branch.scope.run.cache and branch.is_pure and not tool.is_internal:
            done = await reuse_pure(branch, [tool.code()], {"inputs": arguments, "tools": tool.name}, run)
        else:
            done = await run()
    finally:
        current_context.reset(token)
    effect.delta = branch.variables.delta
    return done["result"]
