"""A request's instructions as they were rendered, without what changes from run to run and is no rule."""

from __future__ import annotations

import re
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta

from flock.extend import FlockContext, answer_format, fill
from flock.messages import Message, Request, text_of
from flock.models.cascade.shape import shape_of

_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}\.?"
_WEEKDAY = r"(?:mon|tue|wed|thu|fri|sat|sun)[a-z]{0,6},? "
_DAY = r"\d\d?(?:st|nd|rd|th|\.)?"
_DATE = rf"\d{{1,4}}[-/.]\d\d?[-/.]\d{{1,4}}|(?:{_DAY} (?:of )?{_MONTH}|{_MONTH} +{_DAY}(?![\d:]))(?:,? \d{{4}})?"
_TIME = r"\d\d?:\d\d(?::\d\d(?:\.\d+)?)?(?: ?[ap]m\b)?(?:Z|[+-]\d\d:?\d\d)?"
_MOMENT = re.compile(
    rf"\b(?:(?:{_TIME}(?:,| on)? )?(?:{_WEEKDAY})?(?:{_DATE})(?:(?:T|,? | at ){_TIME}(?: \d{{4}})?)?|{_TIME})",
    re.IGNORECASE,
)
_NAMES_THE_PRESENT = re.compile(
    r"(?:\b(?:today(?:'s date)?|now|currently|current[a-z ]{0,20}(?:date|time|timestamp))"
    r"|(?:^|[.\n] *|\bthe )(?:date|time|date and time))(?: is|'s)?[\s:,(=]*\Z",
    re.IGNORECASE,
)
_LOOKBACK = 60
_PLACEHOLDER = re.compile(r"\{[\w.-]+\}")


def rendered(request: Request, context: FlockContext) -> list[str]:
    """The system messages without the present date and time, the run's id, and an agent's only input."""
    texts = [text_of(message) for message in request.messages if message.get("role") == "system"]
    description = context.agent.description
    if "{" in description and len(context.inputs) == 1:  # That input is the request itself, which every stage reads.
        texts = [text.replace(fill(description, context.inputs), description, 1) for text in texts]
    if any(context.run_id in text for text in texts):
        texts = [re.sub(rf"(?<![\w-]){re.escape(context.run_id)}(?![\w-])", "<run>", text) for text in texts]
    return [_undated(text) for text in texts]


def undated(messages: Sequence[Message]) -> list[Message]:
    """The messages, with instructions that will read the same tomorrow."""
    return [m | {"content": _undated(text_of(m))} if m.get("role") == "system" else m for m in messages]


def follows_from_template(instructions: list[str], request: Request, context: FlockContext) -> bool:
    """Whether every request of this template is known to have these instructions."""
    agent = context.agent
    if not request.template:
        return True
    if context.asker not in ("agent", "tool") or shape_of(request.schema).is_route:
        return not _PLACEHOLDER.search(str(request.template))
    parts = [agent.description, agent.output_signature and answer_format(agent.output_signature)]
    declared = _undated("\n\n".join(part for part in parts if part))
    return not callable(agent.instructions) and "".join(instructions) == declared


def _undated(text: str) -> str:
    """Any other date or time stays, since it may be a rule, such as a deadline or a closing hour."""

    def replacement(found: re.Match[str]) -> str:
        is_named = _NAMES_THE_PRESENT.search(text, max(found.start() - _LOOKBACK, 0), found.start())
        return "<now>" if is_named or _is_now(found[0]) else found[0]

    return _MOMENT.sub(replacement, text)


def _is_now(moment: str) -> bool:
    """Whether it is today's date in some time zone, or this minute here or in UTC."""
    now = datetime.now(UTC)
    numbers = set(map(int, re.findall(r"\d+", moment)))
    for day in (now - timedelta(hours=12), now, now + timedelta(hours=14)):
        if {day.year, day.day} <= numbers and (day.month in numbers or f"{day:%b}" in moment):
            return True
    return moment.startswith((f"{now:%H:%M}", f"{now.astimezone():%H:%M}"))
