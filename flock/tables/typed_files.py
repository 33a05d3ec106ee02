"""Writes rows as a workbook or a Parquet file, whose cells have types."""

import io
import math
from collections.abc import Mapping, Sequence
from datetime import date, datetime, time
from decimal import Decimal
from typing import Any

from flock.common.values import as_json
from flock.documents.extra import library
from flock.tables.values import as_text

_CELL_CHARACTERS, _SHEET_ROWS, _DIGITS = 32_767, 1_048_575, 15  # Excel's own limits.
_FORMATS = {date: "yyyy-mm-dd", datetime: "yyyy-mm-dd hh:mm:ss", time: "hh:mm:ss"}
Table = Sequence[Mapping[str, Any]]


def workbook(columns: Sequence[str], rows: Table) -> bytes:
    """Text is written as text, so it is never a formula, a number or a link."""
    table = [(title, cells) for name in columns for title, cells in _fitted(name, [row.get(name) for row in rows])]
    with library("xlsxwriter").Workbook(file := io.BytesIO(), {"constant_memory": True}) as book:
        book.set_properties({"created": datetime(2000, 1, 1)})  # So that the same rows give the same bytes.
        formats = {kind: book.add_format({"num_format": code}) for kind, code in _FORMATS.items()}
        bold = book.add_format({"bold": True})
        for start in range(0, len(rows) or 1, _SHEET_ROWS):
            sheet = book.add_worksheet()
            sheet.freeze_panes(1, 0)
            sheet.set_column(0, max(0, len(table) - 1), 20)
            for column, (title, _) in enumerate(table):
                _write_text(sheet, 0, column, title, bold)
            for row in range(min(_SHEET_ROWS, len(rows) - start)):
                for column, (_, cells) in enumerate(table):
                    if isinstance(cell := cells[start + row], str):
                        _write_text(sheet, row + 1, column, cell, None)
                    elif cell is not None:
                        sheet.write(row + 1, column, cell, formats.get(type(cell)))
    return file.getvalue()


def parquet(columns: Sequence[str], rows: Table) -> bytes:
    arrow = library("pyarrow")
    table = arrow.table([_column(arrow, [row.get(name) for row in rows]) for name in columns], names=list(columns))
    library("pyarrow.parquet").write_table(table, file := io.BytesIO())
    return file.getvalue()


def _write_text(sheet: Any, row: int, column: int, text: str, style: Any) -> None:
    if text.startswith("<r>") and text.endswith("</r>"):  # XlsxWriter would take it for its own markup.
        sheet.write_rich_string(row, column, text[:1], text[1:2], text[2:])
    else:
        sheet.write_string(row, column, text, style)


def _fitted(name: str, values: list[Any]) -> list[tuple[str, list[Any]]]:
    """A column, and as many more as its longest text needs."""
    cells = list(map(_excel_value, values))
    # Excel counts a character beyond the first 65,536 as two.
    wide = any(isinstance(cell, str) and max(cell, default="") > "\uffff" for cell in cells)
    step = _CELL_CHARACTERS // (2 if wide else 1)
    longest = max((len(cell) for cell in cells if isinstance(cell, str)), default=0)
    return [(name, [cell[:step] if isinstance(cell, str) else cell for cell in cells])] + [
        (f"{name} (part {at // step + 1})", [c[at : at + step] or None if isinstance(c, str) else None for c in cells])
        for at in range(step, longest, step)
    ]


def _excel_value(value: Any) -> Any:
    """What Excel would change, such as a long id or a time with a zone, is written as text."""
    if type(value) in _FORMATS:
        if getattr(value, "tzinfo", None) is None and getattr(value, "year", 2000) > 1900:
            return value
    elif isinstance(value, Decimal):
        if value.is_finite() and len(value.as_tuple().digits) <= _DIGITS and abs(value.adjusted()) < 300:
            return value
    elif (
        (value := as_json(value)) is None or isinstance(value, float) or (isinstance(value, int) and abs(value) < 1e15)
    ):
        return value
    return as_text(value).encode(errors="backslashreplace").decode()


def _column(arrow: Any, values: list[Any]) -> Any:
    """Typed where the values are of one type, and otherwise text."""
    kept = [value if _has_own_type(value) else as_json(value) for value in values]
    kinds = {(type(value), getattr(value, "tzinfo", None) is None) for value in kept if value is not None}
    if (len(kinds) == 1 and (dict, True) not in kinds) or {kind for kind, _ in kinds} == {int, float}:
        try:
            column = arrow.array(kept)
            if "struct" not in str(column.type):  # It would give each object the keys of all the others.
                return column
        except (arrow.ArrowException, OverflowError, UnicodeError):
            pass
    texts = (None if value is None else as_text(value).encode(errors="backslashreplace") for value in values)
    return arrow.array(texts, arrow.string())


def _has_own_type(value: Any) -> bool:
    if isinstance(value, Decimal):
        return math.isfinite(value)
    return type(value) in (date, datetime, bytes, float) or (type(value) is time and value.tzinfo is None)
