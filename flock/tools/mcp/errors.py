from flock.errors import FlockError


class MCPError(FlockError):
    """An MCP server could not be reached, or its tool failed."""
