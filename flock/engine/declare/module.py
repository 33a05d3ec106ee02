"""Hooks around an agent's work."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from flock.engine.declare.code import Code
from flock.engine.declare.definition import Declaration
from flock.engine.run.context import FlockContext

if TYPE_CHECKING:
    from flock.engine.declare.agent import AnyAgent


class FlockModule:
    """Override the hooks that you need, each as `def` or `async def`. `inputs` and `result` are dicts."""

    async def on_initialize(self, agent: AnyAgent, inputs: dict[str, Any], context: FlockContext) -> Any:
        """The step's inputs have been gathered."""

    async def on_pre_evaluate(self, agent: AnyAgent, inputs: dict[str, Any], context: FlockContext) -> Any:
        """Return other inputs, which are validated, or None to keep these."""

    async def on_post_evaluate(
        self, agent: AnyAgent, inputs: dict[str, Any], context: FlockContext, result: dict[str, Any]
    ) -> Any:
        """Return another result, which is validated, or None to keep this one."""

    async def on_terminate(
        self, agent: AnyAgent, inputs: dict[str, Any], context: FlockContext, result: dict[str, Any]
    ) -> Any:
        """The result is final; the router comes next."""

    async def on_error(self, agent: AnyAgent, inputs: dict[str, Any], context: FlockContext, error: Exception) -> Any:
        """The agent failed; the router's `route_error` comes next."""

    def declare(self) -> Declaration:
        """What the check may assume; by default, that the module may write anything."""
        return Declaration.of_code(Code(*self.hooks()))

    def hooks(self) -> list[Any]:
        return [self.on_initialize, self.on_pre_evaluate, self.on_post_evaluate, self.on_terminate, self.on_error]
