"""Pydantic AI agents with the default tool output, and pydantic-graph, which has no checkpointer."""

from types import SimpleNamespace

from ..task import INSTRUCTIONS, KEY, MODEL, answer_type, in_sequence, look_up
from . import openai_sdk


def connect(url, aiohttp=False):
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    if aiohttp:
        return OpenAIChatModel(MODEL, provider=OpenAIProvider(openai_client=openai_sdk.connect(url, aiohttp)))
    return OpenAIChatModel(MODEL, provider=OpenAIProvider(base_url=url, api_key=KEY))


def chain(model, length):
    from pydantic_ai import Agent

    def build(name):
        agent = Agent(model, name=name, instructions=INSTRUCTIONS, output_type=answer_type())

        async def call(text):
            return (await agent.run(text)).output

        return call

    return in_sequence([build(f"agent{i}") for i in range(length)])


def tool_loop(model):
    from pydantic_ai import Agent

    agent = Agent(model, instructions=INSTRUCTIONS, tools=[look_up])

    async def run(text):
        return (await agent.run(text)).output

    return run


def handoff(steps):
    from pydantic_graph import GraphBuilder

    g = GraphBuilder(state_type=SimpleNamespace, output_type=int)

    async def count(ctx) -> int:
        ctx.state.count += 1
        return ctx.state.count

    ping, pong = g.step(count, node_id="ping"), g.step(count, node_id="pong")
    again = g.match(int, matches=lambda n: n < steps).to(ping)
    g.add(
        g.edge_from(g.start_node).to(ping),
        g.edge_from(ping).to(pong),
        g.edge_from(pong).to(g.decision().branch(again).branch(g.match(int).to(g.end_node))),
    )
    graph = g.build()
    return lambda: graph.run_sync(state=SimpleNamespace(count=0))
