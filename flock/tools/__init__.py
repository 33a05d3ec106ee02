"""Tools for agents. Any typed function is one; `@tool` adds options."""

from typing import TYPE_CHECKING

from flock.common.lazy import on_demand
from flock.extend import tool

if TYPE_CHECKING:
    from flock.tools.mcp import MCPError, mcp_tools
    from flock.tools.plan import Plan
    from flock.tools.sandbox import run_python
    from flock.tools.waiting import Sleep, WaitFor
    from flock.tools.web import Scrape, Search, Stock, WebError, http_tool, scrape, search, stock
    from flock.tools.workspace import Skills, Workspace

__all__ = [
    "MCPError",
    "Plan",
    "Scrape",
    "Search",
    "Skills",
    "Sleep",
    "Stock",
    "WaitFor",
    "WebError",
    "Workspace",
    "http_tool",
    "mcp_tools",
    "run_python",
    "scrape",
    "search",
    "stock",
    "tool",
]
if not TYPE_CHECKING:  # Type checkers go on refusing a misspelt name.
    __getattr__, __dir__ = on_demand(
        __name__,
        mcp="MCPError mcp_tools",
        plan="Plan",
        sandbox="run_python",
        waiting="Sleep WaitFor",
        web="Scrape Search Stock WebError http_tool scrape search stock",
        workspace="Skills Workspace",
    )
