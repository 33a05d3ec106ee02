"""What flock-core's classes had and ours do not. It is added at run time, so type checkers point to it as a mistake."""

from __future__ import annotations

import copy
import inspect
from collections.abc import Callable
from types import ModuleType
from typing import Any, NoReturn

from pydantic.fields import FieldInfo, ModelPrivateAttr

from flock.compat.options import KeywordError
from flock.compat.registry import component_for
from flock.compat.table import REMOVED_MEMBERS
from flock.errors import nearest


def add_older_members(flock: ModuleType) -> None:
    """Complete the classes of the package `flock`. A member that a class has already is left alone."""
    for owner, members in REMOVED_MEMBERS.items():
        kind = getattr(flock, owner)
        for name, advice in members.items():
            if not hasattr(kind, name):
                setattr(kind, name, _Removed(f"flock-core's {owner}.{name} is not part of Flock. {advice}"))

    def add_component(self: Any, config_instance: Any, component_name: str | None = None) -> Any:
        """Add the module, or set the router or evaluator, that a flock-core config describes. Gives the agent."""
        component = component_for(config_instance, component_name)
        if isinstance(component, flock.FlockModule):
            name = getattr(component, "name", None)
            self.modules = [*(kept for kept in self.modules if getattr(kept, "name", kept) != name), component]
        elif isinstance(component, flock.FlockRouter):
            self.router = component
        else:
            self.evaluator = component
        return self

    flock.FlockAgent.add_component = add_component
    for base in (flock.FlockModule, flock.FlockRouter):
        if "__init__" not in vars(base):
            base.__init__ = _constructor(base)


class _Removed:
    """Stands for a method that is gone. An instance lacks it, as `hasattr` sees, but the error says what to use."""

    def __init__(self, message: str) -> None:
        self._message = message

    def __get__(self, instance: object, owner: type | None = None) -> _Removed:
        return self if instance is None else self()

    def __call__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise AttributeError(self._message)


def _constructor(base: type) -> Callable[..., None]:
    def __init__(self: Any, *args: Any, **fields: Any) -> None:
        """Takes `name`, `config` and the class's annotated attributes, as flock-core's Pydantic classes did."""
        parents = type(self).__mro__
        if args or any("__init__" in vars(parent) for parent in parents[parents.index(base) + 1 : -1]):
            super(base, self).__init__(*args, **fields)  # type: ignore[arg-type]
        else:
            _set_fields(self, fields)

    return __init__


def _set_fields(component: Any, given: dict[str, Any]) -> None:
    kind = type(component)
    for name in given.keys() - {"name", "config"}:
        known = ["name", "config", *(field for parent in kind.__mro__ for field in inspect.get_annotations(parent))]
        if name not in known:
            raise KeywordError(f"{kind.__name__}() got an unexpected keyword argument {name!r}. {nearest(name, known)}")
    defaults = {name: value for parent in reversed(kind.__mro__) for name, value in vars(parent).items()}
    for name, default in defaults.items():
        if name in given or name.startswith("__"):
            continue
        if isinstance(default, FieldInfo) and default.is_required():
            raise KeywordError(f"{kind.__name__}() needs the keyword argument {name!r}.")
        if isinstance(default, FieldInfo | ModelPrivateAttr):
            factory: Any = default.default_factory
            setattr(component, name, factory() if factory else default.get_default())
        elif given and isinstance(default, list | dict | set):  # Only flock-core's classes are given keywords.
            setattr(component, name, copy.copy(default))
    for name, value in given.items():
        setattr(component, name, value)
