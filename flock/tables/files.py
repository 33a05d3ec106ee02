"""Opens a batch file as text and hands it to its format."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import TextIO

from flock.errors import InputError
from flock.tables.columns import FieldNames
from flock.tables.delimited import delimited_records
from flock.tables.objects import json_records
from flock.tables.records import Record

_JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
_WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods", ".numbers")
_JSON_START = re.compile(r'\s*(\[\s*)?\{\s*"')


def read_records(path: Path, fields: FieldNames, encoding: str) -> Iterator[Record]:
    if path.suffix.lower() in _WORKBOOK_SUFFIXES:
        raise InputError("It is a spreadsheet workbook. Save the sheet as CSV UTF-8 and pass that file.")
    try:
        with _open(path, encoding) as file:
            start = file.read(1000)
            file.seek(0)
            if "\0" in start[:4]:  # NUL is valid in most encodings, but no table starts with it.
                raise UnicodeError
            is_json = path.suffix.lower() in _JSON_SUFFIXES or _JSON_START.match(start)
            yield from (json_records if is_json else delimited_records)(file, fields)
    except OSError as error:
        raise InputError(f"It cannot be read: {error.strerror}.") from None
    except UnicodeError:
        raise InputError(
            f"It is not {encoding.removesuffix('-sig')} text. Pass its encoding, such as --encoding cp1252 "
            "or --encoding utf-16. If it is a workbook, save the sheet as CSV UTF-8."
        ) from None


def _open(path: Path, encoding: str) -> TextIO:
    if path.exists() and not path.is_file():
        raise InputError("It is a folder or a pipe. Save the rows in a file and pass that.")
    try:
        return path.open(encoding=encoding)
    except LookupError:
        raise InputError(
            f"{encoding!r} is not a text encoding. Pass --encoding a name such as cp1252 or utf-16."
        ) from None
