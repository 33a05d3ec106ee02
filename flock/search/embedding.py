"""Which embedder a search uses, and how its calls count in a run."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from typing import Any, Literal

from flock.common.extras import needs
from flock.extend import FlockContext
from flock.models.embeddings import DEFAULT_EMBEDDER, Embedder, Kind, Vectors, resolve_embedder

EmbedderChoice = str | Embedder | Callable[[list[str]], Any] | Literal[False] | None


class Embedding:
    """An embedder, or the lack of one. A vector is stored as little-endian 32-bit floats."""

    def __init__(self, choice: EmbedderChoice) -> None:
        self.embedder = None if choice is False else resolve_embedder(choice)
        if not choice and self.embedder and self.embedder.name == DEFAULT_EMBEDDER and self.embedder.missing():
            warnings.warn(f"Searching by keyword alone. Searching by meaning {needs('local')}", stacklevel=3)
            self.embedder = None
        self.name = " at ".join(filter(None, self.embedder.identity().values())) if self.embedder else ""
        """Vectors can be compared only if this is the same."""

    @property
    def max_calls(self) -> int | None:
        """For the check: how many calls one search may add to a run's usage."""
        return None if self.embedder and self.embedder.is_hosted else 0

    async def of_all(
        self, texts: Sequence[str], context: FlockContext | None, kind: Kind = "document"
    ) -> Sequence[bytes | None]:
        embedder = self.embedder
        if not (embedder and texts):
            return [None] * len(texts)
        if context and embedder.is_hosted:
            vectors = await context.paid(embedder, lambda: embedder.embed_with_usage(texts, kind))
        else:
            vectors = await embedder.embed_async(texts, kind)
        return [vector.astype("<f4").tobytes() for vector in vectors]

    async def of(self, text: str, context: FlockContext | None, kind: Kind = "query") -> bytes | None:
        return (await self.of_all([text], context, kind))[0] if text.strip() else None


def matrix(vectors: Sequence[bytes]) -> Vectors:
    import numpy as np

    return np.frombuffer(b"".join(vectors), "<f4").reshape(len(vectors), -1)
