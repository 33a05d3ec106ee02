"""The reports that `flockctl eval --out FILE.json` has saved, read back."""

from __future__ import annotations

import re
from contextlib import suppress
from pathlib import Path

from flock.common.files import file_errors
from flock.errors import InputError, nearest
from flock.evaluation.report import Comparison, Report

MAX_BYTES = 200 * 2**20
_OPENING = re.compile(rb'\W*"format"\s*:\s*\d+\s*,\s*"(?:name|differences)"')


def saved_in(folder: Path | None) -> dict[str, float]:
    """The names of those in a folder and its subfolders, newest first, with when each was saved."""
    if folder is None:
        return {}
    found = {}
    for file in [*folder.glob("*.json"), *folder.glob("*/*.json")]:
        with suppress(OSError):
            if file.is_file():
                with file.open("rb") as opened:
                    if _OPENING.match(opened.read(200).replace(b"\0", b"")):  # UTF-16 has zeros between letters.
                        found[file.relative_to(folder).as_posix()] = file.stat().st_mtime
    return dict(sorted(found.items(), key=lambda pair: -pair[1]))


def read_saved(folder: Path | None, name: str) -> Report | Comparison:
    if name not in (names := saved_in(folder)) or not folder:
        raise InputError(f"There is no saved evaluation {name!r}. {nearest(name, names)}")
    with file_errors(f"{name} cannot be read"):
        if (folder / name).stat().st_size > MAX_BYTES:
            raise InputError(f"{name} is larger than {MAX_BYTES // 2**20} MiB, the most that the viewer opens.")
    return Report.load(folder / name)  # type: ignore[no-any-return]
