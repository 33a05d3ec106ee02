"""The index in a SQLite file, or in memory: FTS5 for the words, and NumPy for the vectors."""

from __future__ import annotations

import sqlite3
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from flock.common.sqlite import SQLiteFile
from flock.search.embedding import matrix
from flock.search.index import Index
from flock.search.words import words

_SCHEMA = """
BEGIN IMMEDIATE;
CREATE TABLE about(format INTEGER, revision INTEGER, embedder TEXT, dimensions INTEGER);
INSERT INTO about VALUES (1, 0, NULL, NULL);
CREATE TABLE sources(name TEXT PRIMARY KEY, digest TEXT, problem TEXT) WITHOUT ROWID;
CREATE TABLE entries(id INTEGER PRIMARY KEY, source, start, page, digest, vector, text, words);
CREATE INDEX entries_by_source ON entries(source, start);
CREATE INDEX entries_by_digest ON entries(digest) WHERE vector IS NOT NULL;
CREATE INDEX entries_unembedded ON entries(digest) WHERE vector IS NULL;
CREATE VIRTUAL TABLE found_by USING fts5(
    words, content=entries, content_rowid=id, tokenize='porter unicode61 remove_diacritics 2'
);
CREATE TRIGGER added AFTER INSERT ON entries BEGIN INSERT INTO found_by(rowid, words) VALUES (new.id, new.words); END;
CREATE TRIGGER removed AFTER DELETE ON entries
    BEGIN INSERT INTO found_by(found_by, rowid, words) VALUES ('delete', old.id, old.words); END;
COMMIT;
"""


class SQLiteIndex(Index):
    def __init__(self, path: Path | None = None) -> None:
        self.name = str(path or "in memory")
        self._file = SQLiteFile(path, "synchronous = NORMAL")  # A power cut may cost the last writes, which are redone.
        self._loaded: dict[str, tuple[int, Any]] = {}
        self._set_up()

    @classmethod
    def of(cls, texts: Iterable[tuple[str, str, bytes | None]]) -> SQLiteIndex:
        """One in memory, of names with their texts and vectors, which is only searched."""
        index = cls()
        add = "INSERT INTO entries(source, start, text, words, vector) VALUES (?, 0, ?, ?, ?)"
        with index._writing(), index._connected() as connection:
            rows = ((name, text, " ".join(words(text)), vector) for name, text, vector in texts)
            connection.executemany(add, rows)
        return index

    def _exists(self) -> bool:
        return not self._file.path or self._file.path.exists()

    def _set_up(self) -> None:
        self._file.close()  # It may have been deleted while it was open.
        try:
            with self._connected(), self._file.setting_up() as connection:
                if not self._query("SELECT 1 FROM sqlite_master"):
                    connection.executescript(_SCHEMA)
                self._upgrade()
        except OSError as error:
            raise self.failure(f"{error}. Give another place as `index=`") from None

    def _query(self, sql: str, *values: Any) -> list[Any]:
        with self._connected() as connection:
            return connection.execute(sql.replace("$", ""), values).fetchall()

    @contextmanager
    def _connected(self) -> Iterator[sqlite3.Connection]:
        try:
            with self._file.connected() as connection:
                yield connection
        except sqlite3.Error as error:
            fix = "If it is damaged, delete it, and it is made again. Or give another place as `index=`"
            raise self.failure(f"{error}. {fix}") from None

    @contextmanager
    def _transaction(self) -> Iterator[None]:
        with self._connected() as connection, connection:
            connection.execute("BEGIN IMMEDIATE")
            yield

    def _frequencies(self, terms: Sequence[str]) -> tuple[int, dict[str, int]]:
        count = "SELECT count(*) FROM found_by WHERE found_by MATCH ?"
        total = self._current("total", lambda: self._query("SELECT count(*) FROM entries")[0][0])
        return total, {term: self._query(count, f'"{term}"')[0][0] for term in terms}

    def _matching(self, terms: Mapping[str, float], most: int) -> dict[int, float]:
        any_of = " OR ".join(f'"{term}"' for term in terms)
        return dict(self._query("SELECT rowid, -bm25(found_by) FROM found_by(?) LIMIT ?", any_of, most))

    def _nearest(self, vector: bytes, count: int) -> list[int]:
        ids, vectors = self._current("vectors", lambda: self._vectors(len(vector)))
        return [ids[at] for at in (vectors @ matrix([vector])[0]).argpartition(-min(count, len(ids)))[-count:]]

    def _vectors(self, size: int) -> tuple[list[int], Any]:
        import numpy as np

        ids = []
        data = bytearray()
        with self._connected() as connection:
            for id, vector in connection.execute("SELECT id, vector FROM entries NOT INDEXED WHERE vector IS NOT NULL"):
                ids.append(id)
                data += vector
        return ids, np.frombuffer(data, "<f4").reshape(len(ids), size // 4)

    def _current(self, name: str, load: Any) -> Any:
        """What `load` gives, kept until any process writes."""
        with self._connected():
            ((revision,),) = self._query("SELECT revision FROM about")
            if self._loaded.get(name, (None,))[0] != revision:
                self._loaded.pop(name, None)  # First, so that two copies are never held.
                self._loaded[name] = revision, load()
            return self._loaded[name][1]


def coverage(texts: Sequence[str], terms: Mapping[str, float]) -> list[float]:
    """For each text, the sum of the weights of the terms that it has in any form."""
    found = [0.0] * len(texts)
    index = SQLiteIndex.of(("", text, None) for text in texts)
    for term, weight in terms.items():
        for id in index._matching({term: weight}, len(texts)):
            found[id - 1] += weight
    return found
