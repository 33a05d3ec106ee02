"""Rough token counts, for `tpm` before a call and for servers that report no usage."""

from __future__ import annotations

import math

from flock.messages import Reply, Request
from flock.models.adapting.content import parts_of

_CHARACTERS_PER_TOKEN = 4
_TOKENS_PER_ATTACHMENT = 1000


def estimate_input(request: Request) -> int:
    characters = sum(len(str(schema.json)) for schema in (request.schema, *request.tools) if schema)
    attachments = 0
    for message in request.messages:
        for part in parts_of(message.get("content")):
            characters += len(part.get("text", ""))
            attachments += "text" not in part
        characters += len(str(message.get("tool_calls") or ""))
    return math.ceil(characters / _CHARACTERS_PER_TOKEN) + attachments * _TOKENS_PER_ATTACHMENT


def estimate_output(reply: Reply) -> int:
    characters = len(reply.text) + sum(len(call.name + call.arguments) for call in reply.tool_calls)
    return math.ceil(characters / _CHARACTERS_PER_TOKEN)
