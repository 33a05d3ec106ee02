"""Tools or agents, found by their descriptions and by the requests that they have served."""

from __future__ import annotations

import base64
from collections.abc import Mapping
from typing import Any

from flock.common.redaction import digest
from flock.common.threads import in_thread
from flock.extend import FlockContext, Store
from flock.models.calling.gate import Gate
from flock.search.embedding import Embedding, matrix
from flock.search.index import Entry, Source
from flock.search.sqlite import SQLiteIndex
from flock.search.words import MAX_QUERY, spelled_out, storable

MAX_USES = 30
_KEYWORD_WEIGHT = 1 / 3
"""Less than for documents, since a request seldom has the words of a description."""


class Catalogue:
    """Each name has one entry: all its words, and the mean of its vectors."""

    def __init__(
        self, descriptions: Mapping[str, str], embedding: Embedding, vectors: dict[str, bytes | None] | None = None
    ) -> None:
        """`vectors` are those of descriptions, by their text, which catalogues may share."""
        self._texts = {name: storable(f"{spelled_out(name)}: {about}") for name, about in descriptions.items()}
        self._embedding = embedding
        self._index = SQLiteIndex()
        self._space = f"flock.search.uses {embedding.name}"
        self._vectors = {} if vectors is None else vectors
        self._uses: dict[str, dict[str, tuple[str, bytes | None]]] = {name: {} for name in descriptions}
        """For each name, its latest requests with their vectors, by their keys in the store."""
        self._outdated = set(descriptions)
        self._lock = Gate(1)
        self._read: tuple[Any, int] = None, 0

    async def search(
        self, text: str, limit: int, context: FlockContext | None, store: Store | None = None
    ) -> list[str]:
        """The names that fit best. By keyword alone, they may be fewer than `limit`."""
        async with self._lock:
            await self._read_uses(store)
            await self._update(context)
        vector = await self._embedding.of(text[:MAX_QUERY], context)
        hits = await in_thread(lambda: self._index.search(self._index.query(text, vector), limit, _KEYWORD_WEIGHT))
        return [hit.source for hit in hits]

    async def use_of(self, name: str, request: str, context: FlockContext | None) -> dict[str, Any]:
        """What `learn` takes. It is made apart, so that a tool's end is not held up by an embedding."""
        known = next((v for text, v in list(self._uses[name].values()) if text == request), None)
        vector = known or await self._embedding.of(request, context)
        return {"name": name, "request": request, "vector": vector and base64.b64encode(vector).decode()}

    async def learn(self, use: dict[str, Any], store: Store, owner: str | None) -> None:
        await store.put(
            self._space, digest(ascii([use["name"], use["request"], owner])), use, owner=owner, expires=True
        )

    async def _read_uses(self, store: Store | None) -> None:
        if store is None:
            return
        source, last = self._read
        before = {name: list(uses) for name, uses in self._uses.items()}
        current = store, await store.revision()
        if source != current:
            self._uses = {name: {} for name in self._uses}
            last = 0
        oldest = []
        for last, key, use in await store.read(self._space, last):  # noqa: B007, B020
            if (uses := self._uses.get(use["name"])) is not None:
                uses.pop(key, None)
                uses[key] = use["request"], use["vector"] and base64.b64decode(use["vector"])
        for name, uses in self._uses.items():
            while len(uses) > MAX_USES:
                oldest.append(key := next(iter(uses)))
                del uses[key]
            if list(uses) != before[name]:
                self._outdated.add(name)
        self._read = current, last
        if oldest:
            await store.delete(self._space, *oldest)

    async def _update(self, context: FlockContext | None) -> None:
        if self._outdated:
            new = [text for text in self._texts.values() if text not in self._vectors]
            self._vectors.update(zip(new, await self._embedding.of_all(new, context), strict=True))
            await in_thread(self._index.replace, [self._source(name) for name in sorted(self._outdated)])
            self._outdated = set()

    def _source(self, name: str) -> Source:
        uses = self._uses[name].values()
        vector = self._vectors[self._texts[name]]
        if vector:
            total = matrix([vector, *(other for _, other in uses if other and len(other) == len(vector))]).sum(axis=0)
            vector = (total / max(float(total @ total) ** 0.5, 1e-12)).astype("<f4").tobytes()
        return Source(name, [Entry(" ".join([self._texts[name], *(request for request, _ in uses)]), vector=vector)])
