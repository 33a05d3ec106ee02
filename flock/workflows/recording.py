"""Puts a task's work on the engine's record, and in its step cache."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from flock.engine.context import FlockContext
from flock.engine.effects import perform
from flock.engine.results import Effect

Work = Callable[[], Awaitable[str]]


async def recorded(context: FlockContext, name: str, request: Mapping[str, Any], work: Work) -> str:
    """A resumed run gets the same text again."""
    return str((await perform(context.draft, Effect(context.draft.next_address(), "tool", name, request), work)).result)


async def reused(context: FlockContext, identity: Mapping[str, Any], work: Work) -> str:
    """With the step cache on, a later run gets the same text again."""
    if (cache := context.draft.scope.run.cache) is None:
        return await work()

    async def compute() -> dict[str, str]:
        return {"text": await work()}

    return str((await cache.reuse(context.draft, "evaluation", identity, compute))["text"])
