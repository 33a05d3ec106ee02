"""Code that has lost its run. Python starts a thread with no context, so the thread cannot tell whom it works for.

It is taken to work for every step or tool call that is running a user's code at that moment.
"""

from __future__ import annotations

import asyncio
from contextvars import ContextVar
from typing import TYPE_CHECKING
from weakref import ref

from flock.errors import ModelError

if TYPE_CHECKING:
    from flock.engine.run.active_step import ActiveStep

under_way: set[ref[ActiveStep]] = set()
"""Steps, and the branches of tool calls. A strong reference would keep a task alive after its loop has closed."""
LOST_THREAD = "a thread with no run"
"""The source of such a thread's marks. The true name may be about another owner."""

_has_origin = ContextVar("flock_has_origin", default=False)
"""True in the context that imported Flock, and so in every task and thread that was given a copy of that."""
_has_origin.set(True)


def possible_callers() -> list[ActiveStep]:
    """For code with no context: those that may have started its thread."""
    found = () if _has_origin.get() else (reference() for reference in list(under_way))
    return [active for active in found if active and not _only_waits(active)]


def _only_waits(active: ActiveStep) -> bool:
    """Whether it waits for a provider, or for calls that are under way themselves, with no user's code at work."""
    agent = active.agent
    is_executing = active.task and asyncio.current_task(active.task.get_loop()) is active.task
    is_routing = active.outputs is not None
    has_functions = callable(agent.instructions) or agent.reminder or active.modules or active.scope.guards
    if active.whole or is_executing or is_routing or has_functions:
        return False
    if not agent.model_backed:
        return agent.only_delegates and _is_flocks(agent)
    model = active.scope.definition.model_for(agent.model)
    has_our_loop = agent.evaluator.reusable and _is_flocks(agent.evaluator) and all(map(_is_flocks, agent.tools))
    return has_our_loop and _is_flocks(model) and getattr(model, "only_asks_providers", False)


def _is_flocks(part: object) -> bool:
    return type(part).__module__.startswith("flock.")


def require_free_to_send(model: str) -> None:
    """Before code with no context sends texts to a provider."""
    for active in possible_callers():
        if active.scope.budget.limits_spending or active.has_model_hooks:
            why = "this thread may belong to a run whose hooks or limits it would pass by"
            fix = "Start the thread with `asyncio.to_thread` or `contextvars.copy_context().run`."
            raise ModelError(f"{model}: nothing was sent, since {why}. {fix}", affects_all=True)
