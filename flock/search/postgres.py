"""The index in PostgreSQL, in the schema `flock_search`: its text search for the words, pgvector for the vectors."""

from __future__ import annotations

import json
from array import array
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any

from flock.errors import JournalError
from flock.journal.storage import Database
from flock.search.index import Index

_EXACT_UP_TO = 10_000
_MOST_DIMENSIONS = 4000
_MOST_EXPLORED = 1000
_SCHEMA = """
DROP TABLE IF EXISTS $about, $sources, $entries;
CREATE TABLE $about(format INTEGER, embedder TEXT, dimensions INTEGER);
INSERT INTO $about VALUES (1, NULL, NULL);
CREATE TABLE $sources(name TEXT PRIMARY KEY, digest TEXT, problem TEXT);
CREATE TABLE $entries(
    id BIGSERIAL PRIMARY KEY, source TEXT, start INTEGER, page INTEGER, digest TEXT, vector pgvector.vector,
    text TEXT, words TEXT, found_by tsvector GENERATED ALWAYS AS (to_tsvector('english', words)) STORED
);
CREATE INDEX ON $entries(source, start);
CREATE INDEX ON $entries(digest) WHERE vector IS NOT NULL;
CREATE INDEX ON $entries(digest) WHERE vector IS NULL;
CREATE INDEX ON $entries USING gin(found_by) WITH (fastupdate = off)
"""
# PostgreSQL's ranking does not know how rare a word is, so it ranks by each alone. One occurrence has the rank 0.0608.
_MATCHING = """
SELECT id, sum(rarity * rank / 0.0608)::float8
FROM unnest(?::text[], ?::float8[]) AS terms(term, rarity), plainto_tsquery('english', term) AS wanted,
    LATERAL (SELECT id, ts_rank(found_by, wanted) AS rank FROM $entries WHERE found_by @@ wanted LIMIT ?) AS found
GROUP BY id
"""
# Counting a common word would read much of the table, so the planner's estimate stands for it.
_FREQUENCIES = """
WITH common AS MATERIALIZED (
    SELECT lexeme, round(share * ?1::bigint)::bigint AS count
    FROM pg_stats, unnest(most_common_elems::text::text[], most_common_elem_freqs) AS elements(lexeme, share)
    WHERE schemaname = 'flock_search' AND tablename = split_part('$entries', '.', 2) AND attname = 'found_by'
)
SELECT term, coalesce(
    (SELECT count FROM common WHERE lexeme = trim(wanted::text, chr(39)) AND count > 1000),
    (SELECT count(*) FROM $entries WHERE found_by @@ wanted)
)
FROM unnest(?2::text[]) AS term, plainto_tsquery('english', term) AS wanted WHERE numnode(wanted) > 0
"""


class PostgresIndex(Index):
    """In its SQL, `pgvector.` stands for the schema of that extension, which need not be on the search path."""

    _vector = "?::pgvector.vector"
    _extension = ""

    def __init__(self, database: Database, key: str) -> None:
        """`database` is for indexes alone, since building the index of vectors may take minutes."""
        self.name = f"{key} in {database.name}"
        self._database = database
        self._key = f"{key}_nearest"
        self._tables = f"flock_search.{key}_"
        self._set_up()

    def _exists(self) -> bool:
        return all(self._query("SELECT to_regclass('$about'), to_regclass('$sources'), to_regclass('$entries')")[0])

    def _set_up(self) -> None:
        find = "SELECT extnamespace::regnamespace::text FROM pg_extension WHERE extname = 'vector'"
        with self._database.transaction("flock_search"):
            if not self._query(find):
                try:
                    self._query("CREATE EXTENSION vector")
                except JournalError as error:
                    fix = "Install it and run CREATE EXTENSION vector, or give a folder as `index=`"
                    raise self.failure(f"it needs pgvector. {fix}") from error
            ((self._extension,),) = self._query(find)
            if not self._query("SELECT 1 FROM pg_namespace WHERE nspname = 'flock_search'"):
                self._query("CREATE SCHEMA flock_search")
            if not self._exists():
                self._query(_SCHEMA)
            self._upgrade("ALTER TABLE $about ADD COLUMN revision BIGINT;")

    def optimize(self) -> None:
        with self._writing():
            self._query("ANALYZE $entries")
            if (vectors := self._indexable()) and self._frequencies(())[0] > _EXACT_UP_TO:
                self._query("SET LOCAL maintenance_work_mem = '256MB'")
                method = f"hnsw(({vectors}) pgvector.halfvec_ip_ops)"
                self._query(f"CREATE INDEX IF NOT EXISTS {self._key} ON $entries USING {method}")

    def drop_vectors(self) -> None:
        with self._writing():
            self._query(f"DROP INDEX IF EXISTS flock_search.{self._key}")
            super().drop_vectors()

    def _indexable(self) -> str:
        """SQL for the vectors as pgvector can index them, if it can."""
        ((count,),) = self._query("SELECT dimensions FROM $about")
        return f"vector::pgvector.halfvec({count})" if count and count <= _MOST_DIMENSIONS else ""

    def _query(self, sql: str, *values: Any) -> list[Any]:
        return self._database.query(sql.replace("$", self._tables).replace("pgvector.", f"{self._extension}."), *values)

    def _transaction(self) -> AbstractContextManager[None]:
        return self._database.transaction(self._tables)

    def _stored(self, vector: bytes) -> str:
        return json.dumps(array("f", vector).tolist())

    def _read(self, stored: str) -> bytes:
        return array("f", json.loads(stored)).tobytes()

    def _frequencies(self, terms: Sequence[str]) -> tuple[int, dict[str, int]]:
        ((total,),) = self._query("SELECT reltuples::bigint FROM pg_class WHERE oid = '$entries'::text::regclass")
        if total < _EXACT_UP_TO:
            ((total,),) = self._query("SELECT count(*) FROM $entries")
        return total, dict(self._query(_FREQUENCIES, total, list(terms)))

    def _matching(self, terms: Mapping[str, float], most: int) -> dict[int, float]:
        return dict(self._query(_MATCHING, list(terms), list(terms.values()), most))

    def _nearest(self, vector: bytes, count: int) -> list[int]:
        """The HNSW index gives only as many as it explores, less any that were deleted. Then all are compared."""
        exact = "vector OPERATOR(pgvector.<#>) ?::pgvector.vector"
        rough = f"{vectors} OPERATOR(pgvector.<#>) ?::pgvector.halfvec" if (vectors := self._indexable()) else exact
        explore = f"SELECT set_config('hnsw.ef_search', '{min(2 * count, _MOST_EXPLORED)}', true)"
        select = f"SELECT id FROM $entries WHERE vector IS NOT NULL AND ({explore}) <> ''"
        for distance in (rough, exact):
            found = self._query(f"{select} ORDER BY {distance} LIMIT ?", self._stored(vector), count)
            if len(found) == count:
                break
        return [id for (id,) in found]
