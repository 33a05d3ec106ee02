"""Keeps an index up to date with a folder."""

from __future__ import annotations

import os
import sys
import time
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from itertools import starmap
from typing import Any, TypeVar

from flock.common.names import storable
from flock.common.threads import in_thread
from flock.common.values import batches
from flock.documents import read_document
from flock.documents.reading import READER_VERSION
from flock.documents.sources import base
from flock.documents.sources.base import Stamp, digest_of_bytes, read_bytes, stamp_of
from flock.documents.sources.local import LocalFolder
from flock.errors import InputError
from flock.extend import FlockContext
from flock.models.calling.gate import Gate
from flock.search.embedding import Embedding
from flock.search.index import FORMAT, Index, Source
from flock.search.passages import entries_of

_FILES_AT_ONCE = 16
_TEXTS_AT_ONCE = 96
_QUICK_REMOTE_SECONDS = 0.5
_QUICK_SECONDS = 0.01
"""A folder that is listed in this time is listed for every search."""
_SHARE_OF_TIME = 1 / 50
_LONGEST_PAUSE = 30
_SETTLING_NANOSECONDS = 50_000_000
"""A file that changed this lately may change again within the same tick of the clock."""
_WARNINGS_SHOWN = 5
Seen = dict[str, tuple[str, Stamp, str]]
"""Each file's path, stamp and digest, by its name."""


@dataclass(frozen=True)
class Reading:
    """Which files are read, and how."""

    only: Sequence[str]
    size: int
    encoding: str

    def source(self, name: str, path: str) -> Source:
        """A file that cannot be read has no digest, since another process may have the library that it lacks."""
        try:
            document = read_document(data := read_bytes(path), os.path.splitext(path)[1], self.encoding)
        except InputError as error:
            return Source(name, [], problem=storable(str(error)))
        problem = " ".join(document.warnings + ["its pictures are not searched."] * bool(document.pictures))
        return Source(name, list(entries_of(name, document, self.size)), _digest(data), storable(problem) or None)


class _Remarks(dict[str, str]):
    """What a source says of the files that it leaves out, by name."""

    fail = warn = dict.__setitem__


T = TypeVar("T")
_is_embedding = ContextVar("is_embedding", default=False)
"""A hook that sees passages may search. It must wait for no folder, since its caller holds the lock of one."""


class IndexedFolder:
    def __init__(self, source: base.Source, index: Index, embedding: Embedding, reading: Reading) -> None:
        self.index = index
        self.problems: dict[str, str] = {}
        """Why files are not searched, or not wholly, by name."""
        self._source = source
        self._embedding = embedding
        self._reading = reading
        self._is_local = isinstance(source, LocalFolder)
        self._seen: Seen = {}
        self.versions: dict[str, str] = {}
        """The digests of the files, as this process last saw them."""
        self._revision: int | None = None
        """The index's revision when it was last compared with those, unless that was cut short."""
        self._unread: dict[str, str] = {}
        self._next_look = 0.0
        self._edition: object | None = None
        """Stands for the index as it agrees with `versions`. None while it is being changed."""
        self._lock = Gate(1)
        self._embedding_lock = Gate(1)

    def has_changed(self, names: Iterable[str]) -> bool:
        """Whether any of these files is not as it was indexed."""
        found = (self._seen.get(name) for name in names)
        return any(seen is None or (self._is_local and (not seen[1] or stamp_of(seen[0]) != seen[1])) for seen in found)

    async def update(self, at_once: bool = False) -> None:
        """A folder that takes long to list is listed so seldom that it takes a small share of the time."""
        async with self._lock:
            revision = await in_thread(self.index.revision)
            at_once = at_once or revision != self._revision
            if not at_once and time.monotonic() < self._next_look:
                return
            remarks = _Remarks()
            seen = await in_thread(self._look, remarks)
            digests = {name: digest for name, (_, _, digest) in seen.items()}
            if at_once or digests != self.versions:
                self._revision = self._edition = None
                await self._index(seen)
                self._unread = await in_thread(self._problems)
            self._seen = seen
            self.versions = digests
            self._edition = self._edition or object()
            self._revision = revision
            self._report(self._unread | remarks)

    async def read(self, find: Callable[[], T]) -> T:
        """What `find` gives in a thread. If an update overlaps it, it misses the changed files, and is repeated."""
        if edition := self._edition:
            found: T = await in_thread(find)
            if self._edition is edition:
                return found
        async with self._lock:
            return await in_thread(find)  # type: ignore[no-any-return]

    async def embed(self, context: FlockContext | None) -> None:
        """Give vectors to the passages that have none. Each request's are stored at once, so a failure loses none."""
        if _is_embedding.get() and self._embedding_lock.is_full:
            return
        token = _is_embedding.set(True)
        try:
            async with self._embedding_lock:
                await self._embed(context)
        finally:
            _is_embedding.reset(token)

    async def _embed(self, context: FlockContext | None) -> None:
        embedding = self._embedding
        if not (embedding.name and (texts := await self._unembedded())):
            return
        self._revision = None  # So that a refusal is reported even if this is cut short.
        with _progress("Embedding", await in_thread(self.index.count_unembedded), "passage") as advance:
            while texts:
                async for found in embedding.documents(list(texts), context):
                    vectors = {texts[text]: vector for text, vector in found.items()}
                    await in_thread(self.index.add_vectors, embedding.name, vectors)
                    advance(len(found))
                texts = await self._unembedded()
        await in_thread(self.index.optimize)
        self._report(self.problems | await in_thread(self._problems))

    async def _unembedded(self) -> dict[str, str]:
        refused = set(self._embedding.refused)
        return await in_thread(self.index.unembedded, _TEXTS_AT_ONCE, refused)  # type: ignore[no-any-return]

    def _problems(self) -> dict[str, str]:
        problems = self.index.problems()
        refused = self._embedding.refused
        lacking = self.index.unembedded_sources() if refused else []
        for name, why in {name: refused[same] for name, same in lacking if same in refused}.items():
            remark = f"a passage is found by keyword alone, since the embedder refused it: {why}"
            problems[name] = f"{problems.get(name, '')} {remark}".lstrip()
        return problems

    def _look(self, remarks: Any) -> Seen:
        started = time.monotonic()
        seen = Seen()
        unsettled = time.time_ns() - _SETTLING_NANOSECONDS
        files = self._source.files(self._reading.only, remarks)
        stamps = [stamp_of(file.path) for file in files]
        spent = time.monotonic() - started
        for file, stamp in zip(files, stamps, strict=True):
            name, path = file
            if stamp and (known := self._seen.get(name)) and known[:2] == (path, stamp):
                seen[name] = known
                continue
            try:
                seen[name] = path, stamp if stamp and stamp[0] < unsettled else None, _digest(file.read())
            except InputError as error:
                remarks.fail(name, str(error))
        is_quick = spent <= (_QUICK_SECONDS if self._is_local else _QUICK_REMOTE_SECONDS)
        self._next_look = time.monotonic() + (0 if is_quick else min(spent / _SHARE_OF_TIME, _LONGEST_PAUSE))
        return seen

    async def _index(self, seen: Seen) -> None:
        indexed = await in_thread(self.index.sources)
        # A file that could not be read has no digest in the index. Each process tries it once.
        changed = [
            (name, path)
            for name, (path, _, digest) in seen.items()
            if indexed.get(name) != digest and not (indexed.get(name) == "" and self.versions.get(name) == digest)
        ]
        with _progress("Reading", len(changed), "file") as advance:
            for files in batches(changed, _FILES_AT_ONCE):
                sources = await in_thread(list, starmap(self._reading.source, files))
                await in_thread(self.index.replace, sources)
                advance(len(files))
        if gone := indexed.keys() - seen.keys():  # Last, so that a file that has moved keeps its vectors.
            await in_thread(self.index.remove, gone)

    def _report(self, problems: dict[str, str]) -> None:
        new = [f"{name}: {why}" for name, why in problems.items() if self.problems.get(name) != why]
        self.problems = problems
        if new:
            shown = "\n".join(new[:_WARNINGS_SHOWN])
            warnings.warn(f"{len(new):,} file(s) are not wholly searched; see `problems`.\n{shown}", stacklevel=1)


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


def _digest(data: bytes) -> str:
    return f"{digest_of_bytes(data)} {READER_VERSION} {FORMAT}"
