"""Opens a batch file and hands it to its format."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from flock.common.files import file_errors
from flock.documents import read_sheets
from flock.documents.sheets import SUFFIXES, WORKBOOKS
from flock.documents.text import not_text, open_text
from flock.errors import InputError
from flock.tables.columns import FieldNames
from flock.tables.delimited import delimited_records
from flock.tables.objects import json_records
from flock.tables.records import Record
from flock.tables.sheets import sheet_records

_JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
_JSON_START = re.compile(r'\s*(\[\s*)?\{\s*"')


def read_records(path: Path, fields: FieldNames, encoding: str, sheet: str | None) -> Iterator[Record]:
    suffix = path.suffix.lower()
    if suffix == ".numbers":
        raise InputError("It is a Numbers workbook. Export it to Excel and pass that file.")
    if sheet is not None and suffix not in WORKBOOKS:
        raise InputError("It is not a workbook, so it has no sheet to choose.")
    if path.exists() and not path.is_file():
        raise InputError("It is a folder or a pipe. Save the rows in a file and pass that.")
    with file_errors("It cannot be read"), path.open("rb") as file:
        if suffix in SUFFIXES:
            yield from sheet_records(read_sheets(file, suffix), fields, sheet)
        else:
            yield from _text_records(file, suffix, fields, encoding)


def _text_records(file: BinaryIO, suffix: str, fields: FieldNames, encoding: str) -> Iterator[Record]:
    with open_text(file, encoding) as text:
        try:
            start = text.read(1000)
            text.seek(0)
            if "\0" in start[:4]:  # NUL is valid in most encodings, but no table starts with it.
                raise UnicodeError
            is_json = suffix in _JSON_SUFFIXES or _JSON_START.match(start)
            yield from (json_records if is_json else delimited_records)(text, fields)
        except UnicodeError:
            file.seek(0)
            raise not_text(file.read(65_536), suffix, encoding) from None
