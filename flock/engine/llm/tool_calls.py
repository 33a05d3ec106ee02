"""Answering a model's tool calls. The model's mistakes go back to the model; real faults stop the run."""

from __future__ import annotations

import itertools
import json
from collections.abc import Mapping, Sequence
from typing import Any

from pydantic import ValidationError

from flock.engine.declare.signature import Signature, as_dict
from flock.engine.declare.tool import Tool
from flock.engine.llm.prompts import as_text
from flock.engine.run.active_step import ActiveStep
from flock.engine.run.calls import fan_out
from flock.engine.run.context import FlockContext, current_context
from flock.engine.run.effects import ask, perform
from flock.engine.run.pause import Paused
from flock.engine.run.state import State
from flock.errors import InputError, JournalError, ends_the_step, explain, shorten
from flock.events import ToolCalled, ToolReturned
from flock.messages import Message, Reply, ToolCall
from flock.results import Change, Effect

MAX_CALLS_PER_TURN = 32
_APPROVAL = "approved: bool, reason: str = '' | why not"
_IN_DOUBT = "run_again: bool, result: str = '' | what to tell the model if it is not run again"


async def answer_calls(active: ActiveStep, reply: Reply, tools: Mapping[str, Tool]) -> list[Message]:
    """Run one turn's calls side by side. Gives the assistant's message, then one result for each call."""
    turn, calls = active.next_address(reply.tool_calls), reply.tool_calls

    async def answer(index: int) -> tuple[str, Sequence[Change]]:
        if index >= MAX_CALLS_PER_TURN:
            return f"Error: not run; at most {MAX_CALLS_PER_TURN} tools can be called at once.", ()
        return await _answer(active, f"{turn}/{index}", calls[index], tools)

    answers = await fan_out(len(calls), answer)
    replayed = [
        {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": json.dumps(_object(call))}}
        for call in calls
    ]
    messages: list[Message] = [
        {"role": "assistant", "content": reply.text or None, "tool_calls": replayed, **reply.extra}
    ]
    for call, (text, delta) in zip(calls, answers, strict=True):
        messages.append({"role": "tool", "tool_call_id": call.id, "content": text})
        active.variables.write(*delta)
    return messages


def _object(call: ToolCall) -> dict[str, Any]:
    """The arguments if they are a JSON object. A provider rejects a history that holds anything else."""
    try:
        arguments = json.loads(call.arguments)
    except (ValueError, RecursionError):
        return {}
    return arguments if isinstance(arguments, dict) else {}


async def call_tool(active: ActiveStep, tool: Tool, arguments: str) -> str:
    """One call that no model asked for, so that its failure is raised and not recorded as its result."""
    call = ToolCall("", tool.name, arguments)
    text, delta = await _answer(active, active.next_address(call), call, {tool.name: tool}, raises=True)
    active.variables.write(*delta)
    return text


async def _answer(
    active: ActiveStep, address: str, call: ToolCall, tools: Mapping[str, Tool], raises: bool = False
) -> tuple[str, Sequence[Change]]:
    run, shown = active.scope.run, _object(call)
    if run.listeners:
        run.emit(ToolCalled(run.id, address, active.agent.name, call.name, shown))
    branch = active.branch(address, State({}, active.variables))
    effect = Effect(address, "tool", call.name, shown)

    async def act() -> str:
        try:
            return await _admit_and_run(branch, effect, call, tools)
        except Exception as error:
            if raises or ends_the_step(error):
                raise
            return f"Error: {error}" if type(error) is _NotRun else f"Error: {type(error).__name__}: {error}"

    done = await perform(active, effect, act)
    if branch.degraded:
        active.degrade()
    if run.listeners:
        run.emit(ToolReturned(run.id, address, active.agent.name, call.name, done.result))
    return done.result, done.delta


class _NotRun(InputError):
    """The call was refused before the tool started."""


async def _admit_and_run(branch: ActiveStep, effect: Effect, call: ToolCall, tools: Mapping[str, Tool]) -> str:
    if (tool := tools.get(call.name)) is None:
        raise _NotRun(f"There is no tool {call.name!r}. The tools are: {', '.join(tools)}.")
    try:
        arguments = as_dict(tool.parameters.validate_json(call.arguments.strip() or "{}"))
    except ValidationError as error:
        raise _NotRun(f"{tool.name} got invalid arguments, {shorten(call.arguments)}: {explain(error)}") from None
    if tool.approval:
        answer = await ask(
            branch, f"Allow {_spelled(effect)}?", Signature.of(_APPROVAL), effect.request, f"{effect.address}?"
        )
        if not answer["approved"]:
            raise _NotRun(f"A person denied this call, so it did not run. {answer['reason']}".strip())
    return await _run_at_most_once(branch, effect, tool, arguments)


async def _run_at_most_once(branch: ActiveStep, effect: Effect, tool: Tool, arguments: dict[str, Any]) -> str:
    """Note the start first, so that a resume can tell that the tool may already have done its work."""
    recorder = branch.scope.run.recorder
    if recorder is None or tool.idempotent:
        return await _run(branch, effect, tool, arguments)
    for attempt in itertools.count():
        started = Effect(f"{effect.address}!{attempt}", "mark", tool.name, effect.request)
        failed = Effect(f"{started.address}.failed", "mark", tool.name, effect.request)
        if recorder.find_effect(started) is None:
            break
        if recorder.find_effect(failed) is None:
            question = f"{_spelled(effect)} was interrupted and may have done its work. Run it again?"
            answer = await ask(branch, question, Signature.of(_IN_DOUBT), effect.request, f"{started.address}?")
            if not answer["run_again"]:
                return answer["result"] or "The call was interrupted and not repeated; its result is unknown."
    recorder.add_effect(started)
    await recorder.secure()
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


async def _run(branch: ActiveStep, effect: Effect, tool: Tool, arguments: dict[str, Any]) -> str:
    context = FlockContext(branch)
    token = current_context.set(context)
    try:
        text = as_text(await tool.run(arguments, context))
    finally:
        current_context.reset(token)
    effect.delta = branch.variables.delta
    return text


def _spelled(effect: Effect) -> str:
    return f"{effect.name}({', '.join(f'{name}={value!r}' for name, value in effect.request.items())})"
