"""Tools in both directions, so that every call that ReAct makes takes the engine's path."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

import dspy
from dspy import lm15

from flock.common.threads import invoke
from flock.common.values import as_text
from flock.evaluators.relay import Relay
from flock.extend import Declaration, Definition, Field, FlockContext, Signature, Tool
from flock.messages import Reply, Schema, ToolCall, text_of


def for_dspy(tool: Tool, context: FlockContext, relay: Relay) -> Any:
    def call(**arguments: Any) -> str:
        wish = Reply(tool_calls=(ToolCall("call", tool.name, as_text(arguments)),))
        return text_of(relay.wait(lambda: context.run_tools(wish, [tool]))[-1])

    return _Relayed(call, tool.schema)


class _Relayed(dspy.Tool):  # type: ignore[misc]
    """Leaves the arguments to the engine's validation."""

    parameters: Any = None

    def __init__(self, call: Callable[..., str], schema: Schema) -> None:
        super().__init__(call, schema.name, schema.description, schema.json.get("properties", {}), {})
        self.desc = schema.description
        self.parameters = schema.json

    def as_function_tool(self) -> Any:
        return lm15.FunctionTool(name=self.name, description=self.desc, parameters=self.parameters)

    def __call__(self, /, **arguments: Any) -> Any:
        return self.func(**arguments)

    async def acall(self, /, **arguments: Any) -> Any:
        return self.func(**arguments)


def tools_of(react: Any) -> dict[str, Tool]:
    """A ready ReAct's tools as the engine's. `submit` is its own way of answering."""
    return {
        name: tool.func if isinstance(tool.func, Tool) else _Adopted(tool)
        for name, tool in react.tools.items()
        if name != "submit"
    }


def tools_inside(module: Any) -> list[Tool]:
    reacts = [part for _, part in module.named_sub_modules() if isinstance(part, dspy.ReAct)]
    return [tool for react in reacts for tool in tools_of(react).values()]


class _Adopted(Tool):
    def __init__(self, tool: Any) -> None:
        fields = [Field(name, optional=tool.has_kwargs or "default" in shape) for name, shape in tool.args.items()]
        super().__init__(tool.name, tool.desc or "", Signature(fields, closed=True))
        self.schema = Schema(self.name, dict(tool.as_function_tool().parameters), self.description)
        self._call = tool.acall if inspect.iscoroutinefunction(tool.func) else tool

    def declare(self, definition: Definition) -> Declaration:
        return Declaration(may_pause=bool(self.approval))

    async def run(self, arguments: dict[str, Any], context: FlockContext) -> Any:
        return await invoke(self._call, **arguments)
