"""Running one tool, so that a resume can tell whether it may have done its work."""

from __future__ import annotations

import asyncio
import itertools
from dataclasses import replace
from typing import Any

from flock.engine.declare.signature import Signature
from flock.engine.declare.tool import Tool
from flock.engine.llm.approval import spelled
from flock.engine.llm.prompts import tool_content
from flock.engine.run.active_step import ActiveStep
from flock.engine.run.context import FlockContext, current_context
from flock.engine.run.effects import start_mark
from flock.engine.run.pause import Paused
from flock.engine.run.questions import answer_to
from flock.engine.run.retries import UNKNOWN_RESULT
from flock.engine.run.reuse import reuse_pure
from flock.engine.run.session_values import record_writes
from flock.errors import AgentError, JournalError, ends_the_step
from flock.results import Effect, Question

_IN_DOUBT = "run_again: bool, result: str = '' | what to tell the model if it is not run again"


class ToolWrote(AgentError):
    """A `read_only` tool has written to the context. It is its author's mistake, so no model is told."""


async def run_at_most_once(branch: ActiveStep, effect: Effect, tool: Tool, arguments: dict[str, Any]) -> Any:
    """A tool that acts has its start on record first. If it has no result then, it runs again only if that is safe."""
    recorder, replay = branch.scope.run.recorder, branch.scope.run.replay
    if recorder is None or not effect.acts:
        return await _run(branch, effect, tool, arguments)
    for attempt in itertools.count():
        started = start_mark(effect, attempt)
        failed = replace(started, address=started.address.suffixed(".failed"), is_error=True)
        if not (replay and replay.find_effect(started)):
            break
        if not (tool.idempotent or replay.find_effect(failed)):
            answer = await _ask_about(branch, started)
            if not answer["run_again"]:
                return answer["result"] or UNKNOWN_RESULT
    recorder.add_effect(started)
    try:
        if storing := recorder.commit(is_urgent=True):
            await storing
        return await _run(branch, effect, tool, arguments)
    except Paused:
        if tool.idempotent:
            raise
        raise JournalError(
            f"The tool {tool.name} pauses the run, and so would start again from its top. Mark it "
            "@tool(idempotent=True) if that is safe, or ask beforehand with @tool(approval=True)."
        ) from None
    except asyncio.CancelledError:
        branch.effects.append(started)
        raise
    except Exception as error:
        if not ends_the_step(error):  # The tool's own failure is its outcome; any other cut it off half-way.
            recorder.add_effect(failed)
        raise


async def _ask_about(branch: ActiveStep, started: Effect) -> dict[str, Any]:
    shown, schema = started.ran or started.request, Signature.of(_IN_DOUBT)
    text = f"{spelled(started.name, shown)} was interrupted and may have done its work. Run it again?"
    question = Question(
        f"{started.address}?", branch.agent.name, text, schema.schema.json, shown, "", "in_doubt", started.name
    )
    return await answer_to(branch.maker(), question, schema)


async def _run(branch: ActiveStep, effect: Effect, tool: Tool, arguments: dict[str, Any]) -> Any:
    async def run() -> dict[str, Any]:
        return {"result": tool_content(await tool.run(arguments, context))}

    branch.origin = effect.origin
    token = current_context.set(context := FlockContext(branch))
    try:
        if branch.scope.run.cache and branch.is_pure and not tool.is_internal:
            done = await reuse_pure(branch, [tool.code()], {"inputs": arguments, "tools": tool.name}, run)
        else:
            done = await run()
    except Exception:
        record_writes(branch)
        raise
    finally:
        current_context.reset(token)
    record_writes(branch)
    effect.delta = branch.variables.delta
    if tool.read_only and (written := [*(name for _, name, _ in effect.delta), *branch.session_writes]):
        raise ToolWrote(f"The tool {tool.name} is read_only, but has set {written[0]!r}. Take that mark off it.")
    return done["result"]
