"""A recorded run as a regression test that needs no model, tool or person."""

from __future__ import annotations

import json
import os
from pathlib import Path
from typing import Any

from flock.common.threads import run_blocking
from flock.core.flock import Flock
from flock.errors import JournalError
from flock.journal import Journal
from flock.results import Result


def save_run(journal: str | os.PathLike[str], run_id: str, path: str | os.PathLike[str]) -> None:
    """Write one run of a journal to a JSON file, to keep beside the tests."""
    Path(path).write_text(json.dumps(Journal(journal).export(run_id), indent=1) + "\n", encoding="utf-8")


def replay(flock: Flock, path: str | os.PathLike[str], *, deps: Any = None) -> Result:
    """Run the flock on a saved run's input, with its models, tools and people played from the file.

    Python agents, modules and routers run for real. Raises `AssertionError` at the first prompt, tool
    call, step or output that differs.
    """
    try:
        document = json.loads(Path(path).read_bytes())
    except (OSError, ValueError) as error:
        raise JournalError(f"The recording {path} cannot be read: {error}") from None
    return run_blocking(flock.run_service.replay(document, deps))
