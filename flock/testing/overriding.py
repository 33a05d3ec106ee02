"""One model in place of all that a flock has."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from unittest.mock import patch

from flock.core import Flock
from flock.errors import WiringError
from flock.extend import CompositeModel, OnlyModel
from flock.messages import ChatModel
from flock.models import as_model


@contextmanager
def override(flock: Flock, model: str | ChatModel) -> Iterator[ChatModel]:
    """Inside it, `model` answers for every agent, router, judge, cascade and nested flock, whichever they name.

    Runs stay in this process, and a hosted embedder raises, so that no provider is called.
    """
    if isinstance(chosen := as_model(model), CompositeModel):
        raise WiringError(f"override takes one model, and {chosen.name} is made of others.")
    with patch.multiple(flock, model=OnlyModel(chosen), temporal=None):
        yield chosen
