"""Code that has lost its run. Python starts a thread with no context, so the thread cannot tell whom it works for.

It is taken to work for every step or tool call that is running a user's code at that moment.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING
from weakref import ref

from flock.common.threads import has_lost_context
from flock.engine.declare.module import overrides
from flock.errors import ModelError

if TYPE_CHECKING:
    from flock.engine.run.active_step import ActiveStep

under_way: set[ref[ActiveStep]] = set()
"""Steps, and the branches of tool calls. A strong reference would keep a task alive after its loop has closed."""


def possible_callers() -> Iterator[ActiveStep]:
    """For code with no context: those that may have started its thread."""
    for reference in list(under_way) if has_lost_context() else ():
        if (active := reference()) and _may_run_users_code(active):
            yield active


def _may_run_users_code(active: ActiveStep) -> bool:
    agent = active.agent
    is_ours = agent.only_joins or (agent.model_backed and agent.evaluator.reusable)
    is_routing = active.outputs is not None
    has_functions = callable(agent.instructions) or agent.reminder or active.modules or active.scope.guards
    return bool(active.whole or not is_ours or is_routing or has_functions)


def require_free_to_send(model: str) -> None:
    """Before code with no context sends texts to a provider."""
    for active in possible_callers():
        if active.scope.budget.limits_spending or any(overrides(one, "around_model") for _, one in active.modules):
            why = "this thread may belong to a run whose hooks or limits it would pass by"
            fix = "Start the thread with `asyncio.to_thread` or `contextvars.copy_context().run`."
            raise ModelError(f"{model}: nothing was sent, since {why}. {fix}", affects_all=True)
