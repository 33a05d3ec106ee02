"""The model that answers when none is named."""

from __future__ import annotations

import functools
import os
import sys

from flock.messages import ChatModel, OnText, Reply, Request
from flock.models.model import Model, as_model

EMBEDDED_DEFAULT = "local/HuggingFaceTB/SmolLM3-3B"


def resolve_model(model: str | ChatModel | None) -> ChatModel:
    """The model for a name; for None, `$FLOCK_MODEL`, then `$LLM_MODEL`, then the embedded model."""
    if model is None:
        model = model_from_environment() or _embedded_default()
    return as_model(model)


def model_from_environment() -> str | None:
    return os.environ.get("FLOCK_MODEL") or os.environ.get("LLM_MODEL")


class _AnnouncedModel(Model):
    """Says that it was chosen when it is first called, so that a flock of plain functions stays silent."""

    _announced = False

    async def complete(self, request: Request, on_text: OnText | None = None) -> Reply:
        if not self._announced:
            self._announced = True
            print(f"Using the embedded model {self.name}; set FLOCK_MODEL to choose another.", file=sys.stderr)
        return await super().complete(request, on_text)


@functools.cache
def _embedded_default() -> Model:
    return _AnnouncedModel(EMBEDDED_DEFAULT)
