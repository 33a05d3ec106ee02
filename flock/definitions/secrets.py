"""Keeps credentials out of files, in both directions."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from flock.common.redaction import is_secret

NO_KEYS = "A file never holds a key: leave it to the provider's environment variable, or make the model a part."


def secret_names(parameters: Any) -> Iterator[str]:
    """The request parameters, at any depth, that are named like credentials."""
    if isinstance(parameters, Mapping):
        yield from (name for name in parameters if is_secret(str(name)))
        parameters = list(parameters.values())
    if isinstance(parameters, list):
        for value in parameters:
            yield from secret_names(value)
