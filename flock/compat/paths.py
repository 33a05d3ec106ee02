"""Makes the table's older modules import, and its removed ones fail with their replacement."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from functools import partial
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from flock.compat.members import add_older_members
from flock.compat.table import MODULES, REMOVED

_PACKAGES = {path.rpartition(".")[0] for path in (*MODULES, *REMOVED)}


class _OlderModules:
    """A finder and loader for the paths in the table. A real module of the same name comes first."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name not in MODULES and name not in REMOVED:
            return None
        later = (finder for finder in sys.meta_path[sys.meta_path.index(self) + 1 :] if hasattr(finder, "find_spec"))
        found = (finder.find_spec(name, path, target) for finder in later)
        # A folder that uninstalling flock-core left behind has no origin.
        spec = next((real for real in found if real and real.origin), None) or ModuleSpec(name, self)  # type: ignore[arg-type]
        if name in _PACKAGES and spec.submodule_search_locations is None:
            spec.submodule_search_locations = []  # Python looks for `a.b` only if `a` is a package.
        return spec

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        if module.__name__ in REMOVED:
            # With a `name`, `from package import module` would replace this message with its own.
            raise ModuleNotFoundError(_removal(module.__name__))
        for path, names in MODULES[module.__name__].items():
            source = import_module(path)
            public = [name for name in vars(source) if name[0] != "_"]
            vars(module).update({name: getattr(source, name) for name in (public if names == "*" else names.split())})
        _complete(module)


def register_old_paths() -> None:
    """Called once, when `flock` has defined its own names."""
    sys.meta_path.insert(0, _OlderModules())
    for path in MODULES.keys() & sys.modules.keys():
        _complete(sys.modules[path])
    add_older_members(sys.modules["flock"])


def _complete(module: ModuleType) -> None:
    """Let a module that has been executed answer for the older names that it lacks."""
    vars(module).setdefault("__getattr__", partial(_older_attribute, module.__name__))
    if module.__name__ in _PACKAGES:
        vars(module).setdefault("__path__", [])


def _older_attribute(module: str, name: str) -> Any:
    for path, names in MODULES[module].items():
        if name in names.split():
            return getattr(import_module(path), name)
    path = f"{module}.{name}"
    raise AttributeError(_removal(path) if path in REMOVED else f"module {module!r} has no attribute {name!r}")


def _removal(path: str) -> str:
    return f"flock-core's {path} is not part of Flock. {REMOVED[path]}"
