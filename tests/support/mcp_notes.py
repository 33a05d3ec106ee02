"""An MCP server made with the SDK. Run as a file, it speaks on stdio."""

import asyncio
import os
from pathlib import Path

from mcp.server.mcpserver import Audio, Image, MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import CallToolResult, TextContent


def notes():
    server = MCPServer("notes", log_level="CRITICAL")

    @server.tool()
    def add(a: int, b: int = 1) -> int:
        """Add two numbers."""
        return a + b

    @server.tool(name="process.id")
    def process_id() -> int:
        return os.getpid()

    @server.tool()
    async def nap(seconds: float) -> str:
        await asyncio.sleep(seconds)
        return "awake"

    @server.tool()
    def crash_once(marker: str) -> str:
        if not Path(marker).exists():
            Path(marker).touch()
            os._exit(1)
        return "survived"

    @server.tool()
    def repeat(text: str = "", fail: bool = False) -> str:
        text = text or f"{os.environ.get('NOTES_TOKEN')} in {os.environ.get('NOTES_FOLDER')}"
        if fail:
            raise ToolError(text)
        return text

    @server.tool()
    def picture() -> Image:
        return Image(data=b"\x89PNG", format="png")

    @server.tool()
    def sound() -> Audio:
        return Audio(data=b"RIFF....WAVE", format="wav")

    @server.tool()
    def vans() -> CallToolResult:
        return CallToolResult(content=[TextContent(type="text", text="Two vans.")], structured_content={"vans": [1, 2]})

    @server.tool()
    def sort(words: list[str]) -> list[str]:
        return sorted(words)

    return server


if __name__ == "__main__":
    notes().run()
