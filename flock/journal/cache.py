"""The step cache, as one run sees it."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterable, Mapping
from contextlib import suppress
from typing import Any

from flock.engine.run.active_step import ActiveStep
from flock.errors import JournalError
from flock.handoff import HandOffRequest
from flock.journal.codec import Decoder, Encoder, digest, dumps
from flock.journal.database import Database
from flock.journal.declared import Classes, with_classes_of
from flock.journal.history import parse
from flock.journal.records import read_delta, write_delta, write_hand_off
from flock.results import Reusable, Reuse


class _Occurrences:
    """The entries of one key. Each serves once a run, so a repeated request gets a reply of its own."""

    def __init__(self, stored: list[tuple[int, str]]) -> None:
        self.taken: set[int] = set()
        self._by_address = {address: occurrence for occurrence, address in stored}
        self._lowest = 0

    def take(self, address: str) -> int:
        # The entry made at the same place comes first, so that timing cannot shuffle a fan-out's replies.
        occurrence = self._by_address.get(address)
        if occurrence is None or occurrence in self.taken:
            while self._lowest in self.taken:
                self._lowest += 1
            occurrence = self._lowest
        self.taken.add(occurrence)
        return occurrence


class RunCache:
    def __init__(self, database: Database, classes: Classes) -> None:
        self._database, self._classes = database, classes
        self._keys: dict[str, _Occurrences] = {}
        self._digests: dict[int, tuple[Any, str]] = {}

    def already_used(self, entries: Iterable[Reuse]) -> None:
        """On a resume, the finished steps keep their occurrences."""
        for entry in entries:
            self._occurrences(entry.key).taken.add(entry.occurrence)

    async def reuse(
        self, active: ActiveStep, part: Reusable, identity: Mapping[str, Any], compute: Callable[[], Awaitable[Any]]
    ) -> Any:
        with active.numbered_apart():  # So that a hit does not shift the addresses of later effects.
            return await self._reuse(active, part, identity, compute)

    async def _reuse(
        self, active: ActiveStep, part: Reusable, identity: Mapping[str, Any], compute: Callable[[], Awaitable[Any]]
    ) -> Any:
        try:
            parts = {name: self._digest(name, value) for name, value in identity.items()}
        except JournalError:
            active.cache.append(Reuse(part, "", 0, False, ("uncacheable",)))
            return await compute()
        key, maker = digest([part, parts]), f"{active.scope.definition.name}/{active.agent.name}/{part}"
        occurrence, classes = (
            self._occurrences(key).take(active.address),
            with_classes_of([active.agent], self._classes),
        )
        self._adopt(maker, parts, key)
        for (text,) in self._database.query(
            "SELECT value FROM cache WHERE key = ? AND occurrence = ?", key, occurrence
        ):
            with suppress(JournalError):  # An entry that no longer fits is made anew.
                value = _restore(
                    parse(self._database, text, {"value", "delta"}), active, Decoder(self._database.blob, classes)
                )
                active.cache.append(Reuse(part, key, occurrence, True))
                return value
        changed, written = self._changes(maker, parts), len(active.variables.delta)
        value = await compute()
        if active.degraded:
            active.cache.append(Reuse(part, key, occurrence, False, changed))
            return value
        encoder = Encoder(classes)
        try:
            transfer = isinstance(value, HandOffRequest)
            stored = write_hand_off(value, encoder) if transfer else encoder.fields(value)
            body = {
                "value": stored,
                "transfer": transfer,
                "delta": write_delta(active.variables.delta[written:], encoder),
            }
        except JournalError:
            changed = ("uncacheable",)
        else:
            row = (key, occurrence, active.address, maker, parts["inputs"], dumps(parts), dumps(body))
            self._database.write("INSERT OR REPLACE INTO cache VALUES (?, ?, ?, ?, ?, ?, ?)", row, encoder.blobs)
        active.cache.append(Reuse(part, key, occurrence, False, changed))
        return value

    def _adopt(self, maker: str, parts: dict[str, str], key: str) -> None:
        """Release 0.1 keyed a folder flow's results on Flock's own bytecode. They count under the new key."""
        alike = "SELECT key, parts FROM cache WHERE maker = ? AND inputs = ? ORDER BY rowid DESC"
        for old_key, text in self._database.query(alike, maker, parts["inputs"]) if "signature" not in parts else ():
            old = parse(self._database, text)
            if "signature" in old and all(old.get(name) == parts.get(name) for name in ("instructions", "model")):
                self._database.query(
                    "UPDATE OR IGNORE cache SET key = ?, parts = ? WHERE key = ?", key, dumps(parts), old_key
                )
                return

    def _digest(self, name: str, value: Any) -> str:
        """An agent's description is the same object all through a run, so it is hashed once."""
        if name == "inputs":
            return digest(value)
        if id(value) not in self._digests:
            self._digests[id(value)] = value, digest(value)
        return self._digests[id(value)][1]

    def _occurrences(self, key: str) -> _Occurrences:
        if key not in self._keys:
            self._keys[key] = _Occurrences(
                self._database.query("SELECT occurrence, address FROM cache WHERE key = ?", key)
            )
        return self._keys[key]

    def _changes(self, maker: str, parts: dict[str, str]) -> tuple[str, ...]:
        """How this request differs from the same agent's last one with these inputs, or else its last."""
        latest = "SELECT parts FROM cache WHERE maker = ? {} ORDER BY rowid DESC LIMIT 1"
        query = self._database.query
        for (text,) in query(latest.format("AND inputs = ?"), maker, parts["inputs"]) or query(
            latest.format(""), maker
        ):
            earlier = parse(self._database, text)
            return tuple(name for name in parts if parts[name] != earlier.get(name)) or ("occurrence",)
        return ("new",)


def _restore(body: dict[str, Any], active: ActiveStep, decoder: Decoder) -> Any:
    value, delta = decoder.fields(body["value"]), read_delta(body["delta"], decoder)
    active.variables.write(*delta)
    return HandOffRequest(**value) if body.get("transfer") else value
