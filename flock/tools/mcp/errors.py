from flock.errors import ToolError


class MCPError(ToolError):
    """An MCP server could not be reached, or its tool failed."""
