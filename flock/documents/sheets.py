"""Workbooks and Parquet files, as rows of typed cells."""

from __future__ import annotations

import io
import json
import re
import subprocess
import sys
import warnings
import zipfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, BinaryIO

from flock.documents import calamine_process
from flock.documents.archives import MAX_UNPACKED, OLE, check_archive
from flock.documents.document import Document, within_limit
from flock.documents.extra import library
from flock.documents.text import reading
from flock.errors import InputError

WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
SUFFIXES = (*WORKBOOKS, ".parquet")
MAX_CELLS = 5_000_000
MAX_PARQUET_CELLS = 100_000_000
_UNTAG: dict[str, Callable[[Any], Any]] = {
    "date": date.fromisoformat,
    "datetime": datetime.fromisoformat,
    "time": time.fromisoformat,
    "timedelta": lambda seconds: timedelta(seconds=seconds),
}
_NO_RESULT = re.compile(rb'<c r="\w++"(?: s="\d++")?><f>[^<]*+</f>(?:<v ?/>|<v></v>)?</c>')
_RESULT = re.compile(rb"</f><v>(?!0<|<)")
NumberedRow = tuple[int, list[Any]]


@dataclass(frozen=True)
class Sheet:
    """One table of a workbook, or that of a Parquet file."""

    name: str
    rows: Iterable[NumberedRow]
    """Those that hold anything, each with its number in the file. An empty cell is None.

    A Parquet file's column names are row 0, and its rows are read from the open file as they are asked for.
    """
    hidden: bool = False


def read_sheets(file: BinaryIO, suffix: str, max_parquet_cells: int = MAX_PARQUET_CELLS) -> list[Sheet]:
    """The sheets of an Excel, OpenDocument or Parquet file. Raises `InputError` if it is damaged or too large."""
    if suffix == ".parquet":
        return [Sheet("", _parquet_rows(file, max_parquet_cells))]
    with reading(f"{suffix} workbook"):
        if suffix == ".xls":  # Many programs export other formats under this name.
            start = file.read(4)
            file.seek(0)
            if start.startswith(b"PK"):
                suffix = ".xlsx"
            elif start != OLE:
                raise InputError("It is text under the name of a workbook. Rename it to .csv or .html.")
        if suffix != ".xls":
            check_archive(file)
        return _excel(file) if suffix in (".xlsx", ".xlsm") else _by_calamine(file.read(), suffix)


def read_as_text(data: bytes, suffix: str) -> Document:
    sheets = read_sheets(io.BytesIO(data), suffix, MAX_CELLS)
    document = Document.of_pages("" if sheet.hidden else _text(sheet) for sheet in sheets)
    document.warnings += [f"the hidden sheet {sheet.name!r} is left out." for sheet in sheets if sheet.hidden]
    return document


def table_line(cells: Iterable[Any]) -> str:
    return "| " + " | ".join(" ".join(cell_text(cell).split()).replace("|", "\\|") for cell in cells) + " |"


def cell_text(cell: Any) -> str:
    """A cell as a spreadsheet shows it without a format: to 15 digits, so that 0.1 + 0.2 is 0.3."""
    return "" if cell is None else f"{cell:.15g}" if isinstance(cell, float) else str(cell)


def _text(sheet: Sheet) -> str:
    lines = list(within_limit(table_line(cells) for _, cells in sheet.rows))
    return "\n".join([f"## {sheet.name}\n", *lines] if lines and sheet.name else lines)


def _too_many(limit: int) -> InputError:
    return InputError(f"It has more than {limit:,} cells, the empty ones between others included. Split it.")


def trim(cells: Sequence[Any]) -> list[Any]:
    """The cells without the empty ones at the end."""
    width = len(cells)
    while width and cells[width - 1] in (None, ""):
        width -= 1
    return list(cells[:width])


def _filled(rows: Iterable[Sequence[Any]]) -> list[NumberedRow]:
    numbered = enumerate(map(trim, rows), 1)
    return [(number, [None if cell == "" else cell for cell in cells]) for number, cells in numbered if cells]


def _excel(file: BinaryIO) -> list[Sheet]:
    count, has_results = _survey(file)
    if count > MAX_CELLS:  # Counted first, since reading as many takes most of a minute.
        raise _too_many(MAX_CELLS)
    seen = 0
    unescape = library("openpyxl.utils.escape").unescape

    def rows_of(sheet: Any) -> Iterator[list[Any]]:
        nonlocal seen
        sheet.reset_dimensions()  # Many programs declare them wrongly.
        for row in sheet.iter_rows():
            if (seen := seen + (len(row) or 1)) > MAX_CELLS:
                raise _too_many(MAX_CELLS)
            yield [unescape(cell.value) if isinstance(cell.value, str) else _typed(cell) for cell in row]

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="openpyxl")  # About styles and extensions, which are not read.
        book = library("openpyxl").load_workbook(file, read_only=True, data_only=has_results, keep_links=False)
        with closing(book):
            return [Sheet(one.title, _filled(rows_of(one)), one.sheet_state != "visible") for one in book.worksheets]


def _survey(file: BinaryIO) -> tuple[int, bool]:
    """How many cells there are, and whether formulas have results.

    A library that wrote them may have left none, or a 0 for each and a request that Excel work them out.
    """
    count = 0
    has_results = True
    is_worked_out = False
    with zipfile.ZipFile(file) as archive:
        names = archive.namelist()
        is_to_work_out = "xl/workbook.xml" in names and b'fullCalcOnLoad="1"' in archive.read("xl/workbook.xml")
        for name in names:
            if "worksheets/" in name:
                with archive.open(name) as sheet:
                    while chunk := sheet.read(2**20):
                        count += chunk.count(b"<c ") + chunk.count(b"<c>")
                        has_results = has_results and not (b"</f>" in chunk and _NO_RESULT.search(chunk))
                        is_worked_out = is_worked_out or bool(_RESULT.search(chunk))
    return count, has_results and (is_worked_out or not is_to_work_out)


def _typed(cell: Any) -> Any:
    """Excel has only numbers; the format tells a date from a moment, and the postcode 01234 from 1234."""
    value = cell.value
    if isinstance(value, datetime) and value.time() == time() and "h" not in cell.number_format.lower():
        return value.date()
    if type(value) is int and len(shown := cell.number_format) > 1 and not shown.strip("0"):
        return str(value).zfill(len(shown))
    return value


def _by_calamine(data: bytes, suffix: str) -> list[Sheet]:
    library("python_calamine")
    with TemporaryDirectory() as folder:  # Only with a suffix does it say what is wrong with a file.
        (path := Path(folder, f"book{suffix}")).write_bytes(data)
        command = [sys.executable, "-P", calamine_process.__file__, str(path), str(MAX_CELLS)]
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True)
    complaint = done.stderr.decode(errors="replace").strip()
    if done.returncode == calamine_process.TOO_MANY_CELLS or re.search("memory|cell limit", complaint, re.I):
        raise _too_many(MAX_CELLS)
    if done.returncode:
        raise ValueError(complaint.rpartition("Error: ")[2])
    sheets = (json.loads(line, object_hook=_untagged, parse_float=_number) for line in done.stdout.splitlines())
    return [Sheet(name, _filled(rows), hidden) for name, hidden, rows in sheets]


def _untagged(tagged: dict[str, Any]) -> Any:
    ((kind, value),) = tagged.items()
    return _UNTAG[kind](value)


def _number(text: str) -> float:
    return int(text[:-2]) if text.endswith(".0") else float(text)


def _parquet_rows(file: BinaryIO, max_cells: int) -> Iterator[NumberedRow]:
    with reading("Parquet file"):
        table = library("pyarrow.parquet").ParquetFile(file)
        groups = [table.metadata.row_group(at) for at in range(table.num_row_groups)]
        values = sum(group.column(at).num_values for group in groups for at in range(group.num_columns))
        if values > max_cells:
            raise _too_many(max_cells)
        if any(group.total_byte_size > 4 * MAX_UNPACKED for group in groups):
            raise InputError(f"A group of its rows unpacks to more than {4 * MAX_UNPACKED // 2**20:,} MiB.")
        yield 0, table.schema_arrow.names
        number = 1
        for batch in table.iter_batches(256, use_threads=False):
            columns = (column.to_pylist(maps_as_pydicts="strict") for column in batch.columns)
            yield from enumerate(map(list, zip(*columns, strict=True)), number)
            number += batch.num_rows
