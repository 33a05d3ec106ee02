"""Reads and writes the batch files of `flockctl run --inputs FILE --out FILE`."""

from flock.tables.cells import from_text
from flock.tables.reading import Row, RowError, Rows, read_rows
from flock.tables.writing import json_line, write_rows

__all__ = ["Row", "RowError", "Rows", "from_text", "json_line", "read_rows", "write_rows"]
