"""A look inside a journal, whichever store it is in."""

import re
import sqlite3
from contextlib import closing

import psycopg

TABLES = ("runs", "records", "blobs", "turns", "cache", "state")


def rows(journal, sql):
    if not str(journal).startswith("postgresql://"):
        with closing(sqlite3.connect(journal)) as connection:
            return connection.execute(sql).fetchall()
    with psycopg.connect(journal) as connection:
        return connection.execute(re.sub(r"FROM (\w+)", r"FROM flock.\1", sql)).fetchall()


def everything(journal):
    return {table: sorted(map(repr, rows(journal, f"SELECT * FROM {table}"))) for table in TABLES}


def holds(journal, text):
    return text in repr(everything(journal))
