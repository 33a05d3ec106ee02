"""The step cache, as one run sees it."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from flock.engine.run.active_step import ActiveStep
from flock.engine.run.scope import CacheEntry
from flock.errors import JournalError
from flock.journal.codec import Decoder, Encoder, digest, dumps
from flock.journal.declared import Classes, with_classes_of
from flock.journal.records import read_delta, write_delta
from flock.journal.rows import parse
from flock.journal.storage import Database
from flock.journal.storage.writer import Write
from flock.results import Reusable, Reuse

_COLUMNS = "key, occurrence, address, maker, inputs, parts, owner, session, value"


class _Place(NamedTuple):
    row: tuple[Any, ...]
    classes: Classes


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
    def __init__(self, database: Database, classes: Classes, owner: str | None, session: str | None) -> None:
        self._database, self._classes, self._owner, self._session = database, classes, owner or "", session
        self._keys: dict[str, _Occurrences] = {}

    def already_used(self, entries: Iterable[Reuse]) -> None:
        """On a resume, the finished steps keep their occurrences."""
        for entry in entries:
            self._occurrences(entry.key).taken.add(entry.occurrence)

    async def find(
        self, active: ActiveStep, part: Reusable, key: Mapping[str, Any], about: Mapping[str, Any] | None = None
    ) -> CacheEntry:
        try:
            parts = {name: digest(value) for name, value in key.items()}
        except JournalError:
            return CacheEntry(Reuse(part, "", 0, False, ("uncacheable",)))
        whole = digest([part, parts, self._owner] if self._owner else [part, parts])
        parts = {name: digest(Encoder(None).shown({name: value})) for name, value in (about or {}).items()} | parts
        maker, inputs = f"{active.scope.definition.name}/{active.agent.name}/{part}", parts.get("inputs", "")
        if "signature" not in parts and not self._owner:
            self._adopt(maker, parts, whole)
        occurrence = (await self._database.read(partial(self._occurrences, whole))).take(active.address)
        row = (whole, occurrence, active.address, maker, inputs, dumps(parts), self._owner, self._session)
        classes = with_classes_of([active.agent], self._classes)
        entry = CacheEntry(Reuse(part, whole, occurrence, False), place=_Place(row, classes))
        stored = partial(self._database.query, "SELECT value FROM cache WHERE key = ? AND occurrence = ?")
        for (text,) in await self._database.read(partial(stored, whole, occurrence)):
            with suppress(JournalError):  # An entry that no longer fits is made anew.
                body, decoder = parse(self._database, text, {"value", "delta"}), Decoder(self._database.blob, classes)
                entry.delta = read_delta(body["delta"], decoder)
                entry.values, entry.is_known = None if body["value"] is None else decoder.fields(body["value"]), True
                return entry
        changed = await self._database.read(partial(self._changes, maker, inputs, parts))
        entry.reuse = replace(entry.reuse, changed=changed)
        return entry

    async def keep(self, entries: Sequence[CacheEntry]) -> None:
        rows, blobs = {}, dict[str, bytes]()
        for entry in entries:
            if place := entry.place:
                encoder = Encoder(place.classes)
                try:
                    value = None if entry.values is None else encoder.fields(entry.values)
                    rows[place.row[:2]] = (
                        *place.row,
                        dumps({"value": value, "delta": write_delta(entry.delta, encoder)}),
                    )
                    blobs |= encoder.blobs
                except JournalError:
                    entry.reuse = replace(entry.reuse, changed=("uncacheable",))

        def work() -> None:
            for key, occurrence in rows:
                self._database.query("DELETE FROM cache WHERE key = ? AND occurrence = ?", key, occurrence)
            self._database.insert(f"cache({_COLUMNS})", list(rows.values()), "ON CONFLICT DO NOTHING")

        if rows:
            await self._database.writer.write(Write(blobs=blobs, work=work))

    def _adopt(self, maker: str, parts: dict[str, str], key: str) -> None:
        """Release 0.1 keyed a folder flow's results on Flock's own bytecode. They count under the new key."""
        database = self._database
        alike = "SELECT key, parts FROM cache WHERE maker = ? AND inputs = ? AND owner IS NULL ORDER BY rowid DESC"
        for old_key, text in database.query(alike, maker, parts.get("inputs", "")):
            old = parse(database, text)
            is_same = "signature" in old and all(old.get(name) == parts.get(name) for name in ("instructions", "model"))
            if is_same and not database.query("SELECT 1 FROM cache WHERE key = ?", key):
                database.query("UPDATE cache SET key = ?, parts = ? WHERE key = ?", key, dumps(parts), old_key)
                return

    def _occurrences(self, key: str) -> _Occurrences:
        if key not in self._keys:
            stored = self._database.query("SELECT occurrence, address FROM cache WHERE key = ?", key)
            self._keys[key] = _Occurrences(stored)
        return self._keys[key]

    def _changes(self, maker: str, inputs: str, parts: dict[str, str]) -> tuple[str, ...]:
        """How this request differs from the same agent's last one with these inputs, or else its last."""
        latest = "SELECT parts FROM cache WHERE maker = ? AND owner || '' = ? {} ORDER BY rowid DESC LIMIT 1"
        query, owner = self._database.query, self._owner
        for (text,) in query(latest.format("AND inputs = ?"), maker, owner, inputs) or query(
            latest.format(""), maker, owner
        ):
            earlier = parse(self._database, text)
            changed = [name for name in parts if parts[name] != earlier.get(name)]
            # The prompt is made from the other parts, and is named only if none of them explains it.
            return tuple([name for name in changed if name != "prompt"] or changed) or ("occurrence",)
        return ("new",)
