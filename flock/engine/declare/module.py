"""Hooks around an agent's work, its model calls and its tool calls."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any

from flock.engine.declare.definition import Declaration
from flock.engine.declare.part import Part
from flock.messages import Reply, Request, ToolRequest

if TYPE_CHECKING:
    from flock.engine.declare.agent import AnyAgent
    from flock.engine.run.context import FlockContext

AskModel = Callable[[Request], Awaitable[Reply]]
"""The `proceed` of `around_model`."""
RunTool = Callable[[ToolRequest], Awaitable[Any]]
"""The `proceed` of `around_tool`."""

STEP_HOOKS = ("on_initialize", "on_pre_evaluate", "on_post_evaluate", "on_terminate", "on_error")
RESULT_HOOKS = ("on_post_evaluate", "on_terminate")
"""Those that can change a result, or stop it."""


class FlockModule(Part):
    """Code that runs around an agent's work. Override the hooks that you need, each as `def` or `async def`.

    `inputs` and `result` are dicts. Every hook runs again on a resume and on a cache hit.
    """

    work_methods = (*STEP_HOOKS, "around_model", "around_tool")
    changes_replies = True
    """False promises that its hooks leave replies and results as they are, so that text may stream past them."""

    def on_initialize(self, agent: AnyAgent, inputs: dict[str, Any], context: FlockContext) -> Any:
        """The step's inputs have been gathered."""
        return _Nothing()

    def on_pre_evaluate(self, agent: AnyAgent, inputs: dict[str, Any], context: FlockContext) -> Any:
        """Return other inputs, which are validated, or None to keep these."""
        return _Nothing()

    def on_post_evaluate(
        self, agent: AnyAgent, inputs: dict[str, Any], context: FlockContext, result: dict[str, Any]
    ) -> Any:
        """Return another result, which is validated, or None to keep this one."""
        return _Nothing()

    def on_terminate(
        self, agent: AnyAgent, inputs: dict[str, Any], context: FlockContext, result: dict[str, Any]
    ) -> Any:
        """The result is final; the router comes next."""
        return _Nothing()

    def on_error(self, agent: AnyAgent, inputs: dict[str, Any], context: FlockContext, error: Exception) -> Any:
        """The agent failed; the router's `route_error` comes next."""
        return _Nothing()

    def around_model(self, request: Request, proceed: AskModel, context: FlockContext) -> Any:
        """Wrap each model call of the agent, its tools, its other modules and its router.

        Return `await proceed(request)`. The record, the cache and the budget are inside `proceed`.
        """
        return proceed(request)

    def around_tool(self, call: ToolRequest, proceed: RunTool, context: FlockContext) -> Any:
        """Wrap each tool call. Return `await proceed(call)`, which is what the model will be told.

        The approval and the record are inside `proceed`.
        """
        return proceed(call)

    def declare(self) -> Declaration:
        """What the check may assume about one step; by default, nothing."""
        return Declaration.of_code(*self.hooks())

    def hooks(self) -> list[Any]:
        """Its hook methods."""
        return [getattr(self, name) for name in self.work_methods]


def overrides(module: FlockModule, hook: str) -> bool:
    return getattr(getattr(module, hook), "__func__", None) is not getattr(FlockModule, hook)


def may_change(module: FlockModule, *hooks: str) -> bool:
    """Whether a module has one of these hooks, and has not promised to leave replies alone."""
    return module.changes_replies and any(overrides(module, hook) for hook in hooks)


def is_nothing(returned: Any) -> bool:
    return returned is None or isinstance(returned, _Nothing)


class _Nothing:
    """What a default hook gives, so that a subclass may call it with `await` or without."""

    def __await__(self) -> Any:
        return iter(())
