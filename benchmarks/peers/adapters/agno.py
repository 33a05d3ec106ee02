"""Agno agents, and a workflow Loop for the hand-off."""

from ..task import INSTRUCTIONS, KEY, MODEL, answer_type, in_sequence, look_up
from . import openai_sdk


def connect(url, aiohttp=False):
    from agno.models.openai import OpenAIChat

    client = openai_sdk.connect(url, aiohttp) if aiohttp else None
    return OpenAIChat(id=MODEL, base_url=url, api_key=KEY, async_client=client)


def chain(model, length):
    from agno.agent import Agent

    def build(name):
        agent = Agent(name=name, model=model, instructions=INSTRUCTIONS, output_schema=answer_type(), telemetry=False)

        async def call(text):
            return (await agent.arun(text)).content

        return call

    return in_sequence([build(f"agent{i}") for i in range(length)])


def tool_loop(model):
    from agno.agent import Agent

    agent = Agent(model=model, instructions=INSTRUCTIONS, tools=[look_up], telemetry=False)

    async def run(text):
        return (await agent.arun(text)).content

    return run


def handoff(steps):
    from agno.workflow import Loop, Step, StepOutput, Workflow

    state = {"count": 0}

    def node(step_input):
        state["count"] += 1
        return StepOutput(content=state["count"])

    pair = [Step(name="ping", executor=node), Step(name="pong", executor=node)]
    loop = Loop(steps=pair, max_iterations=steps, end_condition=lambda outputs: outputs[-1].content >= steps)
    workflow = Workflow(steps=[loop], telemetry=False)

    def run():
        workflow.run("go")
        return state["count"]

    return run
