"""Texts as vectors: all-MiniLM-L6-v2 in this process, or any embedding model of LiteLLM."""

from flock.models.embeddings.embedder import DEFAULT_EMBEDDER, Embedder, Kind, Vectors, resolve_embedder

__all__ = ["DEFAULT_EMBEDDER", "Embedder", "Kind", "Vectors", "resolve_embedder"]
