"""A session's earlier turns, as the agents of one run see them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from flock.engine.llm.prompts import as_text, user_content
from flock.messages import Message
from flock.results import Run

if TYPE_CHECKING:
    from flock.engine.run.active_step import ActiveStep

Turn = Sequence[Message]
"""The user's message, any tool calls with their results, and the answer."""

TOOL_MESSAGES = "flock.tool_messages"
"""The variable that collects a turn's tool calls and results."""

# Fewer than most text has, and a share that leaves room for the reply and the tools.
_CHARACTERS_PER_TOKEN = 3
_SHARE_OF_CONTEXT = 0.75


def turns_seen_by(active: ActiveStep) -> Sequence[Turn] | None:
    """An agent that another one calls gets its task, not the conversation."""
    return None if active.scope.caller else active.scope.run.turns


def active_agents(start: str, run: Run) -> list[str]:
    """Only a choice passes the floor on. A fixed route leads to a stage of the same answer."""
    return [start, *(step.hand_off.next_agent for step in run.steps if step.hand_off.decided_by)]


def turn_of(input: Mapping[str, Any], run: Run) -> Turn:
    # An agent ahead of the first model may have redacted the message.
    shown = next((step.inputs for step in run.steps if step.usage.calls or step.cache), input)
    said = {name: value for name, value in shown.items() if name in input} or shown
    messages: list[Message] = [{"role": "user", "content": user_content(said)}, *run.state.get(TOOL_MESSAGES, ())]
    outputs = run.steps[-1].outputs if run.steps else None
    return [*messages, {"role": "assistant", "content": as_text(outputs)}] if outputs else messages


def latest_that_fit(turns: Sequence[Turn], others: Sequence[Message], context_tokens: int) -> list[Message]:
    """Whole turns only, so that no tool result is parted from its call."""
    room = context_tokens * _SHARE_OF_CONTEXT * _CHARACTERS_PER_TOKEN - _size(others)
    kept = 0
    while kept < len(turns) and (room := room - _size(turns[-1 - kept])) >= 0:
        kept += 1
    return [message for turn in turns[len(turns) - kept :] for message in turn]


def _size(messages: Sequence[Message]) -> int:
    total = 0
    for message in messages:
        content = message.get("content") or ""
        text = content if isinstance(content, str) else "".join(part.get("text", "") for part in content)
        total += len(text.encode(errors="replace")) + len(str(message.get("tool_calls", ""))) + 12
    return total
