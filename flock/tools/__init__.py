"""Tools for agents. Any typed function is one; `@tool` adds options."""

from flock.engine.tool import tool

__all__ = ["tool"]
