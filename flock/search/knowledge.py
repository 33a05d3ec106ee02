"""A folder of documents as a tool."""

from __future__ import annotations

import json
import os
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import astuple
from functools import partial
from pathlib import Path
from typing import Any

from flock.common.files import refuse_empty
from flock.common.names import owner_key, stays_apart
from flock.common.redaction import digest
from flock.common.threads import blocking, in_thread
from flock.common.values import as_list, keep_latest, without_empty
from flock.documents.reading import SAVED_MAIL
from flock.documents.sources.base import Source
from flock.documents.sources.drive import LINK, DriveFolder, folder_in
from flock.documents.sources.local import LocalFolder
from flock.errors import ToolError, WiringError
from flock.extend import Declaration, Definition, FlockContext, Signature, Tool, current_context, distrust
from flock.journal.storage import Database, is_url, open_database
from flock.journal.storage.indexes import note_use
from flock.search.embedding import EmbedderChoice, Embedding
from flock.search.folder import IndexedFolder, Reading
from flock.search.index import Index
from flock.search.passages import Passage, best_passages
from flock.search.quotations import quotation_rule
from flock.search.sqlite import SQLiteIndex
from flock.search.words import query_of, require_count

DEFAULT_PLACE = ".flock/search"
_MOST_OPEN = 64
"""So many tenants' indexes are kept open. Opening another again embeds nothing."""
Location = Path | tuple[str, Any]
"""A folder on disk, or the id and resource key of one in Drive."""
_ABOUT = "Search the documents for passages that answer a question. Cite the path, and any page, of those that you use."


class Knowledge(Tool):
    """A folder, or the link of one in Google Drive, that a model or your code can search.

    `path` may be a function of the run's context, such as `lambda context: f"docs/{context.owner}"`, so that each
    tenant searches a folder and an index of its own.

    Its index follows the files by itself. It is kept beside the journal of the run that uses it, and otherwise in
    `.flock/search`; `index` names another folder, or a `postgresql://` URL. `only` has patterns of file names.

    Passages of mails are untrusted. `untrusted=True` says so of all passages, and `False` of none.
    """

    def __init__(
        self,
        path: str | os.PathLike[str] | Callable[[FlockContext], str | os.PathLike[str]],
        *,
        name: str = "search_knowledge",
        description: str = _ABOUT,
        limit: int = 5,
        passage_size: int = 800,
        embedder: EmbedderChoice = None,
        index: str | os.PathLike[str] | None = None,
        only: str | Sequence[str] = (),
        encoding: str = "utf-8-sig",
        untrusted: bool | None = None,
    ) -> None:
        super().__init__(name, description, Signature.of("query: str | what to look for"), read_only=True)
        self.untrusted = bool(untrusted)
        self._distrusts_mail = untrusted is None
        self.limit = require_count("limit", limit)
        refuse_empty("Knowledge's index", index)
        self._path = path if callable(path) else _located(path)
        size = require_count("passage_size", passage_size, 20, 20_000)
        self._reading = Reading(as_list(only), size, encoding)
        self._embedding = Embedding(embedder)
        self._is_placed = index is not None
        self._default = Path(DEFAULT_PLACE).resolve()
        self._place: Path | Database | str = self._default
        if index is not None:
            self._place = str(index) if is_url(index) else Path(index).expanduser().resolve()
        self._folders: dict[Any, IndexedFolder] = {}
        self._databases: dict[str, Database] = {}
        self._lock = threading.Lock()

    def search(self, text: str, limit: int | None = None) -> list[Passage]:
        """The passages that fit best, best first."""
        return blocking(self.search_async(text, limit))

    async def search_async(
        self, text: str, limit: int | None = None, *, context: FlockContext | None = None
    ) -> list[Passage]:
        """`search`, for async code. By default, `context` is that of the run that calls it."""
        context = context or current_context.get(None)
        limit = self.limit if limit is None else require_count("limit", limit)
        text = query_of(text)
        folder = await self._folder(context)
        vector = await self._embedding.of(text, context)
        for at_once in (False, True):
            await folder.update(at_once)
            if vector:
                with self._embedding.or_keywords(context):
                    await folder.embed(context)
            found = await folder.read(partial(self._find, folder, text, vector, limit))
            if not folder.has_changed({passage.path for passage in found}):
                break
        for passage in found:
            is_mail = passage.path.lower().endswith(SAVED_MAIL)
            if self.untrusted or (self._distrusts_mail and is_mail):
                distrust(self.name, "\n".join([*passage.headings, passage.text]), context)
        return found

    def update(self) -> None:
        """Bring the index up to date now, as a search would. It raises if the embedder is down."""
        blocking(self._update(embeds_anew=False))

    def rebuild(self) -> None:
        """Embed every passage again, as after a change of embedder."""
        blocking(self._update(embeds_anew=True))

    async def _update(self, *, embeds_anew: bool) -> None:
        context = current_context.get(None)
        folder = await self._folder(context)
        if embeds_anew:
            await in_thread(folder.index.revision)  # It may have been deleted.
            await in_thread(folder.index.drop_vectors)
            self._embedding.refused.clear()
        await folder.update(at_once=True)
        await folder.embed(context)

    @property
    def problems(self) -> dict[str, str]:
        """The files that could not be wholly read, hold keys or were refused by the embedder, and why.

        With a folder for each tenant, a file is named by its whole path.
        """
        return {
            f"{location}/{name}" if callable(self._path) else name: why
            for (location, _), folder in list(self._folders.items())
            for name, why in folder.problems.items()
        }

    def quoted(self, field: str | None = None) -> Callable[..., str | None]:
        """A rule, for a `Guard` or an `AssertionCheckerModule`, that each quotation stands in a retrieved passage.

        The quotations are the texts in the output `field`, or else whatever any output has in quotation marks.
        """
        return quotation_rule(self.name, field)

    async def run(self, arguments: dict[str, Any], context: FlockContext) -> Any:
        passages = await self.search_async(arguments["query"], context=context)
        found = [
            {"path": p.path, "start": p.start, "end": p.end}
            | without_empty({"page": p.page, "headings": p.headings, "text": p.text})
            for p in passages
        ]
        return json.dumps(found, ensure_ascii=False) if found else "No passage fits."

    def declare(self, definition: Definition) -> Declaration:
        only = [pattern.lower() for pattern in self._reading.only]
        may_hold_mail = not only or any(
            pattern.endswith(SAVED_MAIL) or not Path(pattern).suffix[1:].isalnum() for pattern in only
        )
        sources = {self.name} if self._distrusts_mail and may_hold_mail else set()
        return Declaration(self._embedding.max_calls, sources=sources)

    def _find(self, folder: IndexedFolder, text: str, vector: bytes | None, limit: int) -> list[Passage]:
        if vector:
            folder.index.require_embedder(self._embedding.name, len(vector))
        return best_passages(folder.index, folder.index.query(text, vector), limit, self._reading.size, folder.versions)

    def _location(self, context: FlockContext | None) -> Location:
        if not callable(self._path):
            return self._path
        if not context:
            raise WiringError("This Knowledge's folder depends on the run. Outside one, use Knowledge(that folder).")
        path = self._path(context)
        # To read the owner also keeps the call out of the step cache.
        if path and stays_apart(path, context.owner):
            with suppress(WiringError):
                return _located(path)
        raise ToolError("This run has no documents: it has no folder, or its owner is missing or no plain name.")

    async def _folder(self, context: FlockContext | None) -> IndexedFolder:
        """Outside a run, it stays with the index that it used last."""
        location = self._location(context)
        database: Database | None = getattr(context.store, "database", None) if context else None
        if database and database.is_durable and not self._is_placed:
            self._place = database.path.with_name("search") if database.path else database
        place = self._place
        files = place if isinstance(place, Path) else self._default
        about = [str(location) if isinstance(location, Path) else location[0], *astuple(self._reading)]
        name = "k" + digest(json.dumps(about))[:16]
        if context and callable(self._path):
            await note_use(context.store, owner_key(context.owner), name, files)
        return await in_thread(self._open, location, place, files, name)  # type: ignore[no-any-return]

    def _open(self, location: Location, place: Path | Database | str, files: Path, name: str) -> IndexedFolder:
        key = location, place.name if isinstance(place, Database) else place
        with self._lock:
            folder = self._folders.get(key)
            if not folder:
                source: Source
                if isinstance(location, Path):
                    source = LocalFolder(location, [files])
                else:
                    source = DriveFolder(location[0], files / name, location[1])
                folder = IndexedFolder(source, self._index_at(place, name), self._embedding, self._reading)
            keep_latest(self._folders, key, folder, _MOST_OPEN)
        return folder

    def _index_at(self, place: Path | Database | str, name: str) -> Index:
        """Tenants share their connections to PostgreSQL."""
        if isinstance(place, Path):
            return SQLiteIndex(place / f"{name}.db")
        from flock.search.postgres import PostgresIndex

        if (key := place if isinstance(place, str) else place.name) not in self._databases:
            self._databases[key] = (open_database(place) if isinstance(place, str) else place).reopened()
        return PostgresIndex(self._databases[key], name)


def _located(path: str | os.PathLike[str]) -> Location:
    if not os.fspath(path).strip():
        raise WiringError("Knowledge's path is empty. Give a folder.")
    if link := LINK.fullmatch(os.fspath(path)):
        return folder_in(link)
    folder = Path(path).expanduser().resolve()
    if not folder.is_dir():
        raise WiringError(f"Knowledge takes a folder, or the link of one in Google Drive. {folder} is no folder.")
    return folder
