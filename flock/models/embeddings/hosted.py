"""Embedding models behind LiteLLM."""

from __future__ import annotations

import functools
from typing import Any

from flock.common.threads import in_thread
from flock.models.failures import Failure
from flock.models.litellm_bridge import load_litellm, translated
from flock.models.retries import retry

_BATCH = 96
"""The most that Cohere takes at once; the other large providers take more."""
_MAX_RETRIES = 2
_TIMEOUT = 120.0


async def embed_hosted(name: str, texts: list[str], api_base: str | None, api_key: str | None) -> list[Any]:
    litellm = await in_thread(load_litellm)
    options = {"api_base": api_base, "api_key": api_key, "timeout": _TIMEOUT, "num_retries": 0, "max_retries": 0}

    async def attempt(batch: list[str]) -> Any:
        return await translated(litellm.aembedding(model=name, input=batch, **options))

    vectors = []
    for at in range(0, len(texts), _BATCH):
        ask = functools.partial(attempt, texts[at : at + _BATCH])
        try:
            response = await ask()
        except Failure as failure:
            response = await retry(name, _MAX_RETRIES, failure, ask)
        vectors += [row["embedding"] for row in sorted(response.data, key=lambda row: row["index"])]
    return vectors
