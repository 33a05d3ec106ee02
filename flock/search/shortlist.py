"""Narrows a router's candidates to those whose descriptions fit."""

from __future__ import annotations

from collections.abc import Mapping
from functools import lru_cache
from typing import Any
from weakref import WeakKeyDictionary

from flock.extend import FlockContext
from flock.search.catalogue import Catalogue
from flock.search.embedding import EmbedderChoice, Embedding
from flock.search.words import request_in

_MOST_OFFERS = 16


class Shortlister:
    def __init__(self, embedder: EmbedderChoice) -> None:
        self.choice = embedder
        self.embedding = Embedding(embedder)
        vectors: dict[str, bytes | None] = {}
        # Which agents are ready may differ from run to run.
        self._catalogue = lru_cache(_MOST_OFFERS)(lambda *offer: Catalogue(dict(offer), self.embedding, vectors))

    async def shortlist(self, offer: Mapping[str, str], values: Any, count: int, context: FlockContext) -> list[str]:
        """It is recorded, so a resume shows the model the same ones. Without a text to go by, all are kept."""
        if len(offer) <= count or not (request := request_in(values)):
            return list(offer)
        catalogue = self._catalogue(*offer.items())
        found = await context.recorded(
            "shortlist", {"query": request}, lambda: catalogue.search(request, count, context), read_only=True
        )
        return list(dict.fromkeys([*found, *offer]))[:count]


_by_router: WeakKeyDictionary[Any, Shortlister] = WeakKeyDictionary()


def shortlister_of(router: Any, embedder: EmbedderChoice) -> Shortlister:
    """It is kept apart from the router, which is copied, compared and saved by its settings."""
    if (known := _by_router.get(router)) is None or known.choice is not embedder:
        known = _by_router[router] = Shortlister(embedder)
    return known
