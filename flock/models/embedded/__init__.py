"""The embedded model: llama.cpp in this process, with no key and no server to start."""

from flock.models.embedded.transport import EmbeddedTransport

__all__ = ["EmbeddedTransport"]
