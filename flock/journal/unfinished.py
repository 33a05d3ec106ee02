"""What a run that did not finish has done, so that whatever follows it neither repeats nor overlooks that."""

from __future__ import annotations

import json
from collections.abc import Iterable, Sequence

from flock.engine.llm.prompts import as_plain, user_content, without_background
from flock.journal.codec import Decoder
from flock.journal.history import History, Record
from flock.journal.records import Body, key_digest, read_effect
from flock.messages import Message
from flock.results import Question

_UNKNOWN = "The call was interrupted and not repeated; its result is unknown."


def tool_calls_in(records: Iterable[Record], decoder: Decoder) -> list[Body]:
    """The record of each tool call that was made or begun."""
    calls: dict[str, Body] = {}
    for kind, address, _, body in records:
        if kind in ("tool", "mark") and body.get("key", True):
            key = body.get("key") or key_digest([body["name"], decoder.lenient.fields(body["request"])])
            calls[address.partition("!")[0]] = body | {"key": key} | ({"result": _UNKNOWN} if kind == "mark" else {})
    return list(calls.values())


def as_messages(calls: Sequence[Body], decoder: Decoder) -> list[Message]:
    messages: list[Message] = []
    for number, body in enumerate(calls):
        effect, id = read_effect("tool", "", body, decoder.lenient), f"call{body['key'][:4]}{number}"
        function = {"name": effect.name, "arguments": json.dumps(as_plain(effect.request))}
        content = effect.result if isinstance(effect.result, str | list) else json.dumps(as_plain(effect.result))
        messages += [
            {
                "role": "assistant",
                "content": None,
                "tool_calls": [{"id": id, "type": "function", "function": function}],
            },
            {"role": "tool", "tool_call_id": id, "content": content},
        ]
    return messages


def unfinished_turn(history: History, decoder: Decoder, withdrawn: Sequence[Question] = ()) -> list[Message]:
    """Nothing, unless a tool has acted or a question was open."""
    calls = [call for call in tool_calls_in(history.records, decoder) if not call["name"].startswith("transfer_to_")]
    if not (calls or withdrawn):
        return []
    asked = "; ".join(question.question for question in withdrawn)
    ending = f"This question was withdrawn, so nothing was done about it: {asked}" if asked else "It was cut short."
    said = {"role": "assistant", "content": f"[This turn has no answer. {ending}]"}
    return [_user_message(history, decoder), *as_messages(calls, decoder), said]


def _user_message(history: History, decoder: Decoder) -> Message:
    """As the model that asked for tools was shown it, since an agent ahead of that may have redacted it."""
    for kind, address, _, body in history.records:
        if kind == "model" and address.count("/") == 1 and "tool_calls" in body["reply"]:
            prompt = read_effect(kind, address, body, decoder).request.messages
            if shown := next((message for message in reversed(prompt) if message["role"] == "user"), None):
                return without_background(shown)
    return {"role": "user", "content": user_content(decoder.fields(history.input))}
