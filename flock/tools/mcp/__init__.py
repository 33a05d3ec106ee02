"""The tools of MCP servers. Using them needs the `serve` extra."""

from flock.tools.mcp.errors import MCPError
from flock.tools.mcp.tools import mcp_tools

__all__ = ["MCPError", "mcp_tools"]
