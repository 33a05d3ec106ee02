"""Embedding models behind LiteLLM."""

from __future__ import annotations

import functools
from typing import Any

from flock.common.threads import in_thread
from flock.common.values import batches
from flock.messages import Usage
from flock.models.calling.failures import Failure
from flock.models.calling.retries import retry
from flock.models.catalog.prices import listed_price
from flock.models.catalog.tokens import estimate_text
from flock.models.keys import key_for_litellm
from flock.models.litellm_bridge import load_litellm, translated

_BATCH = 96
"""The most that Cohere takes at once; the other large providers take more."""
_MAX_RETRIES = 2
_TIMEOUT = 120.0


async def embed_hosted(
    name: str, texts: list[str], api_base: str | None, api_key: str | None
) -> tuple[list[Any], Usage]:
    litellm = await in_thread(load_litellm)
    api_key = key_for_litellm(litellm, name, api_base, api_key, embeds=True)
    options = {"api_base": api_base, "api_key": api_key, "timeout": _TIMEOUT, "num_retries": 0, "max_retries": 0}

    async def attempt(batch: list[str], _: Failure | None) -> Any:
        return await translated(litellm.aembedding(model=name, input=batch, **options))

    vectors = []
    total = Usage()
    price = listed_price(name)
    for batch in batches(texts, _BATCH):
        response = await retry(name, _MAX_RETRIES, functools.partial(attempt, batch))
        vectors += [row["embedding"] for row in sorted(response.data, key=lambda row: row["index"])]
        tokens = getattr(response.usage, "prompt_tokens", 0) or sum(map(estimate_text, batch))
        total += Usage(1, tokens, cost=price.of(Usage(1, tokens)) if price else None)
    return vectors, total
