"""The protocols that Flock speaks itself, one a file, and the HTTP client under them."""

from flock.models.providers import WireName
from flock.models.wire import chat, gemini, messages, ollama, responses
from flock.models.wire.base import Wire

__all__ = ["WIRES", "Wire"]

WIRES: dict[WireName, Wire] = {
    "chat": chat.WIRE,
    "responses": responses.WIRE,
    "messages": messages.WIRE,
    "gemini": gemini.WIRE,
    "ollama": ollama.WIRE,
}
