"""Run as a program: reads a workbook, and prints the pickled name, rows and hiddenness of each sheet.

Calamine fills the whole rectangle between a sheet's corners, and aborts when memory runs out. A file of a few hundred
bytes can ask for that, so it runs in a process of its own, under a cap.
"""

import pickle
import sys
from contextlib import suppress
from typing import Any

MEMORY = 2**30


def main(path: str, max_cells: int) -> None:
    from python_calamine import CalamineWorkbook, CellError, SheetVisibleEnum

    def plain(cell: object) -> object:
        if isinstance(cell, float) and cell.is_integer() and abs(cell) < 1e15:
            return int(cell)
        return str(cell) if isinstance(cell, CellError) else None if cell == "" else cell

    with suppress(ImportError, ValueError):  # Windows and macOS have no such cap.
        import resource

        resource.setrlimit(resource.RLIMIT_AS, (MEMORY, MEMORY))
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    book = CalamineWorkbook.from_path(path)
    sheets = []
    for about in book.sheets_metadata:
        sheet: Any = book.get_sheet_by_name(about.name, load_merged_cells=False)
        last_row, last_column = sheet.end or (0, 0)
        if (max_cells := max_cells - (last_row + 1) * (last_column + 1)) < 0:
            sys.exit("cell limit")
        rows = []
        for number, cells in enumerate(sheet.to_python(skip_empty_area=False, preserve_errors=True), 1):
            while cells and cells[-1] == "":
                cells.pop()
            if cells:
                rows.append((number, list(map(plain, cells))))
        sheets.append((about.name, rows, about.visible != SheetVisibleEnum.Visible))
    pickle.dump(sheets, sys.stdout.buffer)


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
