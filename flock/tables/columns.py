"""Matches a file's column names to a flock's inputs."""

import difflib
import re
import unicodedata
from collections.abc import Collection, Iterable

from flock.errors import InputError, shorten

# A hyphen before a leading digit is a minus sign, which tells the choices -1 and 1 apart.
_IGNORED = re.compile(r"[\s_\ufeff\u200b]|(?<=.)-|-(?!\d)")


def loose(name: str) -> str:
    """A name without its letter case, spaces, hyphens and underscores."""
    return _IGNORED.sub("", unicodedata.normalize("NFKC", name)).casefold()


class FieldNames:
    """The names of the inputs, looked up by any spelling."""

    def __init__(self, names: Collection[str]) -> None:
        self._exact = set(names)
        self._loose = {loose(name): name for name in names}

    def match(self, column: str) -> str | None:
        return column if column in self._exact else self._loose.get(loose(column))

    def count(self, columns: Iterable[str]) -> int:
        """How many inputs the columns name."""
        return len({self.match(column) for column in columns} - {None})

    def rename(self, columns: Iterable[str], line: int) -> list[str]:
        """Distinct names for the columns: the input's name where there is one."""
        renamed: dict[str, str] = {}
        copies: dict[str, int] = {}  # Where each name's numbering got to, or a wide header would take quadratic time.
        for column in columns:
            field = self.match(column)
            if field in renamed:
                raise InputError(
                    f"Line {line}: the columns {renamed[field]!r} and {column!r} both match the input "
                    f"{field!r}. Rename or remove one."
                )
            name = field or column
            while name in renamed:
                copies[column] = copies.get(column, 1) + 1
                name = f"{column} ({copies[column]})"
            renamed[name] = column
        return list(renamed)


def require_columns(required: Iterable[str], columns: Collection[str], fields: Collection[str]) -> None:
    """Raises an `InputError` that names every required column that is missing."""
    spare = {loose(column): column for column in reversed(list(columns)) if column not in fields}
    faults = []
    for name in required:
        if name not in columns:
            close = difflib.get_close_matches(loose(name), spare, n=1)
            offer = f" Did you mean {spare[close[0]]!r}?" if close else ""
            faults.append(f"The column {name!r} is missing.{offer}")
    if faults:
        found = shorten(", ".join(map(repr, columns)), 400) or "none"
        raise InputError(f"{' '.join(faults)} Columns found: {found}. Rename a column or add one.")
