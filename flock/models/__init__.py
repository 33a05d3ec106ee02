"""Models: the direct OpenAI client, LiteLLM and the embedded model behind one class."""

from flock.models.default import resolve_model
from flock.models.model import Model

__all__ = ["Model", "resolve_model"]
