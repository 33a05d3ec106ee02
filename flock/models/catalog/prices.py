"""What a call costs."""

from __future__ import annotations

import math
import re
from dataclasses import asdict, dataclass, replace
from datetime import UTC, datetime

from flock.messages import Usage
from flock.models.catalog.table import Entry, table_entry

_INPUT = "input_cost_per_token"
_OUTPUT = "output_cost_per_token"
_WRITTEN = "cache_creation_input_token_cost"
_LONG_PROMPT_RATE = re.compile(r"input_cost_per_token(_above_(\d+)k_tokens)")
_LISTED_AS = {"batch": "batches", "fast": "priority"}


@dataclass(frozen=True, slots=True)
class Metered(Usage):
    """A call's usage as its provider reported it, before `Model` has priced it."""

    cost: float | None = None
    """What the provider says that it charged, if it says."""
    written_tokens: int = 0
    """The share of `input_tokens` that was written to the prompt cache."""
    long_written_tokens: int = 0
    """The share of `written_tokens` that is kept for the provider's longer, dearer period."""
    tier: str | None = None
    """The service tier that was used, such as `priority`, `flex` or `batch`."""
    options: tuple[str | None, ...] = ()
    """What else may multiply the price, such as Claude's speed and region."""

    def __add__(self, other: Usage) -> Usage:
        total = Usage.__add__(self, other)
        if not isinstance(other, Metered):
            return total
        written = self.written_tokens + other.written_tokens
        long_written = self.long_written_tokens + other.long_written_tokens
        return replace(self, **asdict(total), written_tokens=written, long_written_tokens=long_written)


class Price:
    """US dollars per token, in the words of LiteLLM's table."""

    def __init__(self, entry: Entry) -> None:
        self._ranges = {rates["range"][0]: rates for rates in entry.get("tiered_pricing", ()) if _INPUT in rates}
        """The rates for prompts above each number of tokens."""
        for found in filter(None, map(_LONG_PROMPT_RATE.fullmatch, entry)):
            rates = {name.replace(found[1], ""): rate for name, rate in entry.items() if found[1] in name}
            self._ranges.setdefault(int(found[2]) * 1000, rates)
        self._entry = entry

    @classmethod
    def per_million(cls, input: float, output: float) -> Price:
        """One price for all input, cached or not."""
        return cls({_INPUT: input / 1e6, _OUTPUT: output / 1e6})

    def of(self, usage: Usage) -> float:
        """The dollars that these tokens cost."""
        used = usage if isinstance(usage, Metered) else Metered(**asdict(usage))
        in_range = self._ranges.get(max((above for above in self._ranges if above < used.input_tokens), default=0), {})
        tier = _LISTED_AS.get(str(used.tier), used.tier)

        def rate(name: str, otherwise: float) -> float:
            for rates in (in_range, self._entry):
                if (found := rates.get(f"{name}_{tier}")) is not None:
                    return float(found)
                if (found := rates.get(name)) is not None:
                    return float(found) / (2 if tier == "batches" else 1)
            return otherwise

        fresh = rate(_INPUT, 0)
        cached = min(used.cached_tokens, used.input_tokens)
        cost = (used.input_tokens - cached) * fresh + cached * rate("cache_read_input_token_cost", fresh)
        cost += used.output_tokens * rate(_OUTPUT, 0)
        if used.written_tokens:
            written = rate(_WRITTEN, 0) or fresh
            long_written = rate(f"{_WRITTEN}_above_1hr", 0) or rate(f"{_WRITTEN}_above_12hr", written)
            cost += used.written_tokens * (written - fresh) + used.long_written_tokens * (long_written - written)
        multipliers = self._entry.get("provider_specific_entry", {})
        return cost * float(math.prod(multipliers.get(option, 1) for option in used.options))


FREE = Price({})


def listed_price(name: str) -> Price | None:
    """The price in LiteLLM's table, if it has one."""
    entry = table_entry(name)
    for change in entry.get("scheduled_pricing", ()):
        if change["effective_at"] <= datetime.now(UTC).isoformat():
            entry = {**entry, **change}
    rates = (entry.get("tiered_pricing") or [entry])[0]
    return Price(entry) if _INPUT in rates and (_OUTPUT in rates or entry.get("mode") == "embedding") else None
