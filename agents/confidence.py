"""How sure a model was of the agent that it named, from its tokens' log-probabilities."""

from __future__ import annotations

import math
import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any

_NAME_SO_FAR = re.compile(r'"next_agent":\s*"([^"]*)$')


def probability_of(chosen: str, names: Collection[str], tokens: Sequence[Mapping[str, Any]]) -> float | None:
    """The chance that it would write this name rather than another of `names`; None if there is no telling."""
    text = ""
    shares = []
    for token in tokens:
        if begun := _NAME_SO_FAR.search(text):
            options = {
                begun[1] + option["token"]: math.exp(option["logprob"])
                for option in (*token.get("top_logprobs", ()), token)
                if option["token"]
            }
            if any_name := _chance(options, names):
                shares.append(_chance(options, [chosen]) / any_name)
        text += token["token"]
    return round(math.prod(shares), 3) if shares else None


def _chance(options: Mapping[str, float], names: Collection[str]) -> float:
    closed = [f'{name}"' for name in names]
    return sum(
        chance
        for written, chance in options.items()
        if any(name.startswith(written) or written.startswith(name) for name in closed)
    )
