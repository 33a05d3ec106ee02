"""Loading and saving a flock."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from flock.common.files import errors_at, file_errors, read_file
from flock.core import Flock
from flock.definitions.building import Builder
from flock.definitions.describing import Describer
from flock.definitions.document import MAX_BYTES, Document
from flock.definitions.dumping import dump
from flock.definitions.parts import PartNames
from flock.definitions.validation import validate
from flock.errors import WiringError


def load_flock(path: str | os.PathLike[str], parts: Mapping[str, Any] | None = None, *, trust: bool = False) -> Flock:
    """The flock in a YAML file. `parts` has the Python objects that the file names; it can reach no others.

    Only with `trust` may it name a server, which gets your keys, or a journal outside the current folder.
    A mistake in the file raises `WiringError`, with its line.
    """
    return _read(read_file(path, MAX_BYTES + 1), os.fspath(path), parts or {}, trust)


def save_flock(flock: Flock, path: str | os.PathLike[str], parts: Mapping[str, Any] | None = None) -> dict[str, Any]:
    """Write a flock as YAML, and give the parts that loading it will need.

    A function, a class or an agent goes by its name in `parts`, else by its own. Any other Python object must be
    in `parts`. What can be neither written nor named raises `WiringError`, and the file stays as it was.
    """
    names = PartNames(parts or {})
    content = dump(Describer(flock, names).flock())
    with errors_at(f"Flock {flock.name!r} cannot be saved, since it would not load again", WiringError):
        _read(content, "the YAML", names.used, trust=True)
    with file_errors(f"{path} cannot be written"):
        Path(path).write_bytes(content)
    return names.used


def _read(content: bytes, source: str, parts: Mapping[str, Any], trust: bool) -> Flock:
    document = Document(content, source)
    validate(document)
    return Builder(document, parts, trust).flock()
