"""The task that every adapter performs."""

import functools
import os

MODEL = "gpt-4o-mini"
CLAUDE = "claude-sonnet-4-5"
GEMINI = "gemini-2.5-flash"
KEY = "mock"
INSTRUCTIONS = "Classify the support ticket."
TICKET = "My invoice for March was charged twice. Please refund one payment."
KILOBYTES = []
TOOL_TURNS = 10


@functools.cache
def answer_type():
    from pydantic import BaseModel

    class Answer(BaseModel):
        label: str
        score: float
        urgent: bool

    return Answer


def messages(text):
    return [{"role": "system", "content": INSTRUCTIONS}, {"role": "user", "content": text}]


async def look_up(key: str) -> str:
    """Look a ticket up."""
    return key + "x"


def kilobyte():
    """Random text, which is remembered so that the worker can look for it on disk."""
    KILOBYTES.append(os.urandom(512).hex())
    return KILOBYTES[-1]


def in_sequence(calls):
    """Chain typed calls, each reading the label from the one before."""

    async def run(text):
        for call in calls:
            text = (await call(text)).label
        return text

    return run
