"""Which embedder a search uses, and how its calls count in a run."""

from __future__ import annotations

import asyncio
import time
import warnings
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, Literal

from flock.common.extras import needs
from flock.common.redaction import digest
from flock.common.threads import in_thread
from flock.errors import FlockError, ModelError
from flock.extend import FlockContext
from flock.models.embeddings import DEFAULT_EMBEDDER, Embedder, Kind, Vectors, resolve_embedder
from flock.models.litellm_bridge import load_litellm

EmbedderChoice = str | Embedder | Callable[[list[str]], Any] | Literal[False] | None
_PATIENCE = 30
"""The seconds that a search waits for a hosted embedder."""
_REST = 4
"""After a failure, searches do without the embedder for so many times as long as it took to fail."""


class Embedding:
    """An embedder, or the lack of one. A vector is stored as little-endian 32-bit floats."""

    def __init__(self, choice: EmbedderChoice) -> None:
        self.embedder = None if choice is False else resolve_embedder(choice)
        if not choice and self.embedder and self.embedder.name == DEFAULT_EMBEDDER and self.embedder.missing():
            warnings.warn(f"Searching by keyword alone. Searching by meaning {needs('local')}", stacklevel=3)
            self.embedder = None
        self.name = " at ".join(filter(None, self.embedder.identity().values())) if self.embedder else ""
        """Vectors can be compared only if this is the same."""
        self.is_hosted = bool(self.embedder and self.embedder.is_hosted)
        self.max_calls = None if self.is_hosted else 0
        """For the check: how many calls one search may add to a run's usage."""
        self.refused: dict[str, str] = {}
        """Why the embedder would not take a document, by the digest of its text. This process sends none again."""
        self._rests_until = 0.0

    async def of_all(
        self, texts: Sequence[str], context: FlockContext | None, kind: Kind = "document"
    ) -> Sequence[bytes | None]:
        if not (self.embedder and texts):
            return [None] * len(texts)
        return _packed(await self.embedder.embed_async(texts, kind, context=context))

    async def documents(self, texts: Sequence[str], context: FlockContext | None) -> AsyncIterator[dict[str, bytes]]:
        """Vectors by their texts, a request at a time. Texts that the embedder refuses are left out."""
        is_working = False

        async def refuse(text: str, error: ModelError) -> None:
            nonlocal is_working
            if not is_working:  # This raises if it refuses every text, which is then no fault of this one.
                await self.of_all(["test"], context)
                is_working = True
            self.refused[digest(text)] = str(error)

        if self.embedder and (wanted := [text for text in texts if digest(text) not in self.refused]):
            async for batch, vectors in self.embedder.by_request(wanted, "document", context, refuse):
                yield dict(zip(batch, _packed(vectors), strict=True))

    async def fill(self, vectors: dict[str, bytes | None], texts: Sequence[str], context: FlockContext | None) -> None:
        """Add the documents that `vectors` lacks. What has come before a failure stays."""
        new = [text for text in texts if text not in vectors]

        async def embed() -> Sequence[bytes | None]:
            async for found in self.documents(new, context):
                vectors.update(found)
            return [vectors.get(text) for text in new]

        vectors.update(zip(new, await self._cached(new, context, "document", embed), strict=True))

    async def _cached(
        self,
        texts: Sequence[str],
        context: FlockContext | None,
        kind: Kind,
        work: Callable[[], Awaitable[Sequence[bytes | None]]],
    ) -> Sequence[bytes | None]:
        """For vectors that no index keeps. The step cache keeps those that were paid for."""
        if not (context and texts and self.is_hosted):
            return await work()

        async def embed() -> dict[str, Any]:
            return {"vectors": await work()}

        key = {"inputs": texts, "embedder": self.name, "kind": kind}
        return (await context.cached(key, embed))["vectors"]  # type: ignore[no-any-return]

    async def if_up(
        self, texts: Sequence[str], context: FlockContext | None, kind: Kind = "query"
    ) -> Sequence[bytes | None]:
        """The vectors of a few short texts, or None for each while the embedder is down."""
        if self.is_hosted:
            await in_thread(load_litellm)  # That takes seconds, which are not the embedder's.
        started = time.monotonic()
        with self.or_keywords(context):
            if started < self._rests_until:
                raise ModelError("it was down a moment ago")
            async with asyncio.timeout(_PATIENCE if self.is_hosted else None):
                return await self._cached(texts, context, kind, partial(self.of_all, texts, context, kind))
        self._rests_until = max(self._rests_until, started + _REST * (time.monotonic() - started))
        return [None] * len(texts)

    async def of(self, text: str, context: FlockContext | None, kind: Kind = "query") -> bytes | None:
        return (await self.if_up([text], context, kind))[0] if text.strip() else None

    @contextmanager
    def or_keywords(self, context: FlockContext | None) -> Iterator[None]:
        """Within this, an embedder's failure is a warning, and a note on the step."""
        try:
            yield
        except Exception as error:
            if isinstance(error, FlockError) and not isinstance(error, ModelError):
                raise
            # A function's own client raises what it likes, and may quote its key.
            cause = error if isinstance(error, ModelError) else type(error).__name__
            remark = f"Searching by keyword alone, since the embedder failed: {cause}"
            warnings.warn(remark, stacklevel=1)
            if context:
                context.note("search", remark)


def _packed(vectors: Vectors) -> list[bytes]:
    return [vector.astype("<f4").tobytes() for vector in vectors]


def matrix(vectors: Sequence[bytes]) -> Vectors:
    import numpy as np

    return np.frombuffer(b"".join(vectors), "<f4").reshape(len(vectors), -1)
