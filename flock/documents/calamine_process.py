"""Run as a program: reads a workbook, and prints a JSON line for each sheet.

Calamine fills the whole rectangle between a sheet's corners, and aborts when memory runs out. A file of a few hundred
bytes can ask for that, so it runs in a process of its own, under a cap.
"""

import json
import sys
from contextlib import suppress
from datetime import timedelta
from typing import Any

MEMORY = 2**30
TOO_MANY_CELLS = 3


def _tagged(value: Any) -> dict[str, Any]:
    return {type(value).__name__: value.total_seconds() if isinstance(value, timedelta) else value.isoformat()}


def main(path: str, max_cells: int) -> None:
    from python_calamine import CalamineWorkbook, SheetVisibleEnum

    with suppress(ImportError, ValueError):  # Windows and macOS have no such cap.
        import resource

        resource.setrlimit(resource.RLIMIT_AS, (MEMORY, MEMORY))
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    book = CalamineWorkbook.from_path(path)
    for about in book.sheets_metadata:
        sheet = book.get_sheet_by_name(about.name)
        last_row, last_column = sheet.end or (0, 0)
        if (max_cells := max_cells - (last_row + 1) * (last_column + 1)) < 0:
            sys.exit(TOO_MANY_CELLS)
        rows = sheet.to_python(skip_empty_area=False)
        print(json.dumps([about.name, about.visible != SheetVisibleEnum.Visible, rows], default=_tagged))


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
