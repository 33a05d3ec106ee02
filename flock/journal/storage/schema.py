"""The journal's tables. A change is a new migration for each store; the old ones never change."""

import time

APPLICATION_ID = int.from_bytes(b"FLCK")

LEASE_MARK = "-f3"
"""Ends the lease of every process that knows this format."""
TABLES = ("runs", "records", "blobs", "turns", "cache", "open_batches", "state")

_ADDED_TO_RUNS = [
    "owner TEXT NOT NULL DEFAULT ''",
    "epoch INTEGER NOT NULL DEFAULT 0",
    "expires DOUBLE PRECISION",
    "format INTEGER NOT NULL DEFAULT 1",
    "definition TEXT",
    "line INTEGER",
    "error TEXT",
    # The totals as of the run's last ending. While `calls` is NULL, they must be counted from its records.
    *(f"{name} BIGINT" for name in ("steps", "calls", "input_tokens", "output_tokens", "cached_tokens")),
    *(f"{name} DOUBLE PRECISION" for name in ("cost", "seconds")),
]
_INDEXES_OF_2 = [
    "CREATE INDEX runs_by_owner ON runs(owner) WHERE owner <> ''",
    "CREATE INDEX runs_unended ON runs(status) WHERE status IN ('running', 'interrupted')",
    "CREATE INDEX cache_by_owner ON cache(owner, session)",
    "CREATE INDEX state_by_space ON state(space, number)",
    "CREATE INDEX state_by_owner ON state(owner) WHERE owner <> ''",
]
_STATE = "space TEXT NOT NULL, key TEXT NOT NULL, owner TEXT NOT NULL, value TEXT NOT NULL, UNIQUE(space, key)"

_ERROR_IN_1 = """(
    SELECT CASE WHEN json_valid(body) THEN json_extract(body, '$.error') END FROM records
    WHERE run = number AND kind = 'end' ORDER BY rowid DESC LIMIT 1
)"""
_STATUS_IN_2 = "CASE status WHEN 'interrupted' THEN 'running' WHEN 'unreadable' THEN 'failed' ELSE status END"
_TO_3 = [
    "UPDATE runs SET lease = NULL WHERE lease IS NOT NULL",
    "ALTER TABLE runs ADD COLUMN cause TEXT",
    "ALTER TABLE runs ADD COLUMN has_deps INTEGER NOT NULL DEFAULT 0",
    "ALTER TABLE runs ADD COLUMN sample INTEGER NOT NULL DEFAULT 0",
    "ALTER TABLE runs ADD COLUMN is_evaluation INTEGER NOT NULL DEFAULT 0",
    "CREATE INDEX runs_paused ON runs(flock, number) WHERE status = 'paused'",
    # The check keeps out an older process that had the journal open but was idle, and so could not be seen.
    f"""ALTER TABLE runs ADD COLUMN unreadable INTEGER NOT NULL DEFAULT 0
        CONSTRAINT a_newer_flock_has_upgraded_this_journal CHECK (lease LIKE '%{LEASE_MARK}')""",
    f"""UPDATE runs SET unreadable = CASE status WHEN 'unreadable' THEN 1 ELSE 0 END, status = {_STATUS_IN_2}
        WHERE status IN ('interrupted', 'unreadable')""",
    "CREATE INDEX runs_running ON runs(status, number) WHERE status = 'running'",
    "ALTER TABLE runs ADD COLUMN due DOUBLE PRECISION",
    "CREATE INDEX runs_due ON runs(flock, due) WHERE due IS NOT NULL",
    "ALTER TABLE runs ADD COLUMN awaits TEXT",
    "ALTER TABLE cache ADD COLUMN run TEXT",
    *(
        f"ALTER TABLE state ADD COLUMN {column}"
        for column in ("run TEXT", "session TEXT", "ages_from DOUBLE PRECISION")
    ),
    *(f"ALTER TABLE turns ADD COLUMN {column}" for column in ("flock TEXT", "created DOUBLE PRECISION")),
]
# A turn whose run is gone belongs to the flock that next continues its session, and is as old as the upgrade.
_OF_ITS_RUN = """coalesce((SELECT runs.{0} FROM runs WHERE runs.number = turns.run), (
    SELECT max(runs.{0}) FROM runs WHERE turns.run IS NULL AND runs.session = turns.session AND runs.owner = turns.owner
))"""
_FLOCK_OF_TURN = _OF_ITS_RUN.format("flock")
_TIME_OF_TURN = f"coalesce({_OF_ITS_RUN.format('updated')}, {time.time()})"
_TURNS_TO_3 = f"UPDATE turns SET flock = {_FLOCK_OF_TURN}, created = {_TIME_OF_TURN}"

AS_THE_NEXT_FORMAT = {
    1: {
        "runs": f"""SELECT *, CASE error WHEN 'Interrupted.' THEN 'interrupted' WHEN 'Cancelled.' THEN 'cancelled'
            ELSE stored_status END AS status FROM (
                SELECT number, id, flock, start, input, status AS stored_status, created, updated, batch, forked_from,
                session, last_turn, owner AS lease, '' AS owner, 0 AS epoch, NULL AS expires, 1 AS format,
                NULL AS definition, NULL AS line, CASE status WHEN 'failed' THEN {_ERROR_IN_1} END AS error,
                NULL AS steps, NULL AS calls, NULL AS input_tokens, NULL AS output_tokens, NULL AS cached_tokens,
                NULL AS cost, NULL AS seconds FROM runs
            )""",
        "turns": "SELECT *, '' AS owner, NULL AS run FROM turns",
        "cache": "SELECT rowid, *, NULL AS owner, NULL AS session FROM cache",
        "state": "SELECT 0 AS number, '' AS space, '' AS key, '' AS owner, '' AS value WHERE false",
    },
    2: {
        "runs": f"""SELECT number, id, flock, start, input, created, updated, batch, forked_from, session, last_turn,
            lease, owner, epoch, expires, format, definition, line, error, steps, calls, input_tokens, output_tokens,
            cached_tokens, cost, seconds, {_STATUS_IN_2} AS status, CAST(NULL AS TEXT) AS cause, 0 AS has_deps,
            0 AS sample, 0 AS is_evaluation, CAST(NULL AS TEXT) AS awaits,
            CASE status WHEN 'unreadable' THEN 1 ELSE 0 END AS unreadable, CAST(NULL AS DOUBLE PRECISION) AS due
            FROM runs""",
        "turns": f"SELECT *, {_FLOCK_OF_TURN} AS flock, {_TIME_OF_TURN} AS created FROM turns",
        "cache": """SELECT rowid, key, occurrence, address, maker, inputs, parts, value, owner, session, NULL AS run
            FROM cache""",
        "state": "SELECT *, NULL AS run, NULL AS session, NULL AS ages_from FROM state",
    },
}
"""For each older format, its tables as its migration would leave them, so that reading needs no migration."""

SQLITE_MIGRATIONS: list[list[str]] = [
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
    [
        "ALTER TABLE runs RENAME COLUMN owner TO lease",
        *(f"ALTER TABLE runs ADD COLUMN {column}" for column in _ADDED_TO_RUNS),
        # Format 1 called three endings a failure, and told them apart by the error in the last one.
        f"UPDATE runs SET error = {_ERROR_IN_1} WHERE status = 'failed'",
        "UPDATE runs SET status = 'interrupted' WHERE error = 'Interrupted.'",
        "UPDATE runs SET status = 'cancelled' WHERE error = 'Cancelled.'",
        "ALTER TABLE turns ADD COLUMN owner TEXT NOT NULL DEFAULT ''",
        "ALTER TABLE turns ADD COLUMN run INTEGER",
        "DROP INDEX turns_by_session",
        "CREATE INDEX turns_by_session ON turns(owner, session)",
        "DROP INDEX runs_by_session",
        "CREATE INDEX runs_by_session ON runs(session, owner, status) WHERE session IS NOT NULL",
        # An entry of format 1 has NULL for both, since nobody knows whose text it holds.
        "ALTER TABLE cache ADD COLUMN owner TEXT",
        "ALTER TABLE cache ADD COLUMN session TEXT",
        f"CREATE TABLE state(number INTEGER PRIMARY KEY AUTOINCREMENT, {_STATE})",
        *_INDEXES_OF_2,
    ],
    [*_TO_3, _TURNS_TO_3, "DROP INDEX runs_unended"],
]

POSTGRES_MIGRATIONS: dict[int, list[str]] = {
    2: [
        "CREATE TABLE flock.format(version INTEGER NOT NULL)",
        "INSERT INTO flock.format VALUES (2)",
        f"""CREATE TABLE runs(
            number BIGSERIAL PRIMARY KEY,
            id TEXT NOT NULL UNIQUE,
            flock TEXT NOT NULL,
            start TEXT NOT NULL,
            input TEXT NOT NULL,
            status TEXT NOT NULL,
            lease TEXT,
            created DOUBLE PRECISION NOT NULL,
            updated DOUBLE PRECISION NOT NULL,
            batch TEXT,
            forked_from TEXT,
            session TEXT,
            last_turn BIGINT,
            {", ".join(_ADDED_TO_RUNS)}
        )""",
        "CREATE INDEX runs_by_session ON runs(session, owner, status) WHERE session IS NOT NULL",
        "CREATE INDEX runs_by_batch ON runs(batch) WHERE batch IS NOT NULL",
        """CREATE TABLE turns(
            number BIGSERIAL PRIMARY KEY, session TEXT NOT NULL, body TEXT NOT NULL, owner TEXT NOT NULL, run BIGINT
        )""",
        "CREATE INDEX turns_by_session ON turns(owner, session, number)",
        """CREATE TABLE records(
            run BIGINT NOT NULL,
            kind TEXT NOT NULL,
            address TEXT NOT NULL,
            copied INTEGER NOT NULL DEFAULT 0,
            body TEXT NOT NULL,
            rowid BIGSERIAL PRIMARY KEY
        )""",
        "CREATE INDEX records_by_run ON records(run, rowid)",
        "CREATE TABLE blobs(digest TEXT PRIMARY KEY, data BYTEA NOT NULL)",
        """CREATE TABLE cache(
            key TEXT NOT NULL,
            occurrence INTEGER NOT NULL,
            address TEXT NOT NULL,
            maker TEXT NOT NULL,
            inputs TEXT NOT NULL,
            parts TEXT NOT NULL,
            value TEXT NOT NULL,
            owner TEXT,
            session TEXT,
            rowid BIGSERIAL PRIMARY KEY,
            UNIQUE(key, occurrence)
        )""",
        "CREATE INDEX cache_by_maker ON cache(maker, rowid)",
        "CREATE INDEX cache_by_inputs ON cache(maker, inputs, rowid)",
        "CREATE TABLE open_batches(key TEXT PRIMARY KEY, batch TEXT NOT NULL)",
        f"CREATE TABLE state(number BIGSERIAL PRIMARY KEY, {_STATE})",
        *_INDEXES_OF_2,
    ],
    3: [*_TO_3, _TURNS_TO_3, "DROP INDEX flock.runs_unended"],
}
