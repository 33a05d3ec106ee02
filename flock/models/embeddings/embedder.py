"""An embedding model, by name."""

from __future__ import annotations

import os
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, TypeVar

from flock.common.redaction import public_url
from flock.common.threads import blocking, in_thread, invoke
from flock.errors import ModelError, WiringError
from flock.extend import FlockContext, OnlyModel, current_context, require_free_to_send
from flock.messages import Usage
from flock.models.catalog.prices import listed_price
from flock.models.local_extra import missing_packages, require_packages

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

    from flock.models.embeddings.onnx import Encoder

Vectors: TypeAlias = "NDArray[np.float32]"
"""One row a text, each of length 1, so that a dot product is a cosine."""
Kind = Literal["query", "document"] | None
"""What texts are to a search, which some providers want to be told. None is for texts compared with their like."""
OnRefusal = Callable[[str, ModelError], Awaitable[None]] | None
T = TypeVar("T")

_BATCH = 96
"""The most that Cohere takes at once; the other large providers take more."""
DEFAULT_EMBEDDER = "local/Xenova/all-MiniLM-L6-v2"
_LOCAL_PACKAGES = ("numpy", "huggingface_hub", "joblib", "onnxruntime", "platformdirs", "tokenizers")


class Embedder:
    """`local/<hub repository or folder>` runs on ONNX Runtime; any other name goes to LiteLLM."""

    def __init__(self, name: str = DEFAULT_EMBEDDER, api_base: str | None = None, api_key: str | None = None) -> None:
        if not isinstance(name, str) or not name.removeprefix("local/").strip():
            raise WiringError(f"An embedding model's name looks like 'openai/text-embedding-3-small', not {name!r}.")
        self.name = name
        self.is_local = name.startswith("local/")
        self._api_base = api_base
        self._api_key = api_key
        self._encoder: Encoder | None = None

    def __repr__(self) -> str:
        return f"Embedder({self.name!r})"

    def identity(self) -> Mapping[str, Any]:
        """The JSON values that decide the vectors. Never a key."""
        return {"name": self.name, "api_base": self._api_base and public_url(self._api_base)}

    @property
    def is_hosted(self) -> bool:
        """Whether its work is a provider's, and so counts in a run's usage."""
        return not self.is_local and not isinstance(self, _FunctionEmbedder)

    def has_price(self) -> bool:
        """Whether the cost of its calls is known."""
        return not self.is_hosted or listed_price(self.name) is not None

    def missing(self) -> list[str]:
        """The packages that it needs and that are not installed."""
        return missing_packages(_LOCAL_PACKAGES if self.is_local else ["numpy"])

    def cuts(self, text: str) -> bool:
        """Whether it is known to have ignored the end of this text, which it has embedded."""
        return self._encoder is not None and self._encoder.cuts(text)

    def embed(self, texts: Sequence[str], kind: Kind = None) -> Vectors:
        """Blocks until the vectors are there. `kind` is "query" or "document" in a search. Raises `ModelError`."""
        return blocking(self.embed_async(texts, kind))

    async def embed_async(
        self, texts: Sequence[str], kind: Kind = None, *, context: FlockContext | None = None
    ) -> Vectors:
        """One vector for each text. Raises `ModelError`.

        In a run, what goes to a provider passes the `around_model` hooks, and counts in the usage and the limits.
        """
        return _joined([vectors async for _, vectors in self.by_request(texts, kind, context)])

    def by_request(
        self, texts: Sequence[str], kind: Kind, context: FlockContext | None, on_refusal: OnRefusal = None
    ) -> AsyncIterator[tuple[list[str], Vectors]]:
        """The texts and vectors of each request as it ends, so that a later failure loses nothing that was paid for.

        With `on_refusal`, a text that the provider refuses is handed to that, and the others go on.
        """
        caller = context or current_context.get(None)
        request = partial(self._request, kind=kind)

        async def send(batch: list[str]) -> Vectors:
            if caller and self.is_hosted:
                return await caller.paid_for_texts(self, batch, request)  # type: ignore[no-any-return]
            if self.is_hosted:
                require_free_to_send(self.name)
            return (await request(batch))[0]

        return self._in_batches(texts, send, on_refusal)

    async def embed_with_usage(self, texts: Sequence[str], kind: Kind = None) -> tuple[Vectors, Usage]:
        """The vectors, and the requests, tokens and dollars that they took. Work in this process takes none.

        It is the work to give to `context.paid_for_texts`: by itself it passes no hook, and counts in no run.
        """
        answers = [answer async for _, answer in self._in_batches(texts, partial(self._request, kind=kind))]
        return _joined([vectors for vectors, _ in answers]), sum((usage for _, usage in answers), Usage())

    async def _in_batches(
        self, texts: Sequence[str], send: Callable[[list[str]], Awaitable[T]], on_refusal: OnRefusal = None
    ) -> AsyncIterator[tuple[list[str], T]]:
        if isinstance(texts, str) or not texts:
            raise WiringError("An embedder takes a list of one or more texts.")
        left = list(texts)
        size = _BATCH if self.is_hosted else len(left)
        while batch := left[:size]:
            try:
                answer = await send(batch)
            except ModelError as error:
                # Servers limit a batch's texts, tokens or bytes, and each says so in its own words.
                if error.affects_all or error.status not in (400, 413, 422):
                    raise
                if size := len(batch) // 2:
                    continue
                if not on_refusal:
                    raise
                await on_refusal(batch[0], error)
                size = _BATCH
            else:
                yield batch, answer
            del left[: len(batch)]

    async def _request(self, texts: list[str], kind: Kind) -> tuple[Vectors, Usage]:
        if kind not in (None, "query", "document"):
            raise WiringError(f"An embedder takes the kind 'query' or 'document', not {kind!r}.")
        try:
            rows, usage = await self._raw(texts, kind)
            return _normalised(rows, len(texts)), usage
        except ModelError as error:
            reason = str(error).removeprefix(f"{self.name}: ")
            raise ModelError(f"{self.name}: {reason}", status=error.status, affects_all=error.affects_all) from None

    async def _raw(self, texts: list[str], kind: Kind) -> tuple[Any, Usage]:
        if not self.is_local:
            context = current_context.get(None)
            if context and isinstance(context.definition.model, OnlyModel):
                raise ModelError("`override` lets no provider be called. Embed with a function in this test.")
            from flock.models.embeddings.hosted import hosted

            return await hosted(self.name, self._api_base, self._api_key).embed(texts, kind)
        self._encoder = self._encoder or await in_thread(self._load)
        return await self._encoder.encode(texts), Usage()

    def _load(self) -> Encoder:
        require_packages(_LOCAL_PACKAGES)
        from flock.models.embeddings.onnx import load_encoder

        return load_encoder(self.name.removeprefix("local/"))


class _FunctionEmbedder(Embedder):
    def __init__(self, function: Callable[[list[str]], Any]) -> None:
        super().__init__(f"function/{getattr(function, '__qualname__', type(function).__name__)}")
        self._function = function

    async def _raw(self, texts: list[str], kind: Kind) -> tuple[Any, Usage]:
        return await invoke(self._function, texts), Usage()


def resolve_embedder(embedder: str | Embedder | Callable[[list[str]], Any] | None) -> Embedder:
    """For None, `$FLOCK_EMBEDDER`, then all-MiniLM-L6-v2."""
    if isinstance(embedder, Embedder):
        return embedder
    if callable(embedder):
        return _FunctionEmbedder(embedder)
    return Embedder(embedder or os.environ.get("FLOCK_EMBEDDER") or DEFAULT_EMBEDDER)


def _joined(parts: list[Vectors]) -> Vectors:
    import numpy as np

    if len({part.shape[1] for part in parts}) > 1:
        raise ModelError("The embedder gave vectors of different lengths.")
    return np.concatenate(parts)


def _normalised(rows: Any, count: int) -> Vectors:
    require_packages(["numpy"])
    import numpy as np

    try:
        vectors = np.asarray(rows, dtype=np.float32)
    except (ValueError, TypeError):
        raise ModelError("its answer is not a table of numbers") from None
    if vectors.ndim != 2 or len(vectors) != count or not vectors.size or not np.isfinite(vectors).all():
        raise ModelError(f"it did not give one vector for each of {count} text(s)")
    unit: Vectors = vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)
    return unit
