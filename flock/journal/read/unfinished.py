"""What a run that did not finish has done, so that whatever follows it neither repeats nor overlooks that."""

from __future__ import annotations

import json
from collections.abc import Iterable, Sequence
from dataclasses import replace

from flock.common.values import as_plain
from flock.engine.llm.prompts import user_content, without_background
from flock.journal.format.codec import Decoder
from flock.journal.format.encoding import is_exact, key_digest, read_effect
from flock.journal.format.records import MarkRecord, ModelRecord, Record, ToolRecord
from flock.journal.read.log import RunLog
from flock.messages import Message
from flock.results import Question

_UNKNOWN = "The call was interrupted and not repeated; its result is unknown."


def tool_calls_in(records: Iterable[Record], decoder: Decoder) -> list[ToolRecord]:
    """The record of each tool call that was made or begun."""
    calls: dict[str, ToolRecord] = {}
    for record in records:
        if isinstance(record, ToolRecord) and is_exact(record):
            key = record.key or key_digest([record.name, decoder.lenient.fields(record.request)])
            result = _UNKNOWN if isinstance(record, MarkRecord) else record.result
            calls[record.address.call] = replace(record, key=key, is_keyed=True, result=result)
    return list(calls.values())


def as_messages(calls: Sequence[ToolRecord], decoder: Decoder) -> list[Message]:
    messages: list[Message] = []
    for number, record in enumerate(calls):
        effect = read_effect(record, decoder.lenient)
        function = {"name": effect.name, "arguments": json.dumps(as_plain(effect.request))}
        call = {"id": f"call{str(record.key)[:4]}{number}", "type": "function", "function": function}
        content = effect.result if isinstance(effect.result, str | list) else json.dumps(as_plain(effect.result))
        messages.append({"role": "assistant", "content": None, "tool_calls": [call]})
        messages.append({"role": "tool", "tool_call_id": call["id"], "content": content})
    return messages


def unfinished_turn(log: RunLog, withdrawn: Sequence[Question] = ()) -> list[Message]:
    """Nothing, unless a tool has acted or a question was open."""
    calls = [call for call in tool_calls_in(log.records, log.decoder) if not call.is_transfer]
    if not (calls or withdrawn):
        return []
    asked = "; ".join(question.question for question in withdrawn)
    ending = f"This question was withdrawn, so nothing was done about it: {asked}" if asked else "It was cut short."
    said = {"role": "assistant", "content": f"[This turn has no answer. {ending}]"}
    return [_user_message(log), *as_messages(calls, log.decoder), said]


def _user_message(log: RunLog) -> Message:
    """As the model that asked for tools was shown it, since an agent ahead of that may have redacted it."""
    for record in log.records:
        if isinstance(record, ModelRecord) and record.address.parent.is_top and record.address.role == "agent":
            effect = read_effect(record, log.decoder)
            shown = [message for message in effect.request.messages if message["role"] == "user"]
            if effect.result.tool_calls and shown:
                return without_background(shown[-1])
    return {"role": "user", "content": user_content(log.input)}
