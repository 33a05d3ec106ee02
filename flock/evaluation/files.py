"""The JSON files that reports and prompts are saved as."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from pydantic import ValidationError

from flock.common.files import read_file
from flock.errors import InputError, explain, shorten

FORMAT = 1


@contextmanager
def reading(path: str | os.PathLike[str], what: str) -> Iterator[dict[str, Any]]:
    """Gives the file's record. Whatever is found amiss in it becomes an error that says it is not `what`."""
    content = read_file(path)
    try:
        record = json.loads(content)
        if record["format"] > FORMAT:
            raise InputError(f"A newer Flock saved {path} (format {record['format']}); upgrade Flock.")
        yield record
    except InputError:
        raise
    except (ValueError, LookupError, TypeError, RecursionError) as error:
        why = explain(error) if isinstance(error, ValidationError) else f"{type(error).__name__}: {error}"
        raise InputError(f"{path} is not {what}: {shorten(why)}") from None
