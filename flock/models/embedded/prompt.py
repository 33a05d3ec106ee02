"""A conversation in the shape that a chat template can render. Every template can render plain text."""

from __future__ import annotations

from flock.common.values import only, without_empty
from flock.errors import ModelError
from flock.messages import Message, Request, ToolCall
from flock.models.adapting.content import attachments_of, text_of
from flock.models.embedded.tool_calls import ONE_LIST, CallFormat, calls_in, describe_tools


def native_messages(request: Request) -> list[Message]:
    """For a template that writes tool calls and their results itself."""
    return [
        without_empty(only(message, ("role", "tool_calls", "tool_call_id")))
        | ({"role": "system"} if message["role"] == "developer" else {})
        | {"content": _text(message)}
        for message in request.messages
    ]


def plain_messages(request: Request, calls_as: CallFormat = ONE_LIST) -> list[Message]:
    turns: list[Message] = []

    def say(role: str, text: str) -> None:
        if turns and turns[-1]["role"] == role:  # Many templates insist that the roles alternate.
            turns[-1]["content"] += f"\n\n{text}"
        else:
            turns.append({"role": role, "content": text})

    calls: dict[str, ToolCall] = {}
    for message in request.messages:
        text = _text(message)
        if message["role"] == "tool":
            call = calls.get(message.get("tool_call_id", ""))
            source = f"{call.name}({call.arguments})" if call else "The tool"
            say("user", f"{source} returned: {text}")
        elif made := calls_in(message):
            calls.update({call.id: call for call in made})
            if request.tools:  # With none on offer, earlier calls would only invite imitation.
                say("assistant", calls_as.write(made))
        else:
            say("system" if message["role"] == "developer" else message["role"], text)

    if request.messages and request.messages[-1]["role"] == "tool":
        say("user", "Now tell me the answer in plain words, based on what was returned.")
    if request.tools and calls_as is ONE_LIST:
        system = [turns.pop(0)["content"]] if turns and turns[0]["role"] == "system" else []
        turns.insert(0, {"role": "system", "content": "\n\n".join([*system, describe_tools(request.tools)])})
    return turns


def _text(message: Message) -> str:
    content = message.get("content")
    for part in attachments_of(content):
        kind = {"image_url": "an image", "file": "a PDF or other file"}.get(part["type"], part["type"])
        raise ModelError(f"this model reads only text, but was given {kind}.")
    return text_of(content)
