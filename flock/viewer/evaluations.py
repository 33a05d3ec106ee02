"""The reports that `flockctl eval --out FILE.json` has saved, read back."""

from __future__ import annotations

import json
import re
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import TypeAdapter

from flock.errors import InputError, nearest
from flock.evaluation.cases import Case, Decision
from flock.evaluation.report import FORMAT, Report
from flock.messages import Usage

MAX_BYTES = 200 * 2**20
_OPENING = re.compile(rb'\W*"format"\s*:\s*\d+\s*,\s*"(?:name|differences)"')


class Saved(NamedTuple):
    report: Report
    runs: dict[str, str | None]
    """The id of each row's run, by its place."""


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


def read_saved(folder: Path | None, name: str) -> list[Saved]:
    """One report, or the two of a comparison."""
    if name not in (names := saved_in(folder)) or not folder:
        raise InputError(f"There is no saved evaluation {name!r}. {nearest(name, names)}")
    try:
        if (folder / name).stat().st_size > MAX_BYTES:
            raise InputError(f"{name} is larger than {MAX_BYTES // 2**20} MiB, the most that the viewer opens.")
        data = json.loads((folder / name).read_bytes())
        if data["format"] > FORMAT:
            raise InputError(f"A newer Flock wrote {name}. Upgrade Flock to open it.")
        return [_saved(data["before"]), _saved(data["after"])] if "differences" in data else [_saved(data)]
    except (OSError, ValueError, LookupError, TypeError, RecursionError) as error:
        why = f"{type(error).__name__}: {str(error)[:200]}"
        raise InputError(f"{name} is not as `flockctl eval` saved it ({why}).") from None


def _saved(data: dict[str, Any]) -> Saved:
    scores = TypeAdapter(dict[str, float])
    decision = TypeAdapter[Decision | None](Decision | None)
    cases = []
    metrics = list(data["cases"][0]["scores"])
    for row in data["cases"]:
        marks = scores.validate_python({name: row["scores"][name] for name in metrics})
        faults = tuple(map(str, row["faults"]))
        routed = decision.validate_python(row["decision"])
        cases.append(
            Case(
                row["place"], dict(row["inputs"]), dict(row["labels"]), row["status"], None, None, marks, faults, routed
            )
        )
    report = Report(data["name"], cases)
    vars(report).update(usage=Usage(**data["usage"]), reused=data["reused"])  # These are counted from the runs.
    return Saved(report, {row["place"]: row["run"] for row in data["cases"]})
