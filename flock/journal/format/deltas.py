"""Values and prompts that repeat an earlier one are stored as what they add, so that a long run's journal is linear."""

from __future__ import annotations

import marshal
from bisect import bisect_left
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

from flock.common.values import keep_latest
from flock.journal.format.codec import LARGE, Encoder, dumps
from flock.messages import Message, text_of

_LINK_CHARACTERS = 1024
_CHAINS_KEPT = 64


class GrowingValues:
    """The last large list, dict or text that was stored at each place."""

    def __init__(self) -> None:
        self._last: dict[Hashable, tuple[type, int, Any, Any]] = {}

    def encode(self, encoder: Encoder, scope: str, name: str, value: Any) -> Any:
        kind = type(value)
        if (kind is str and len(value) < LARGE) or kind is bool:
            return value
        if kind not in (list, dict, str):
            return encoder.field(name, value)
        place = (scope, name)
        contents = None
        if (last := self._last.get(place)) and last[0] is kind:
            _, length, before, earlier = last
            contents = _contents(value)
            keep = _common_length(before, value) if kind is str else length * (contents[: len(before)] == before)
            if keep and 2 * keep >= length:
                added = dict(list(value.items())[keep:]) if kind is dict else value[keep:]
                addition = {"after": earlier, "keep": keep, "v": encoder.field(name, added)}
                stored = earlier if keep == length == len(value) else encoder.blob("grown", dumps(addition).encode())
                self.remember(place, value, stored, contents)
                return stored
        self.remember(place, value, stored := encoder.field(name, value), contents)
        return stored

    def remember(self, place: Hashable, value: Any, stored: Any, contents: Any = None) -> None:
        if is_blob(stored) and type(value) in (list, dict, str):
            self._last[place] = type(value), len(value), contents or _contents(value), stored


def is_blob(stored: Any) -> bool:
    return type(stored) is dict and "$" in stored and "blob" in stored


def _contents(value: Any) -> Any:
    """A snapshot, with which that of a longer value starts only if the value does."""
    if type(value) is str:
        return value
    items = list(value.items()) if type(value) is dict else value
    if set(map(type, items)) == {str}:
        return list(items)
    try:
        return marshal.dumps(items, 2)[5:]  # Only ever compared. The first bytes hold the length.
    except ValueError:
        pass
    try:
        return dumps(Encoder(None).whole(items))[:-1] + ","
    except ValueError:
        return [object()]


def _common_length(before: str, now: str) -> int:
    return bisect_left(range(1, len(before) + 1), True, key=lambda length: not now.startswith(before[:length]))


@dataclass(slots=True)
class _Chain:
    messages: list[Message] = field(default_factory=list)
    links: list[tuple[int, Any]] = field(default_factory=lambda: [(0, None)])
    """How many of the messages each stored link holds, with those before it."""


class PromptChains:
    """Whenever enough of a prompt's messages have come together they are stored once, with a link to those before.

    The links depend on the messages alone. The latest chains are remembered only to save working them out again.
    """

    def __init__(self) -> None:
        self._chains: dict[str, _Chain] = {}
        self.ends: dict[str, Any] = {}
        """The last link of each chain that has grown."""

    def copy(self) -> PromptChains:
        chains = PromptChains()
        chains._chains = {key: _Chain(chain.messages[:], chain.links[:]) for key, chain in self._chains.items()}
        return chains

    def link(self, encoder: Encoder, messages: Sequence[Message], store: Any) -> tuple[Any, list[Any]]:
        """The last stored link, and the messages after it. `store` encodes one message."""
        if len(messages) < 2:
            return None, [store(message) for message in messages]
        key = text_of(messages[0])
        chain = self._chains.get(key) or _Chain()
        keep_latest(self._chains, key, chain, _CHAINS_KEPT)
        known = len(chain.messages)
        if list(messages[:known]) != chain.messages:
            pairs = enumerate(zip(messages, chain.messages, strict=False))
            known = next((at for at, (new, old) in pairs if new != old), len(messages))
        while chain.links[-1][0] > min(known, len(messages) - 1):
            chain.links.pop()
        start, earlier = chain.links[-1]
        recent = list[Any]()
        size = 0
        for at in range(start, len(messages)):
            if size >= _LINK_CHARACTERS:
                earlier = encoder.blob("json", dumps(linked(earlier, recent)).encode())
                recent = []
                size = 0
                chain.links.append((at, earlier))
                self.ends[key] = earlier
            recent.append(store(messages[at]))
            size += len(dumps(recent[-1]))
        chain.messages[known:] = map(dict, messages[known:])
        return earlier, recent


def linked(earlier: Any, recent: list[Any]) -> Any:
    return {"$": "chain", "after": earlier, "v": recent} if earlier else recent
