"""A flock as an MCP tool, with a second tool to answer its questions."""

import json
import re
from collections.abc import Callable
from typing import Annotated, Any, TextIO

import anyio
from fastapi import APIRouter, Depends, Request, Response
from mcp import types
from mcp.server import Server
from mcp.server.context import ServerRequestContext
from mcp.server.stdio import stdio_server
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from starlette.types import Receive, Scope, Send

from flock.errors import FlockError
from flock.extend import nearest
from flock.serve.checking import check
from flock.serve.contract import ANSWER
from flock.serve.json_text import json_text
from flock.serve.refusals import Refusal
from flock.serve.runs import Caller, Runs
from flock.serve.served import ServedRun

_ANSWER = ANSWER | {
    "properties": {"run": {"type": "string", "description": "The paused run's id."}, **ANSWER["properties"]},
    "required": ["run", *ANSWER["required"]],
}


def mcp_server(runs: Runs) -> Server[Any]:
    contract, name = runs.contract, re.sub(r"[^A-Za-z0-9_-]", "_", runs.name)[:57]
    description = contract.description or f"Runs the flock {runs.name}."
    properties = _without_request(contract.run["properties"])
    result = contract.run | {"properties": properties, "required": list(properties)}
    tools = [types.Tool(name=name, description=description, input_schema=contract.input, output_schema=result)]
    if contract.may_pause:
        tools[0].description = f"{description}\n\nIf the status is `paused`, go on with {name}_answer."
        how = f"Continues a paused run of {name}. Its `pending` questions are meant for a person: pass on their answer."
        tools.append(types.Tool(name=f"{name}_answer", description=how, input_schema=_ANSWER, output_schema=result))

    async def list_tools(_context: ServerRequestContext[Any], _params: object) -> types.ListToolsResult:
        return types.ListToolsResult(tools=tools)

    async def run_for(called: str, arguments: dict[str, Any], caller: Caller) -> ServedRun:
        if called not in (names := [tool.name for tool in tools]):
            raise Refusal(404, f"There is no tool {called!r}. {nearest(called, names)}")
        if called == name:
            return await runs.read(await runs.start(arguments, caller), caller, wait=True)
        await check(_ANSWER, arguments)
        await runs.answer(arguments["run"], arguments["question"], arguments["answer"], caller)
        return await runs.read(arguments["run"], caller, wait=True)

    async def call_tool(context: ServerRequestContext[Any], call: types.CallToolRequestParams) -> types.CallToolResult:
        try:
            run = await run_for(
                call.name, call.arguments or {}, context.request.state.caller if context.request else Caller()
            )
        except FlockError as error:
            return types.CallToolResult(content=[types.TextContent(text=str(error))], is_error=True)
        # The SDK cannot send half a surrogate pair, which a model may write.
        text = json_text(_without_request(vars(run)), ensure_ascii=False).encode(errors="replace").decode()
        unanswered = run.status in ("failed", "cancelled", "refused", "running")
        return types.CallToolResult(
            content=[types.TextContent(text=text)], structured_content=json.loads(text), is_error=unanswered
        )

    return Server(name, on_list_tools=list_tools, on_call_tool=call_tool)


def _without_request(run: dict[str, Any]) -> dict[str, Any]:
    """The calling model knows what it sent, and would pay to read it again."""
    return {name: part for name, part in run.items() if name not in ("input", "session")}


async def serve_stdio(runs: Runs, stdout: TextIO) -> None:
    server = mcp_server(runs)
    async with stdio_server(stdout=anyio.wrap_file(stdout)) as (reading, writing):
        await runs.open()
        try:
            await server.run(reading, writing, server.create_initialization_options())
        finally:
            await runs.close()


def mcp_routes(runs: Runs, caller: Callable[..., Any], max_body: int) -> APIRouter:
    router, server = APIRouter(), mcp_server(runs)

    class Exchange(Response):
        """Each request has a manager of its own, since a mounted app has no lifespan to keep one in."""

        async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
            manager = StreamableHTTPSessionManager(server, stateless=True, max_request_body_size=max_body)
            async with manager.run():
                await manager.handle_request(scope, receive, send)

    @router.post("/mcp", include_in_schema=False)
    async def exchange(request: Request, who: Annotated[Caller, Depends(caller)]) -> Response:
        request.state.caller = who
        return Exchange()

    return router
