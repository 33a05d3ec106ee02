"""The journal's file format. A change is a new entry in `MIGRATIONS`; the old ones never change."""

APPLICATION_ID = int.from_bytes(b"FLCK")

MIGRATIONS: list[list[str]] = [
    [
        """CREATE TABLE runs(
            number INTEGER PRIMARY KEY AUTOINCREMENT,
            id TEXT NOT NULL UNIQUE,
            flock TEXT NOT NULL,
            start TEXT NOT NULL,
            input TEXT NOT NULL,
            status TEXT NOT NULL,
            owner TEXT,
            created REAL NOT NULL,
            updated REAL NOT NULL,
            batch TEXT,
            forked_from TEXT,
            session TEXT,
            last_turn INTEGER
        )""",
        "CREATE INDEX runs_by_session ON runs(session, status) WHERE session IS NOT NULL",
        "CREATE TABLE turns(number INTEGER PRIMARY KEY AUTOINCREMENT, session TEXT NOT NULL, body TEXT NOT NULL)",
        "CREATE INDEX turns_by_session ON turns(session)",
        "CREATE INDEX runs_by_batch ON runs(batch) WHERE batch IS NOT NULL",
        # Append-only. `copied` marks what a fork took over from its parent, and so did not pay for.
        """CREATE TABLE records(
            run INTEGER NOT NULL,
            kind TEXT NOT NULL,
            address TEXT NOT NULL,
            copied INTEGER NOT NULL DEFAULT 0,
            body TEXT NOT NULL
        )""",
        "CREATE INDEX records_by_run ON records(run)",
        "CREATE TABLE blobs(digest TEXT PRIMARY KEY, data BLOB NOT NULL)",
        """CREATE TABLE cache(
            key TEXT NOT NULL,
            occurrence INTEGER NOT NULL,
            address TEXT NOT NULL,
            maker TEXT NOT NULL,
            inputs TEXT NOT NULL,
            parts TEXT NOT NULL,
            value TEXT NOT NULL,
            UNIQUE(key, occurrence)
        )""",
        "CREATE INDEX cache_by_maker ON cache(maker)",
        "CREATE INDEX cache_by_inputs ON cache(maker, inputs)",
        "CREATE TABLE open_batches(key TEXT PRIMARY KEY, batch TEXT NOT NULL) WITHOUT ROWID",
    ],
]
VERSION = len(MIGRATIONS)
