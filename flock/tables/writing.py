"""Writes results as JSON Lines, CSV or TSV."""

import csv
import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import Any

from pydantic_core import to_jsonable_python

from flock.errors import InputError

SEPARATORS = {".jsonl": None, ".ndjson": None, ".csv": ",", ".tsv": "\t"}
_FORMULA = re.compile(r"[\t\r]|[\s\0\ufeff]*[=+\-@＝＋－＠]")
_NEGATIVE_NUMBER = re.compile(r"-[0-9]+(\.[0-9]+)?([eE][+-]?[0-9]+)?")
# Some readers end a line at the first three, and UTF-8 cannot hold a lone surrogate.
_NEEDS_ESCAPE = re.compile(r"[\x85\u2028\u2029\ud800-\udfff]")


def json_line(row: Mapping[str, Any]) -> str:
    """The row as one line of valid JSON, without the line end."""
    return _dump({name: _plain(value) for name, value in row.items()})


@contextmanager
def write_rows(path: str | PathLike[str], columns: Sequence[str]) -> Iterator[Callable[[Mapping[str, Any]], None]]:
    """Gives a function that writes and flushes one row, in the format that the suffix names.

    CSV and TSV hold exactly `columns`; JSON Lines holds each row's own keys. Raises `InputError` for an
    unknown suffix or a file that cannot be written.
    """
    path = Path(path)
    if path.suffix.lower() not in SEPARATORS:
        raise InputError(f"{path}: Results cannot be written in this format. Use {', '.join(SEPARATORS)}.")
    separator = SEPARATORS[path.suffix.lower()]
    encoding = "utf-8-sig" if separator else "utf-8"  # Excel needs the BOM to recognise UTF-8.
    with _reporting(path):
        file = path.open("w", encoding=encoding, errors="backslashreplace", newline="")
    table = csv.writer(file, delimiter=separator or ",")

    def write_cells(values: Iterable[Any]) -> None:
        with _reporting(path):
            table.writerow(map(spreadsheet_cell, values))
            file.flush()

    def write_json(row: Mapping[str, Any]) -> None:
        with _reporting(path):
            print(json_line(row), file=file, flush=True)

    try:
        if separator:
            write_cells(columns)
            yield lambda row: write_cells(map(row.get, columns))
        else:
            yield write_json
    finally:
        with _reporting(path):
            file.close()


@contextmanager
def _reporting(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"{path}: It cannot be written: {error.strerror}. Choose another --out.") from None


def spreadsheet_cell(value: Any) -> str:
    plain = _plain(value)
    text = "" if plain is None else plain if isinstance(plain, str) else _dump(plain)
    return f"'{text}" if _FORMULA.match(text) and not _NEGATIVE_NUMBER.fullmatch(text) else text


def _plain(value: Any) -> Any:
    """The value in JSON's types. A finished result is never lost because it will not serialise."""
    try:
        plain = to_jsonable_python(value, bytes_mode="base64", fallback=str)
        # JSON has no NaN or infinity, and a model's own settings can let them through.
        return plain if isinstance(plain, str) else json.loads(json.dumps(plain), parse_constant=str)
    except (ValueError, TypeError):
        return str(value)


def _dump(plain: Any) -> str:
    return _NEEDS_ESCAPE.sub(lambda found: f"\\u{ord(found[0]):04x}", json.dumps(plain, ensure_ascii=False))
