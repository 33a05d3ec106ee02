"""The keys that a run can know of: those in its `deps`, those bound to its tools, and the environment's."""

from __future__ import annotations

import os
from collections.abc import Iterable
from functools import cached_property
from typing import Any

from flock.common.redaction import looks_random, masked, secrets_held, secrets_in


class Secrets:
    """They are looked for only when a tool is called or something has failed."""

    def __init__(self, deps: Any) -> None:
        self._deps = deps
        self._bound: set[str] = set()

    @cached_property
    def _named(self) -> set[str]:
        return {*secrets_held(self._deps), *secrets_in(os.environ)}

    @cached_property
    def _certain(self) -> set[str]:
        return set(filter(looks_random, self._named))

    def add_bound(self, arguments: dict[str, Any]) -> None:
        """Any of them may be a key, whatever it is called."""
        self._bound.update(secrets_held(arguments, is_all_secret=True))
        self._certain.update(filter(looks_random, secrets_held(arguments)))

    def all(self) -> Iterable[str]:
        """For errors, where masking too much does no harm."""
        return self._named | self._bound

    def kept_from(self, content: Any) -> Any:
        """A tool's result without those that are surely keys."""
        if isinstance(content, str):
            return masked(content, self._certain)
        return [part | {"text": self.kept_from(part["text"])} if "text" in part else part for part in content]
