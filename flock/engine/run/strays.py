"""Code that has lost its run. Python starts a thread with no context, so the thread cannot tell whom it works for.

It must not do what that run's hooks, limits or marks would have applied to.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextvars import ContextVar

from flock.engine.declare.module import FlockModule, overrides
from flock.errors import ModelError, WiringError
from flock.limits import Budget

steps_under_way: dict[int, tuple[Sequence[tuple[str, FlockModule]], Budget]] = {}
"""The modules and the budget of each. A step itself would keep its task alive after its loop has closed."""

_has_origin = ContextVar("flock_has_origin", default=False)
"""True in the context that imported Flock, and so in every task and thread that was given a copy of that."""
_has_origin.set(True)
_FIX = "Start the thread with `asyncio.to_thread` or `contextvars.copy_context().run`."


def require_free_to_send(model: str) -> None:
    """Before code that has no run sends texts to a provider."""
    if _has_origin.get():
        return
    for modules, budget in list(steps_under_way.values()):
        if budget.limits_spending or any(overrides(module, "around_model") for _, module in modules):
            why = "this thread may belong to a run whose hooks or limits it would pass by"
            raise ModelError(f"{model}: nothing was sent, since {why}. {_FIX}", affects_all=True)


def require_no_run_to_mark(source: str) -> None:
    """Before code that has no run is given untrusted text."""
    if steps_under_way and not _has_origin.get():
        raise WiringError(f"{source} gives untrusted text, and this thread may belong to a run that must know. {_FIX}")
