"""Tools for agents. Any typed function is one; `@tool` adds options."""

import importlib
from typing import TYPE_CHECKING, Any

from flock.extend import tool

if TYPE_CHECKING:
    from flock.tools.mcp import MCPError, mcp_tools
    from flock.tools.sandbox import run_python
    from flock.tools.web import Scrape, Search, Stock, WebError, http_tool, scrape, search, stock

__all__ = [
    "MCPError",
    "Scrape",
    "Search",
    "Stock",
    "WebError",
    "http_tool",
    "mcp_tools",
    "run_python",
    "scrape",
    "search",
    "stock",
    "tool",
]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module = "mcp" if "mcp" in name.lower() else "sandbox" if name == "run_python" else "web"
    return getattr(importlib.import_module(f"flock.tools.{module}"), name)
