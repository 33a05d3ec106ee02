"""A folder of documents as a tool."""

from __future__ import annotations

import json
import os
import threading
from collections.abc import Callable, Sequence
from dataclasses import astuple
from functools import partial
from pathlib import Path
from typing import Any

from flock.common.files import refuse_empty
from flock.common.redaction import digest
from flock.common.threads import in_thread, run_blocking
from flock.common.values import as_list
from flock.documents.sources.base import Source
from flock.documents.sources.drive import LINK, DriveFolder, folder_in
from flock.documents.sources.local import LocalFolder
from flock.errors import InputError, WiringError
from flock.extend import Declaration, Definition, FlockContext, Signature, Tool
from flock.journal.storage import Database, is_url, open_database
from flock.search.embedding import EmbedderChoice, Embedding
from flock.search.folder import IndexedFolder, Reading
from flock.search.index import Index
from flock.search.passages import Passage, best_passages
from flock.search.quotations import quotation_rule
from flock.search.sqlite import SQLiteIndex
from flock.search.words import MAX_QUERY, require_count

DEFAULT_PLACE = ".flock/search"
_ABOUT = "Search the documents for passages that answer a question. Cite the path, and any page, of those that you use."


class Knowledge(Tool):
    """A folder, or the link of one in Google Drive, that a model or your code can search.

    Its index follows the files by itself. It is kept beside the journal of the run that uses it, and otherwise in
    `.flock/search`; `index` names another folder, or a `postgresql://` URL. `only` has patterns of file names.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        name: str = "search_knowledge",
        description: str = _ABOUT,
        limit: int = 5,
        passage_size: int = 800,
        embedder: EmbedderChoice = None,
        index: str | os.PathLike[str] | None = None,
        only: str | Sequence[str] = (),
        encoding: str = "utf-8-sig",
    ) -> None:
        super().__init__(name, description, Signature.of("query: str | what to look for"), read_only=True)
        self.limit = require_count("limit", limit)
        if not os.fspath(path).strip():
            raise WiringError("Knowledge's path is empty. Give a folder.")
        refuse_empty("Knowledge's index", index)
        link = LINK.fullmatch(os.fspath(path))
        self._drive = link and folder_in(link)
        self._path = Path(path).expanduser().resolve()
        if not (link or self._path.is_dir()):
            raise WiringError(
                f"Knowledge takes a folder, or the link of one in Google Drive. {self._path} is no folder."
            )
        size = require_count("passage_size", passage_size, 20, 20_000)
        self._reading = Reading(as_list(only), size, encoding)
        self._embedding = Embedding(embedder)
        self._is_placed = index is not None
        self._default = Path(DEFAULT_PLACE).resolve()
        self._place: Path | Database | str = self._default
        if index is not None:
            self._place = str(index) if is_url(index) else Path(index).expanduser().resolve()
        self._folders: dict[Any, IndexedFolder] = {}
        self._lock = threading.Lock()

    def search(self, text: str, limit: int | None = None) -> list[Passage]:
        """The passages that fit best, best first."""
        return run_blocking(self.search_async(text, limit))

    async def search_async(
        self, text: str, limit: int | None = None, *, context: FlockContext | None = None
    ) -> list[Passage]:
        """With a run's `context`, hosted embedding calls count in its usage."""
        limit = self.limit if limit is None else require_count("limit", limit)
        if not isinstance(text, str):
            raise InputError(f"A search takes text, not {type(text).__name__}.")
        folder = await self._folder(context)
        await folder.update(context)
        find = partial(self._find, folder.index, text, await self._embedding.of(text[:MAX_QUERY], context), limit)
        found: list[Passage] = await in_thread(find)
        if folder.has_changed({passage.path for passage in found}):
            await folder.update(context, at_once=True)
            found = await in_thread(find)
        return found

    def update(self) -> None:
        """Bring the index up to date now, as a search would."""
        run_blocking(run_blocking(self._folder(None)).update(None, at_once=True))

    def rebuild(self) -> None:
        """Embed every passage again, as after a change of embedder."""
        run_blocking(run_blocking(self._folder(None)).rebuild())

    @property
    def problems(self) -> dict[str, str]:
        """The files that could not be read, or not wholly, or that hold keys, each with the reason."""
        return {name: why for folder in list(self._folders.values()) for name, why in folder.problems.items()}

    def quoted(self, field: str | None = None) -> Callable[..., str | None]:
        """A rule, for a `Guard` or an `AssertionCheckerModule`, that each quotation stands in a retrieved passage.

        The quotations are the texts in the output `field`, or else whatever any output has in quotation marks.
        """
        return quotation_rule(self.name, field)

    async def run(self, arguments: dict[str, Any], context: FlockContext) -> Any:
        passages = await self.search_async(arguments["query"], context=context)
        found = [
            {"path": p.path, **({"page": p.page} if p.page else {}), "start": p.start, "end": p.end, "text": p.text}
            for p in passages
        ]
        return json.dumps(found, ensure_ascii=False) if found else "No passage fits."

    def declare(self, definition: Definition) -> Declaration:
        return Declaration(self._embedding.max_calls)

    def _find(self, index: Index, text: str, vector: bytes | None, limit: int) -> list[Passage]:
        if vector:
            index.require_embedder(self._embedding.name, len(vector))
        return best_passages(index, index.query(text, vector), limit, self._reading.size)

    async def _folder(self, context: FlockContext | None) -> IndexedFolder:
        """Outside a run, it stays with the index that it used last."""
        database: Database | None = getattr(context.store, "database", None) if context else None
        if database and database.is_durable and not self._is_placed:
            self._place = database.path.with_name("search") if database.path else database
        place = self._place
        key = place.name if isinstance(place, Database) else place
        return self._folders.get(key) or await in_thread(self._open, key, place)

    def _open(self, key: Any, place: Path | Database | str) -> IndexedFolder:
        about = [self._drive[0] if self._drive else str(self._path), *astuple(self._reading)]
        name = "k" + digest(json.dumps(about))[:16]
        with self._lock:
            if key not in self._folders:
                files = place if isinstance(place, Path) else self._default
                source: Source = (
                    DriveFolder(self._drive[0], files / name, self._drive[1])
                    if self._drive
                    else LocalFolder(self._path, [files])
                )
                self._folders[key] = IndexedFolder(source, _index_at(place, name), self._embedding, self._reading)
        return self._folders[key]


def _index_at(place: Path | Database | str, name: str) -> Index:
    if isinstance(place, Path):
        return SQLiteIndex(place / f"{name}.db")
    from flock.search.postgres import PostgresIndex

    return PostgresIndex((open_database(place) if isinstance(place, str) else place).reopened(), name)
