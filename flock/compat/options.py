"""The keywords of flock-core 0.4 that have no effect here, and those that something else replaces."""

from __future__ import annotations

import inspect
import warnings
from collections.abc import Iterable, Mapping
from pkgutil import resolve_name
from types import FrameType
from typing import Any

from flock.errors import WiringError, nearest

_TEMPORAL = "Use Flock(temporal=...), and start workers with `flockctl worker`."
_MCP = "Give the agent the tools of flock.tools.mcp_tools(...)."
_ONE_TOOL_LIST = "Choose the agent's `tools` when you build it."

_AGENT_IGNORED = {
    "wait_for_input": "To wait for a person, hand off to a flock.agents.HumanAgent.",
    "write_to_file": "Flock(journal=...) keeps every output.",
}
_AGENT_REPLACED = {
    "servers": _MCP,
    "production_tools": _ONE_TOOL_LIST,
    "temporal_activity_config": "Use `task_queue=`, and Flock(limits=...) for timeouts.",
}
_IGNORED = {
    "Flock": {
        "show_flock_banner": "There is no banner.",
        "local_debug": "A run is local unless you give Flock(temporal=...).",
        "enable_logging": 'Call loguru.logger.enable("flock").',
    },
    "FlockAgent": _AGENT_IGNORED,
    "run": {"box_result": "A result is read both by key and by attribute."},
}
_REPLACED = {
    "Flock": {
        "enable_temporal": _TEMPORAL,
        "temporal_config": _TEMPORAL,
        "temporal_start_in_process_worker": _TEMPORAL,
        "enable_opik": "Set an OpenTelemetry tracer provider, and Flock sends its spans there.",
        "servers": _MCP,
    },
    "FlockAgent": _AGENT_REPLACED,
    "run": {
        "context": "Pass values in `input`, and objects as `deps`.",
        "agents": "Use Flock(agents=...) or add_agent.",
        "servers": _MCP,
        "memo": "Pass values in `input`.",
        "use_production_tools": _ONE_TOOL_LIST,
    },
}
_TAKES_KEYWORDS = {"Flock": "flock:Flock", "FlockAgent": "flock:FlockAgent", "run": "flock:Flock.run_async"}
_warned: set[str] = set()


class KeywordError(WiringError, TypeError):
    """A call was given a keyword that it does not take."""


def older_options(owner: str, given: Mapping[str, Any]) -> None:
    """Deal with the keywords that `owner` does not take: warn of those that are ignored, and refuse the rest."""
    for name, value in given.items():
        instead = _REPLACED[owner].get(name)
        if advice := _IGNORED[owner].get(name) or (not value and instead):  # Switched off, it asks for nothing.
            warn_once(f"flock-core's option `{name}` is ignored. {advice}")
        elif instead:
            raise KeywordError(f"{owner}() does not take flock-core's `{name}`. {instead}")
        else:
            raise KeywordError(f"{owner}() got an unexpected keyword argument {name!r}. {nearest(name, _known(owner))}")


def warn_once(message: str) -> None:
    """Warn the first time in this process, at the line that called into Flock."""
    if message in _warned:
        return
    frame: FrameType | None = inspect.currentframe()
    level = 1
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] in ("flock", "asyncio"):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, stacklevel=level)
    _warned.add(message)


def _known(owner: str) -> Iterable[str]:
    parameters = inspect.signature(resolve_name(_TAKES_KEYWORDS[owner])).parameters.values()
    return [p.name for p in parameters if p.kind is not p.VAR_KEYWORD and p.name != "self"]
