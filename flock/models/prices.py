"""Prices, from the table that LiteLLM ships, read without importing it."""

from __future__ import annotations

import functools
import json
import mmap
import re
from collections.abc import Mapping
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from flock.messages import Usage

_LONG_PROMPT_RATE = re.compile(r"input_cost_per_token(_above_(\d+)k_tokens)")


@dataclass(frozen=True, slots=True)
class Price:
    """US dollars per token."""

    input: float
    output: float
    cached: float
    tiers: tuple[tuple[int, Price], ...] = ()
    """Other prices for prompts above a number of tokens, longest first."""

    @classmethod
    def per_million(cls, input: float, output: float) -> Price:
        return cls(input / 1e6, output / 1e6, input / 1e6)

    def of(self, usage: Usage) -> float:
        for tokens, price in self.tiers:
            if usage.input_tokens > tokens:
                return price.of(usage)
        cached = min(usage.cached_tokens, usage.input_tokens)
        return (usage.input_tokens - cached) * self.input + cached * self.cached + usage.output_tokens * self.output


def listed_price(name: str) -> Price | None:
    entry = table_entry(name)
    if "input_cost_per_token" not in entry or "output_cost_per_token" not in entry:
        return None

    def price(suffix: str, tiers: tuple[tuple[int, Price], ...] = ()) -> Price:
        fresh = entry[f"input_cost_per_token{suffix}"]
        output = entry.get(f"output_cost_per_token{suffix}", entry["output_cost_per_token"])
        return Price(fresh, output, entry.get(f"cache_read_input_token_cost{suffix}", fresh), tiers)

    above = {int(found[2]) * 1000: found[1] for found in map(_LONG_PROMPT_RATE.fullmatch, entry) if found}
    return price("", tuple((tokens, price(above[tokens])) for tokens in sorted(above, reverse=True)))


@functools.lru_cache(maxsize=256)
def table_entry(name: str) -> Mapping[str, Any]:
    """What the table says of a model, or nothing. It lists some providers' models without their prefix."""
    provider, _, model = name.partition("/")
    if model and str((entry := _look_up(model)).get("litellm_provider")).partition("-")[0] == provider:
        return entry
    return _look_up(name)


def table_path() -> Path | None:
    spec = find_spec("litellm")
    path = Path(spec.origin).with_name("model_prices_and_context_window_backup.json") if spec and spec.origin else None
    return path if path and path.is_file() else None


def _look_up(key: str) -> Mapping[str, Any]:
    if (path := table_path()) is None:
        return {}
    # Parsing all five megabytes would add a third to the start-up time, so one entry is cut out.
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as table:
        if table[:7] != b'{\n    "':
            return dict(json.loads(table[:]).get(key, {}))
        heading = f"\n    {json.dumps(key)}: {{".encode()
        if (start := table.find(heading)) < 0:
            return {}
        text = table[start + len(heading) - 1 : table.find(b"\n    }", start) + 6].decode()
    return dict(json.JSONDecoder().raw_decode(text)[0])
