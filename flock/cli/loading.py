"""Finds the flock that `FILE.py[:name]`, `FILE.yaml` or `FILE.json` names."""

from __future__ import annotations

import inspect
import sys
import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib.machinery import SourceFileLoader
from importlib.util import module_from_spec, spec_from_loader
from pathlib import Path
from types import ModuleType
from typing import Any

import click

from flock.core import Flock, FlockAgent
from flock.errors import InputError, WiringError, nearest


def split_spec(spec: str) -> tuple[Path, str]:
    """The file, and the name after its last colon, if there is one."""
    file, colon, name = spec.rpartition(":")
    return (Path(file).expanduser(), name) if colon and name.isidentifier() else (Path(spec).expanduser(), "")


def load_flock(spec: str) -> Flock:
    """`name` is a flock, an agent, or a function that returns one. Without it: `flock`, or the only flock."""
    path, name = split_spec(spec)
    if is_definition(path):
        from flock import definitions

        if name:
            raise InputError(f"{path} holds one flock, so leave out :{name}. To begin at an agent, give --start.")
        parts = _load_parts(given) if (given := kept("--parts")) else None
        return definitions.load_flock(path, parts, trust=bool(kept("--trust")))
    fault = _why_not_python(path)
    if path.suffix.lower() == ".json" or (fault and path.is_file() and _takes_workflows()):
        from flock.workflows import to_flock

        return to_flock(path)
    if fault:
        raise InputError(f"{path} {fault}. Name a flock as FILE.py[:name] or FILE.yaml, or a workflow as FILE.json.")
    return _flock_in(path, name)


def _why_not_python(path: Path) -> str | None:
    if not path.exists():
        return "does not exist"
    return None if path.is_file() and path.suffix.lower() == ".py" else "is not a Python file"


def _flock_in(path: Path, name: str) -> Flock:
    names = names_in(path)
    flocks = {key: value for key, value in names.items() if isinstance(value, Flock)}
    flocks = flocks or {key: inner for key, value in names.items() if isinstance(inner := _held(value), Flock)}
    if not name:
        if not flocks:
            raise InputError(
                f"{path} has no Flock at its top level. Build it outside the `__main__` block, "
                f"or name a function that returns it: {path}:name."
            )
        if "flock" not in flocks and len(set(flocks.values())) > 1:
            raise InputError(f"{path} has several flocks: {', '.join(flocks)}. Choose one with {path}:name.")
        return flocks.get("flock") or next(iter(flocks.values()))
    if name not in names:
        raise InputError(f"{path} has nothing called {name!r}. {nearest(name, flocks)}")
    found = names[name]
    if callable(found) and not isinstance(found, Flock | FlockAgent):
        with _blaming(path):
            found = found()
    if isinstance(found, FlockAgent):
        return Flock(found.name, agents=[found])
    found = _held(found)
    if not isinstance(found, Flock):
        raise InputError(f"{path}:{name} is a {type(found).__name__}, not a Flock.")
    return found


def names_in(path: Path) -> dict[str, Any]:
    """Run a Python file, and give what it defines."""
    with _blaming(path):
        return vars(_import(path.resolve()))


def is_definition(path: Path) -> bool:
    return path.suffix.lower() in (".yaml", ".yml")


def kept(option: str) -> Any:
    """The value of an option that serves the whole command, such as `--parts` for every file that it loads."""
    context = click.get_current_context(silent=True)
    return context.meta.get(option) if context else None


def _load_parts(spec: str) -> Mapping[str, Any]:
    """The dict that is named; else the names in the file's `__all__`; else its own public ones."""
    path, name = split_spec(spec)
    if fault := _why_not_python(path):
        raise InputError(f"--parts {path} {fault}.")
    names = names_in(path)
    if not name:
        own = [key for key, value in names.items() if not (key.startswith("_") or _is_imported(value, names))]
        public = names.get("__all__", own)
        return {key: names[key] for key in public if key in names}
    if not isinstance(parts := names.get(name), Mapping):
        raise InputError(f"--parts {spec}: {path} has no dict called {name!r}.")
    return parts


def _is_imported(value: Any, names: Mapping[str, Any]) -> bool:
    """After `from os import system`, a YAML file must not be able to call it."""
    is_code = inspect.isroutine(value) or inspect.isclass(value)
    return inspect.ismodule(value) or (is_code and getattr(value, "__module__", None) != names["__name__"])


def _held(value: object) -> object:
    """A front end, such as `FlowAPIModel`, holds its flock."""
    held = inspect.getattr_static(value, "flock", None)
    return held if isinstance(held, Flock) and not isinstance(value, ModuleType) else value


def _takes_workflows() -> bool:
    """For `run`, a file of another kind is more likely a mistake than a workflow."""
    context = click.get_current_context(silent=True)
    return context is not None and context.info_name in ("workflow", "resume", "fork", "worker")


class _Loader(SourceFileLoader):
    """Always reads the source: a cached copy would miss a small edit made within the same second."""

    def exec_module(self, module: ModuleType) -> None:
        exec(self.source_to_code(self.get_data(self.path), self.path), vars(module))


def _import(path: Path) -> ModuleType:
    """As `python FILE` would, but under the file's own name."""
    name = path.stem
    taken = name in sys.modules and not isinstance(sys.modules[name].__loader__, _Loader)
    if taken or name in sys.stdlib_module_names or "." in name:
        name = f"flock_file_{name.replace('.', '_')}"
    loader = _Loader(name, str(path))
    spec = spec_from_loader(name, loader)
    assert spec
    sys.path.insert(0, str(path.parent))
    # Dataclasses and Pydantic look the module up while it is still being run.
    module = sys.modules[name] = module_from_spec(spec)
    loader.exec_module(module)
    return module


@contextmanager
def _blaming(path: Path) -> Iterator[None]:
    """Turns a fault into the last line of the user's own code that led to it."""
    try:
        yield
    except (Exception, SystemExit) as error:
        folder = path.resolve().parent
        where = str(path)
        message = str(error)
        for frame in traceback.extract_tb(error.__traceback__):
            file = Path(frame.filename)
            if file.is_relative_to(folder) and not _is_library(file):
                where = f"{path.parent / file.relative_to(folder)}, line {frame.lineno}"
        if isinstance(error, SyntaxError) and error.filename and error.lineno:
            where = f"{error.filename}, line {error.lineno}"
            message = error.msg
        if isinstance(error, SystemExit):
            message = f'it exits on import ({message}). Put that code under `if __name__ == "__main__":`.'
        raise WiringError(f"{where}: {type(error).__name__}: {message}") from error


def _is_library(file: Path) -> bool:
    is_flocks_own = file.is_relative_to(Path(__file__).parents[1])
    return is_flocks_own or not {"site-packages", "dist-packages"}.isdisjoint(file.parts)
