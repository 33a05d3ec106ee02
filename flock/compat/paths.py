"""Import paths that have moved, in one table."""

from __future__ import annotations

import sys
from importlib import import_module
from types import ModuleType
from typing import Any

_MOVED = {
    "flock.engine.chat": "flock.messages",
    **{
        f"flock.engine.{name}": f"flock.{name}"
        for name in ("errors", "events", "handoff", "limits", "media", "results")
    },
    **{f"flock.engine.{name}": "flock.extend" for name in ("agent", "context", "evaluator", "signature", "tool")},
}


class _MovedModule(ModuleType):
    """Stands under an old path, and imports the new one when a name is first asked for."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return getattr(import_module(_MOVED[self.__name__]), name)


def register_old_paths() -> None:
    for path in _MOVED:
        sys.modules.setdefault(path, _MovedModule(path))
