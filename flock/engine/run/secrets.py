"""The keys that a run can know of: those in its `deps`, those bound to its tools, and the environment's."""

from __future__ import annotations

import os
from collections.abc import Iterable
from functools import cached_property
from typing import Any

from flock.common.redaction import is_key, is_secret, looks_random, masked, may_name_a_key, texts_held


class Secrets:
    """They are looked for only when a tool is called or something has failed."""

    def __init__(self, deps: Any) -> None:
        self._deps = deps
        self._bound: set[str] = set()

    @cached_property
    def _keys(self) -> set[str]:
        return {text for name, text in (*texts_held(self._deps), *_environment()) if is_key(name, text)}

    def add_bound(self, values: Any) -> None:
        """What is bound to a tool may be a key whatever it is called, if it looks like one."""
        for name, text in texts_held(values):
            if is_key(name, text):
                self._keys.add(text)
            elif looks_random(text):
                self._bound.add(text)

    def all(self) -> Iterable[str]:
        """For errors, where masking a little too much does no harm."""
        named = (text for name, text in texts_held(self._deps) if is_secret(name) and " " not in text)
        return {*self._keys, *self._bound, *named}

    def kept_from(self, content: Any) -> Any:
        """A tool's result without its keys. A bound value may be an id, and so is masked only in a query."""
        if isinstance(content, str):
            return masked(content, (*self._keys, *(f"={text}" for text in self._bound)))
        return [part | {"text": self.kept_from(part["text"])} if "text" in part else part for part in content]


def _environment() -> Iterable[tuple[str, str]]:
    return (pair for name in os.environ if may_name_a_key(name) for pair in texts_held(os.environ[name], name))
