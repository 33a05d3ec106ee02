"""The tables and triggers that know who uses each large value, so that deleting need not read the whole journal.

`blob_uses` has a row for each blob that a run, a turn, a cached step or another blob names. `loose_blobs` has those
that may have no use left: one that was stored and never named, and one that has lost a use.
"""

_HOLDERS = [
    ("runs", "'run ' || {row}.number", "input"),
    ("records", "'run ' || {row}.run", "body"),
    ("turns", "'turn ' || {row}.number", "body"),
    ("cache", "'cache ' || {row}.key || ' ' || {row}.occurrence", "value"),
    ("blobs", "{row}.digest", "data"),
]
"""Each table, what holds its rows' blobs, and the column that names them. Records go only with their run."""

_TABLES = [
    "CREATE TABLE blob_uses(holder TEXT NOT NULL, digest TEXT NOT NULL, PRIMARY KEY(holder, digest))",
    "CREATE INDEX uses_by_digest ON blob_uses(digest)",
    "CREATE TABLE loose_blobs(number {serial} PRIMARY KEY, digest TEXT NOT NULL)",
    "CREATE INDEX loose_by_digest ON loose_blobs(digest)",
]
UNUSED = "NOT EXISTS (SELECT 1 FROM blob_uses WHERE digest = blobs.digest)"
_LOOSEN = f"INSERT INTO loose_blobs(digest) SELECT digest FROM blobs WHERE {UNUSED}"

# Both find what `blobs_named_in` does. SQLite has no regular expressions, so there the text is split into an array.
SQLITE = {
    "serial": "INTEGER",
    "names_any": """instr(CAST({text} AS BLOB), CAST('"blob":"' AS BLOB))""",
    "named": r"""substr(part.value, 1, 40) FROM {rows}
        json_each('[' || replace(json_quote(CAST({text} AS TEXT)), '\"blob\":\"', '","') || ']') AS part
        WHERE part.key > 0 AND substr(part.value, 1, 40) NOT GLOB '*[^0-9a-f]*'""",
    "trigger": "CREATE TRIGGER {name} {event} ON {table} WHEN {when} BEGIN {action}; END",
}
POSTGRES = {
    "serial": "BIGSERIAL",
    "names_any": """position('"blob":"' IN {text}) > 0""",
    "named": """part[1] FROM {rows}
        regexp_matches(flock.as_text({text}), '"blob":"([0-9a-f]{{40}})"', 'g') AS part WHERE true""",
    "trigger": """CREATE FUNCTION flock.{name}() RETURNS trigger LANGUAGE plpgsql
        AS $$ BEGIN {action}; RETURN NEW; END $$;
        CREATE TRIGGER {name} {event} ON {table} FOR EACH ROW WHEN ({when}) EXECUTE FUNCTION flock.{name}()""",
}


def tracking_uses(dialect: dict[str, str]) -> list[str]:
    """The statements that note the uses in a journal as it is, and keep them up from then on."""
    statements = [table.format_map(dialect) for table in _TABLES]

    def trigger(name: str, event: str, table: str, action: str, when: str = "true") -> None:
        statements.append(dialect["trigger"].format(name=name, event=event, table=table, action=action, when=when))

    for table, holder, column in _HOLDERS:
        names_any = dialect["names_any"].format(text=f"new.{column}")
        noting = f"INSERT INTO blob_uses SELECT {holder.format(row='new')}, {dialect['named']} ON CONFLICT DO NOTHING"
        stored = f"(SELECT * FROM {table} AS new WHERE {names_any}) AS new,"
        statements.append(noting.format(text=f"new.{column}", rows=stored))
        trigger(f"{table}_added", "AFTER INSERT", table, noting.format(text=f"new.{column}", rows=""), names_any)
        if table != "records":
            dropping = f"DELETE FROM blob_uses WHERE holder = {holder.format(row='old')}"
            trigger(f"{table}_deleted", "AFTER DELETE", table, dropping)
    trigger("blob_stored", "AFTER INSERT", "blobs", f"{_LOOSEN} AND digest = new.digest")
    trigger("use_added", "AFTER INSERT", "blob_uses", "DELETE FROM loose_blobs WHERE digest = new.digest")
    trigger("use_deleted", "AFTER DELETE", "blob_uses", "INSERT INTO loose_blobs(digest) VALUES (old.digest)")
    if dialect is POSTGRES:  # A blob that a transaction stores again, or names, must outlast a deletion beside it.
        for table in ("blobs", "blob_uses"):
            holding = "PERFORM FROM blobs WHERE digest = new.digest FOR KEY SHARE"
            trigger(f"{table}_hold", "BEFORE INSERT", table, holding)
    return [*statements, _LOOSEN]
