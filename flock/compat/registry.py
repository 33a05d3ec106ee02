"""flock-core's decorators, which let text name a class or a function anywhere in the process."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from importlib import import_module
from typing import Any, TypeVar

from flock.errors import WiringError, nearest

T = TypeVar("T")

TYPES: dict[str, type] = {}
"""The classes that a signature string may name."""
FUNCTIONS: dict[str, Callable[..., Any]] = {}
"""The functions that the factory's `tools` and a router's condition may name."""
_COMPONENTS: dict[type, Callable[..., Any]] = {}
_SIGNATURE_CACHES = {"flock.engine.declare.signature": "_from_text", "flock.engine.declare.agent": "_with_added"}


def flock_type(cls: Any = None, *, name: str | None = None) -> Any:
    """A decorator that lets signature strings name a class. Agents defined afterwards get the latest of that name."""
    if cls is None:
        return partial(flock_type, name=name)
    if not isinstance(cls, type):
        raise WiringError(f"flock_type takes a class, not {cls!r}. Another name for it goes in `name=`.")
    if name is not None and not name.isidentifier():
        raise WiringError(f"A signature string could not spell the type name {name!r}.")
    TYPES[name or cls.__name__] = cls
    for module, cache in _SIGNATURE_CACHES.items():  # The same text may now mean something else.
        getattr(import_module(module), cache).cache_clear()
    return cls


def flock_tool(func: Any = None, *, name: str | None = None) -> Any:
    """A decorator that lets text name a function, which it leaves unchanged. The latest of a name counts."""
    if func is None:
        return partial(flock_tool, name=name)
    if not callable(func):
        raise WiringError(f"flock_tool takes a function, not {func!r}. Another name for it goes in `name=`.")
    FUNCTIONS[name or getattr(func, "__name__", type(func).__name__)] = func
    return func


flock_callable = flock_tool


def flock_component(cls: Any = None, *, name: str | None = None, config_class: type | None = None) -> Any:
    """A decorator that lets `agent.add_component` build a module or a router from an instance of `config_class`."""
    if cls is None:
        return partial(flock_component, config_class=config_class)
    if config_class:
        _COMPONENTS[config_class] = cls
    return cls


def component_for(config: Any, name: str | None) -> Any:
    """The module, router or evaluator that a config describes."""
    kind = type(config)
    if component := _COMPONENTS.get(kind):
        return component(name=name or component.__name__.lower(), config=config)
    if kind.__module__.startswith("flock.routers."):
        return getattr(import_module(kind.__module__), kind.__name__.removesuffix("Config"))(config=config)
    fix = f"Mark its module or router with @flock_component(config_class={kind.__name__})."
    raise WiringError(f"add_component takes a config, and no class is known for a {kind.__name__}. {fix}")


class FlockRegistry:
    """The registered types and functions. Agents are not among them: each belongs to its flock."""

    def register_type(self, type_obj: type, name: str | None = None) -> None:
        flock_type(type_obj, name=name)

    def register_callable(self, func: Callable[..., Any], name: str | None = None) -> None:
        flock_tool(func, name=name)

    def get_type(self, type_name: str) -> type:
        return _registered(type_name, TYPES, "flock_type")

    def get_callable(self, name_or_path: str) -> Callable[..., Any]:
        return _registered(name_or_path, FUNCTIONS, "flock_tool")

    def __getattr__(self, name: str) -> Any:
        fix = "For agents, use Flock(agents=...) and Flock.agents; for components, @flock_component."
        raise AttributeError(f"The registry holds types and functions only, and has no {name!r}. {fix}")


def get_registry() -> FlockRegistry:
    """The registry of types and functions."""
    return FlockRegistry()


def _registered(name: str, known: Mapping[str, T], decorator: str) -> T:
    if name not in known:
        raise WiringError(f"{name!r} is not registered with @{decorator}. {nearest(name, known)}".strip())
    return known[name]
