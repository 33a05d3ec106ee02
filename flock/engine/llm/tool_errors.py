"""What a model is told when a tool fails. A library's error may quote a request, with its key."""

from __future__ import annotations

from traceback import walk_tb

from flock.engine.declare.tool import Tool
from flock.engine.llm.approval import NotRun
from flock.errors import AgentError, FlockError, RoutingError, causes_of, described
from flock.results import Effect


def told_of(error: Exception, tool: Tool | None, effect: Effect, is_withheld: bool = False) -> str:
    """If that is not the error's message, the effect keeps the message for whoever looks up the reference."""
    if type(error) is NotRun or tool is None:
        return f"Error: {error}"
    cause = next(cause for cause in causes_of(error) if not _only_wraps(cause))
    if not is_withheld and (isinstance(cause, FlockError) or _is_the_tools_own(cause, tool)):
        return f"Error: {described(error)}"
    effect.error = described(error)
    return f"Error: {type(cause).__name__} (reference {effect.address})." + " It may have taken effect." * effect.acts


def _only_wraps(error: BaseException) -> bool:
    return isinstance(error, AgentError | RoutingError) and error.__cause__ is not None


def _is_the_tools_own(error: BaseException, tool: Tool) -> bool:
    """Whether it is a plain complaint about a value, raised in the tool's own module or by Flock."""
    if not (isinstance(error, ValueError | LookupError) and type(error).__module__ == "builtins"):
        return False
    modules = [str(frame.f_globals.get("__name__")) for frame, _ in walk_tb(error.__traceback__)]
    return bool(modules) and (modules[-1] == tool.module or modules[-1].partition(".")[0] == "flock")
