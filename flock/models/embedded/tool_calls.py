"""Tool calls as text, in the `<tool_call>` format that SmolLM2 was trained on."""

from __future__ import annotations

import json
import secrets
from collections.abc import Iterable, Sequence

from flock.messages import Message, Schema, ToolCall
from flock.models.embedded.grammar import grammar, json_rule

OPEN, CLOSE = "<tool_call>", "</tool_call>"
TAG_START = "<tool_"
"""Also catches the `<tool_response>` that the model sometimes makes up."""
MAX_CALLS_AT_ONCE = 8


def describe_tools(tools: Sequence[Schema]) -> str:
    offered = [{"name": tool.name, "description": tool.description, "parameters": tool.json} for tool in tools]
    return (
        "You have access to the following tools:\n"
        f"<tools>{json.dumps(offered, ensure_ascii=False)}</tools>\n\n"
        "To use tools, reply in this format and with nothing else:\n"
        f'{OPEN}[{{"name": "tool_name", "arguments": {{"argument": "value"}}}}]{CLOSE}\n'
        "Use a tool whenever one can help. "
        "Once you have the results, or if no tool fits, answer in plain text."
    )


def calls_grammar(tools: Sequence[Schema]) -> str:
    openings = [json.dumps(f'{{"name": {json.dumps(tool.name)}, "arguments": ') for tool in tools]
    return grammar(
        f'start: "{OPEN}[" call (", " call){{0,{MAX_CALLS_AT_ONCE - 1}}} "]{CLOSE}"',
        "call: " + " | ".join(f'{opening} arguments_{index} "}}"' for index, opening in enumerate(openings)),
        *(json_rule(f"arguments_{index}", tool.json) for index, tool in enumerate(tools)),
    )


def read_calls(text: str) -> list[ToolCall]:
    return [
        ToolCall(f"call_{secrets.token_hex(6)}", call["name"], json.dumps(call["arguments"], ensure_ascii=False))
        for call in json.loads(text.removeprefix(OPEN).removesuffix(CLOSE))
    ]


def write_calls(calls: Iterable[ToolCall]) -> str:
    written = (f'{{"name": {json.dumps(call.name)}, "arguments": {call.arguments}}}' for call in calls)
    return f"{OPEN}[{', '.join(written)}]{CLOSE}"


def calls_in(message: Message) -> list[ToolCall]:
    return [
        ToolCall(call["id"], call["function"]["name"], call["function"]["arguments"])
        for call in message.get("tool_calls") or ()
    ]


def without_repeats(calls: Iterable[ToolCall], messages: Sequence[Message]) -> tuple[ToolCall, ...]:
    """The calls not yet made since the user last spoke. A small model repeats itself when it is done."""
    made: set[tuple[str, str]] = set()
    for message in reversed(messages):
        if message["role"] == "user":
            break
        made.update((call.name, call.arguments) for call in calls_in(message))
    distinct = {(call.name, call.arguments): call for call in calls}
    return tuple(call for key, call in distinct.items() if key not in made)
