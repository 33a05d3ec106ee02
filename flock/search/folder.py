"""Keeps an index up to date with a folder."""

from __future__ import annotations

import asyncio
import os
import sys
import threading
import time
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from fnmatch import fnmatchcase
from functools import partial
from typing import Any

from flock.documents import read_document
from flock.documents.reading import READER_VERSION
from flock.documents.sources import base
from flock.documents.sources.base import File, digest_of_bytes, read_bytes
from flock.errors import InputError
from flock.extend import FlockContext, in_thread
from flock.search.embedding import Embedding
from flock.search.index import Index, Source
from flock.search.passages import entries_of
from flock.search.words import storable

_FILES_AT_ONCE, _TEXTS_AT_ONCE = 64, 96
_QUICK_SECONDS, _SHARE_OF_TIME = 0.01, 1 / 20
_SETTLING_NANOSECONDS = 50_000_000
"""A file that changed this lately may change again within the same tick of the clock."""
_WARNINGS_SHOWN = 5
Stamp = tuple[int, int, int, int] | None


class IndexedFolder:
    def __init__(
        self,
        source: base.Source,
        is_local: bool,
        index: Index,
        embedding: Embedding,
        only: Sequence[str],
        size: int,
        encoding: str,
    ) -> None:
        self.index = index
        self.problems: dict[str, str] = {}
        """Why files are not searched, or not wholly, by name."""
        self._source, self._is_local, self._embedding = source, is_local, embedding
        self._only, self._size, self._encoding = [pattern.lower() for pattern in only], size, encoding
        self._seen: dict[str, tuple[str, Stamp, str]] = {}
        """Each file's path, stamp and digest."""
        self._unreadable: dict[str, str] = {}
        self._next_look, self._lock = 0.0, threading.Lock()
        self._is_complete = False

    def has_changed(self, names: Iterable[str]) -> bool:
        """Whether any of these files is not as it was indexed."""
        found = (self._seen.get(name) for name in names)
        return any(seen is None or (self._is_local and (not seen[1] or _stamp(seen[0]) != seen[1])) for seen in found)

    async def update(self, context: FlockContext | None, at_once: bool = False) -> None:
        """A folder that takes long to list is listed so seldom that it takes a small share of the time."""
        if not at_once and self._is_complete and time.monotonic() < self._next_look:
            return
        while not self._lock.acquire(blocking=False):  # Its users may be on several event loops.
            await asyncio.sleep(0.005)
        try:
            if at_once or not self._is_complete or time.monotonic() >= self._next_look:
                await self._update(context)
        finally:
            self._lock.release()

    async def rebuild(self) -> None:
        await in_thread(self.index.drop_vectors)
        self._is_complete = False
        await self.update(None)

    def fail(self, name: str, why: str) -> None:
        self.problems[name] = why

    warn = fail

    async def _update(self, context: FlockContext | None) -> None:
        before, known = self._seen, dict(self.problems)
        seen = await in_thread(self._look)
        if not self._is_complete or _digests(seen) != _digests(before):
            self._is_complete = False
            await self._index(seen)
            await self._embed(context)
        self._seen, self._is_complete = seen, True
        for name in self.problems.keys() - seen.keys():
            if name in before:
                del self.problems[name]
        if new := [f"{name}: {why}" for name, why in self.problems.items() if known.get(name) != why]:
            shown = "\n".join(new[:_WARNINGS_SHOWN])
            warnings.warn(
                f"{len(new):,} file(s) are not searched, or not wholly; see `problems`.\n{shown}", stacklevel=1
            )

    def _look(self) -> dict[str, tuple[str, Stamp, str]]:
        started, seen, unsettled = time.monotonic(), {}, time.time_ns() - _SETTLING_NANOSECONDS
        files = self._source.files(self._wants, self)
        stamps = [_stamp(file.path) for file in files]
        spent = time.monotonic() - started
        for (name, path), stamp in zip(files, stamps, strict=True):
            if stamp and (known := self._seen.get(name)) and known[:2] == (path, stamp):
                seen[name] = known
                continue
            try:
                if not name.isascii() and storable(name) != name:
                    raise InputError("Its name is not valid UTF-8. Rename it.")
                digest = f"{digest_of_bytes(read_bytes(path))} {READER_VERSION}"
                seen[name] = path, stamp if stamp and stamp[0] < unsettled else None, digest
            except InputError as error:
                self.fail(name, str(error))
        pause = self._source.poll_seconds if not self._is_local else (spent > _QUICK_SECONDS) * spent / _SHARE_OF_TIME
        self._next_look = time.monotonic() + pause
        return seen

    def _wants(self, name: str) -> bool:
        return not self._only or any(fnmatchcase(name.lower(), pattern) for pattern in self._only)

    async def _index(self, seen: dict[str, tuple[str, Stamp, str]]) -> None:
        if self._embedding.name:
            await in_thread(partial(self.index.require_embedder, self._embedding.name))
        indexed = await in_thread(self.index.sources)
        changed = [
            File(name, path)
            for name, (path, _, digest) in seen.items()
            if digest not in (indexed.get(name), self._unreadable.get(name))
        ]
        with _progress("Reading", len(changed), "file") as advance:
            for start in range(0, len(changed), _FILES_AT_ONCE):
                await in_thread(partial(self._add, changed[start : start + _FILES_AT_ONCE], seen, advance))
        if gone := indexed.keys() - seen.keys():  # Last, so that a file that has moved keeps its vectors.
            await in_thread(partial(self.index.remove, gone))

    def _add(self, files: list[File], seen: dict[str, tuple[str, Stamp, str]], advance: Callable[[int], Any]) -> None:
        sources = []
        for name, path in files:
            self.problems.pop(name, None)
            try:
                document = read_document(data := read_bytes(path), os.path.splitext(path)[1], self._encoding)
            except InputError as error:  # It may only lack a library, so another process tries again.
                self.problems[name], self._unreadable[name] = str(error), seen[name][2]
                sources.append(Source(name, []))
            else:
                entries, digest = list(entries_of(document, self._size)), f"{digest_of_bytes(data)} {READER_VERSION}"
                sources.append(Source(name, entries, digest, os.path.splitext(name)[0]))
                self._unreadable.pop(name, None)
                if said := document.warnings + ["its pictures are not searched."] * bool(document.pictures):
                    self.problems[name] = " ".join(said)
            advance(1)
        self.index.replace(sources)

    async def _embed(self, context: FlockContext | None) -> None:
        """A batch at a time, so that an interruption loses little."""
        if not self._embedding.name or not (total := await in_thread(self.index.count_unembedded)):
            return
        with _progress("Embedding", total, "passage") as advance:
            while texts := await in_thread(partial(self.index.unembedded, _TEXTS_AT_ONCE)):
                vectors = filter(None, await self._embedding.of_all(list(texts.values()), context))
                await in_thread(
                    partial(self.index.add_vectors, self._embedding.name, dict(zip(texts, vectors, strict=True)))
                )
                advance(len(texts))
        await in_thread(self.index.optimize)


@contextmanager
def _progress(doing: str, total: int, unit: str) -> Iterator[Callable[[int], Any]]:
    """A bar on a terminal or in a notebook, once the work has taken a moment."""
    if not total:
        yield int
        return
    from tqdm import tqdm

    hidden = False if "ipykernel" in sys.modules else None  # With None, unless on a terminal.
    with tqdm(desc=doing, total=total, unit=unit, delay=0.5, leave=False, disable=hidden) as bar:
        yield bar.update


def _stamp(path: str) -> Stamp:
    try:
        status = os.lstat(path)
    except OSError:
        return None
    return status.st_ctime_ns, status.st_mtime_ns, status.st_size, status.st_ino


def _digests(seen: dict[str, tuple[str, Stamp, str]]) -> dict[str, str]:
    return {name: digest for name, (_, _, digest) in seen.items()}
