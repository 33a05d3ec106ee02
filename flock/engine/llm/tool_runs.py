"""Running one tool, and keeping what it has read and written with its result."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable
from functools import partial
from typing import Any
from weakref import ref

from flock.common.times import seconds_in
from flock.engine.declare.tool import Tool
from flock.engine.llm.prompts import tool_content
from flock.engine.run import marking
from flock.engine.run.active_step import ActiveStep
from flock.engine.run.context import FlockContext, current_context
from flock.engine.run.doubts import CutOff, at_most_once
from flock.engine.run.pause import Paused
from flock.engine.run.questions import spelled
from flock.engine.run.retries import digests_of
from flock.engine.run.reuse import reuse_pure
from flock.engine.run.session_values import record_writes
from flock.engine.run.strays import under_way
from flock.errors import AgentError, JournalError, ToolError, described
from flock.messages import text_of
from flock.results import Effect
from flock.trust import marked


class ToolWrote(AgentError):
    """A `read_only` tool has written to the context. It is its author's mistake, so no model is told."""


def run_tool(branch: ActiveStep, effect: Effect, tool: Tool, arguments: dict[str, Any]) -> Awaitable[Any]:
    return at_most_once(branch, effect, partial(_run, branch, effect, tool, arguments), is_idempotent=tool.idempotent)


async def _run(branch: ActiveStep, effect: Effect, tool: Tool, arguments: dict[str, Any]) -> Any:
    async def run() -> dict[str, Any]:
        with branch.pausing():
            work = tool.run(arguments, context)
            result = await (work if tool.timeout is None else _in_time(work, tool, branch))
            return {"result": branch.scope.run.secrets.kept_from(tool_content(result))}

    branch.origin = effect.origin
    branch.is_unrepeatable = effect.acts and not (tool.idempotent or tool.is_internal)
    if tool.untrusted:  # Also for what it writes before it returns.
        branch.read(marked(spelled(effect.name, effect.request), ""))
    token = current_context.set(context := FlockContext(branch))
    under_way.add(reference := ref(branch))
    try:
        if branch.scope.run.cache and branch.is_pure and not tool.is_internal:
            done = await reuse_pure(branch, [tool.code()], {"inputs": arguments, "tools": tool.name}, run)
        else:
            done = await run()
    except Paused:
        if effect.acts and branch.scope.run.recorder and (why := tool.why_it_cannot_pause()):
            raise JournalError(f"The {why}") from None
        raise
    except Exception as error:
        _keep_traces(branch, effect, tool, described(error))
        raise
    finally:
        under_way.discard(reference)
        current_context.reset(token)
    _keep_traces(branch, effect, tool, text_of({"content": done["result"]}))
    if tool.read_only and (written := [*(name for _, name, _ in effect.delta), *branch.session_writes]):
        raise ToolWrote(f"The tool {tool.name} is read_only, but has set {written[0]!r}. Take that mark off it.")
    return done["result"]


async def _in_time(work: Awaitable[Any], tool: Tool, branch: ActiveStep) -> Any:
    seconds = seconds_in(tool.timeout or 0, "timeout")
    try:
        async with asyncio.timeout(seconds) as timer:
            return await work
    except TimeoutError:
        if not timer.expired():
            raise
    if tool.acts and not tool.idempotent:
        raise CutOff
    raise ToolError(f"{tool.name} did not end within {seconds:g} s, and was cut off.")


def _keep_traces(branch: ActiveStep, effect: Effect, tool: Tool, text: str) -> None:
    if tool.untrusted:
        branch.read(marked(spelled(effect.name, effect.request), text))
    if branch.marks or marking.is_wary(branch):
        marking.mark_writes(branch, branch.marks)
    record_writes(branch)
    effect.delta = branch.variables.delta
    if effect.acts and branch.read_names:
        effect.reads = digests_of(branch, branch.read_names - {name for _, name, _ in effect.delta}) or None
