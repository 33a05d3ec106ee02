"""The application's source files at each pass through a batch, to tell which rows ran before an edit."""

from __future__ import annotations

import os
import sys
import time
from contextlib import suppress
from pathlib import Path
from types import ModuleType

from flock.common.redaction import digest
from flock.journal.storage.values import StoredValues
from flock.journal.write.failures import is_installed
from flock.results import Run

Modules = dict[str, list[str]]
"""Each module's file and digest, by its name."""

_STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep
_imported: dict[str, tuple[object, str]] = {}
"""Each file's spec and digest. An edit counts once the module is loaded again, which gives it a new spec."""


class SourceHistory:
    """Kept in the journal: the modules, under the time from which they were in use."""

    def __init__(self, values: StoredValues, batch_id: str, owner: str | None) -> None:
        self._values = values
        self._space = f"flock.batch_sources.{digest([owner, batch_id])}"
        self._owner = owner
        self._since = time.time()
        self._module_count = 0
        self._recorded: Modules = {}
        self._edits: dict[float, list[str]] | None = None

    async def record(self) -> None:
        """Call it after a row as well as before, since a step may import more."""
        if len(sys.modules) != self._module_count:
            self._module_count = len(sys.modules)
            if (modules := _own_modules()) != self._recorded:
                self._recorded = modules
                await self._values.put(self._space, repr(self._since), modules, owner=self._owner)

    async def edited_since(self, run: Run) -> list[str]:
        """The modules that were different when any of the run's steps was taken."""
        if self._edits is None:
            passes = await self._values.read(self._space)
            self._edits = {float(since): self._edited(modules) for _, since, modules in passes}
        edited = set[str]()
        for step in run.steps:
            since = max((since for since in self._edits if since <= step.started), default=0)
            edited.update(self._edits.get(since, ()))
        return sorted(edited)

    def _edited(self, modules: Modules) -> list[str]:
        """One that this process has not imported yet is looked up where it was."""
        now = {name: found for name, (_, found) in self._recorded.items()}
        return [name for name, (file, was) in modules.items() if (now.get(name) or _digest_of(file) or was) != was]


def _own_modules() -> Modules:
    modules = {}
    for name, module in sys.modules.copy().items():  # Another thread may be importing.
        # Asking the module itself would load a lazy one.
        names = object.__getattribute__(module, "__dict__") if issubclass(type(module), ModuleType) else {}
        file = names.get("__file__")
        if not isinstance(file, str) or is_installed(file) or file.startswith(_STANDARD_LIBRARY):
            continue
        if str(names.get("__package__")).partition(".")[0] == "flock":
            continue
        spec = names.get("__spec__")
        if file not in _imported or _imported[file][0] is not spec:
            _imported[file] = spec, _digest_of(file)
        modules[Path(file).stem if name.startswith("__") else name] = [file, _imported[file][1]]
    return modules


def _digest_of(file: str) -> str:
    with suppress(OSError):
        return digest(Path(file).read_bytes())
    return ""
