"""The OpenAI Agents SDK over chat completions. It has no plain-function nodes."""

from ..task import INSTRUCTIONS, MODEL, answer_type, in_sequence, look_up
from . import openai_sdk


def connect(url, aiohttp=False):
    from agents import OpenAIChatCompletionsModel

    return OpenAIChatCompletionsModel(MODEL, openai_sdk.connect(url, aiohttp))


def chain(model, length):
    from agents import Agent, Runner

    def build(name):
        agent = Agent(name=name, model=model, instructions=INSTRUCTIONS, output_type=answer_type())

        async def call(text):
            return (await Runner.run(agent, text)).final_output

        return call

    return in_sequence([build(f"agent{i}") for i in range(length)])


def tool_loop(model):
    from agents import Agent, Runner, function_tool

    agent = Agent(name="agent", model=model, instructions=INSTRUCTIONS, tools=[function_tool(look_up)])

    async def run(text):
        return (await Runner.run(agent, text, max_turns=20)).final_output

    return run
