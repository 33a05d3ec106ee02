import json
from contextlib import asynccontextmanager

import httpx2
import pytest
from fastapi import FastAPI
from mcp import Client, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client
from support.served import COMMAND, flockctl_serve, running

from flock import Flock, FlockAgent
from flock.serve import FlockApp
from flock.testing import ScriptedModel, tool_call
from flock.tools import mcp_tools


@asynccontextmanager
async def connected(how, mode, shop, folder):
    if how == "stdio":
        process = StdioServerParameters(command=COMMAND[0], args=[*COMMAND[1:], "--mcp"], cwd=folder)
        async with Client(process, mode=mode) as client:
            yield client
        return
    (site := FastAPI()).mount("/shop", FlockApp(shop.flock, mcp=True, token="t0ken"))
    with running(site) as http:
        assert http.post("/shop/mcp", json={}).status_code == 401
        async with (
            httpx2.AsyncClient(headers={"Authorization": "Bearer t0ken"}, timeout=60) as web,
            Client(streamable_http_client(str(http.base_url.join("/shop/mcp")), http_client=web), mode=mode) as client,
        ):
            yield client


@pytest.mark.parametrize(("how", "mode"), [("stdio", "auto"), ("http", "auto"), ("http", "legacy")])
async def test_the_sdks_client_runs_a_flock_and_answers_it(how, mode, shop, tmp_path):
    async with connected(how, mode, shop, tmp_path) as client:
        run, answer, *_ = (await client.list_tools()).tools
        assert (run.name, answer.name, run.input_schema["required"]) == ("shop", "shop_answer", ["item"])
        assert "receipt" in run.output_schema["properties"]["outputs"]["anyOf"][0]["properties"]
        done = await client.call_tool("shop", {"item": "pen", "count": 2})
        assert done.structured_content["outputs"] == {"receipt": "pen 20"}
        assert json.loads(done.content[0].text) == done.structured_content

        paused = (await client.call_tool("shop", {"item": "car"})).structured_content
        asked = {"run": paused["id"], "question": paused["pending"][0]["id"]}
        for name, arguments, cause in [
            ("shop", {"item": "pen", "count": 0}, "count"),
            ("shop", {"item": "bomb"}, "The bank refused"),
            ("shop_answer", asked | {"answer": {}}, "answer.approved"),
            ("shop_answer", asked | {"run": "x", "answer": {}}, "no run"),
            ("shops", {}, "Did you mean 'shop'"),
        ]:
            refused = await client.call_tool(name, arguments)
            assert (refused.is_error, cause in refused.content[0].text) == (True, True), refused
        done = await client.call_tool("shop_answer", asked | {"answer": {"approved": True}})
        assert done.structured_content["outputs"] == {"receipt": "car 10"}


def test_one_flock_uses_another_as_its_tool(tmp_path):
    model = ScriptedModel([tool_call("shop", item="pen"), {"said": "bought"}])
    with flockctl_serve(tmp_path, "--mcp") as (_, http), mcp_tools(str(http.base_url.join("/mcp"))) as tools:
        Flock(agents=[FlockAgent("buyer", output="said", tools=tools)], model=model).run()
    assert json.loads(model.requests[1].messages[-1]["content"])["outputs"] == {"receipt": "pen 10"}
