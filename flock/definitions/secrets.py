"""Keeps credentials out of files, in both directions."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from flock.models.redaction import is_secret

NO_KEYS = "A file never holds a key: leave it to the provider's environment variable, or make the model a part."


def secret_names(parameters: Mapping[str, Any]) -> Iterator[str]:
    """The request parameters, at any depth, that are named like credentials."""
    for name, value in parameters.items():
        if is_secret(str(name)):
            yield name
        elif isinstance(value, Mapping):
            yield from secret_names(value)
