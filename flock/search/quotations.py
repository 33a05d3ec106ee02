"""The rule that a quotation stands in a passage that was retrieved."""

from __future__ import annotations

import json
import re
import unicodedata
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from flock.common.steps import walk
from flock.common.values import as_dict
from flock.errors import shorten
from flock.extend import FlockContext
from flock.messages import text_of
from flock.search.words import texts_in

_QUOTATION = re.compile(r'(?<!\w)"([^"]+)"|[“„]([^“”„]+)[”“]|«([^«»]+)»|「([^「」]+)」|(?<!\w)‘((?:[^‘’]|’(?=\w))++)’')
_ELLIPSIS = re.compile(r"\[?\.\.\.\]?")
_ALIKE = str.maketrans('‘’“”„«»"‐–—', "'" * 8 + "---", "*`\xad")


def quotation_rule(tool: str, field: str | None) -> Callable[..., str | None]:
    def quoted(result: Any, inputs: Any, context: FlockContext) -> str | None:
        outputs = as_dict(result)
        if field is None:
            quotations = ["".join(parts) for text in texts_in(outputs) for parts in _QUOTATION.findall(text)]
        elif field in outputs:
            quotations = texts_in(outputs[field])
        else:
            return f"There is no output {field!r} with a quotation."
        passages = [_plain(text) for text in _retrieved(tool, context)]
        for quotation in quotations:
            if not _stands_in(quotation, passages):
                return f"The quotation {shorten(quotation)!r} is in no passage that {tool} gave. Quote word for word."
        return None

    return quoted


def _stands_in(quotation: str, passages: list[str]) -> bool:
    """Letter case, line breaks and the shapes of marks may differ, and `...` may stand for words left out."""
    parts = [part for piece in _ELLIPSIS.split(_plain(quotation)) if (part := piece.strip(" '.,;:!?"))]
    # So that 30 days are not found in 130 days.
    patterns = [re.compile(rf"(?<![a-z0-9]){re.escape(part)}(?![a-z0-9]|(?<=\d)[.,]\d)") for part in parts]

    def holds(passage: str) -> bool:
        at = 0
        for pattern in patterns:
            if not (found := pattern.search(passage, at)):
                return False
            at = found.end()
        return True

    return not parts or any(map(holds, passages))


def _plain(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text).translate(_ALIKE).casefold().split())


def _retrieved(tool: str, context: FlockContext) -> Iterator[str]:
    """In this run, or in an earlier turn of its session. A caller's own messages prove nothing."""
    effects = (effect for step in walk([*context.history, context.step]) for effect in step.effects)
    results = [effect.result for effect in effects if effect.kind == "tool" and effect.name == tool]
    names: dict[str, str] = {}
    for message in [] if context.given_messages else context.messages:
        names |= {call["id"]: call["function"]["name"] for call in message.get("tool_calls") or ()}
        if names.get(message.get("tool_call_id", "")) == tool:
            results.append(text_of(message))
    for result in results:
        with suppress(ValueError, TypeError, KeyError):  # An error, or that nothing was found.
            yield from [passage["text"] for passage in json.loads(result)]
