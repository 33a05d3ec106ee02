"""A flock over HTTP and MCP. Needs the `serve` extra."""
