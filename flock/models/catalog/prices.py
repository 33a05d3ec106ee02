"""What a call costs."""

from __future__ import annotations

import re
from dataclasses import asdict, dataclass

from flock.messages import Usage
from flock.models.catalog.table import table_entry

_LONG_PROMPT_RATE = re.compile(r"input_cost_per_token(_above_(\d+)k_tokens)")


@dataclass(frozen=True, slots=True)
class Metered(Usage):
    """A call's usage as its provider reported it, before `Model` has priced it."""

    cost: float | None = None
    """What the provider says that it charged, if it says."""
    written_tokens: int = 0
    """The share of `input_tokens` that was written to the prompt cache."""
    long_written_tokens: int = 0
    """The share of `written_tokens` that is kept for the provider's longer, dearer period."""

    def __add__(self, other: Usage) -> Usage:
        total = Usage.__add__(self, other)
        if not isinstance(other, Metered):
            return total
        written = self.written_tokens + other.written_tokens
        long_written = self.long_written_tokens + other.long_written_tokens
        return Metered(**asdict(total), written_tokens=written, long_written_tokens=long_written)


@dataclass(frozen=True, slots=True)
class Price:
    """US dollars per token."""

    input: float
    output: float
    cached: float
    written: float
    long_written: float
    tiers: tuple[tuple[int, Price], ...] = ()
    """Other prices for prompts above a number of tokens, longest first."""

    @classmethod
    def per_million(cls, input: float, output: float) -> Price:
        """One price for all input, cached or not."""
        return cls(input / 1e6, output / 1e6, input / 1e6, input / 1e6, input / 1e6)

    def of(self, usage: Usage) -> float:
        """The dollars that these tokens cost."""
        for tokens, price in self.tiers:
            if usage.input_tokens > tokens:
                return price.of(usage)
        cached = min(usage.cached_tokens, usage.input_tokens)
        cost = (usage.input_tokens - cached) * self.input + cached * self.cached + usage.output_tokens * self.output
        if isinstance(usage, Metered) and usage.written_tokens:
            cost += usage.written_tokens * (self.written - self.input)
            cost += usage.long_written_tokens * (self.long_written - self.written)
        return cost


FREE = Price.per_million(0, 0)


def listed_price(name: str) -> Price | None:
    """The price in LiteLLM's table, if it has one."""
    entry = table_entry(name)
    output = entry.get("output_cost_per_token", 0.0 if entry.get("mode") == "embedding" else None)
    if "input_cost_per_token" not in entry or output is None:
        return None

    def price(tier: str, tiers: tuple[tuple[int, Price], ...] = ()) -> Price:
        fresh = entry[f"input_cost_per_token{tier}"]
        cached = entry.get(f"cache_read_input_token_cost{tier}", fresh)
        written = entry.get(f"cache_creation_input_token_cost{tier}") or fresh
        longer = (entry.get(f"cache_creation_input_token_cost_above_{hours}hr{tier}") for hours in (1, 12))
        long_written = next(filter(None, longer), written)
        return Price(fresh, entry.get(f"output_cost_per_token{tier}", output), cached, written, long_written, tiers)

    above = {int(found[2]) * 1000: found[1] for found in map(_LONG_PROMPT_RATE.fullmatch, entry) if found}
    return price("", tuple((tokens, price(above[tokens])) for tokens in sorted(above, reverse=True)))
