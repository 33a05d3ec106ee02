"""How agents, routers, modules, evaluators and tools behave as classes."""

from __future__ import annotations

import inspect
import itertools
from collections.abc import Callable, Iterable, Iterator
from functools import wraps
from typing import Any, ClassVar, TypeVar, get_args, get_origin

from flock.common.threads import either_way

T = TypeVar("T")
Init = TypeVar("Init", bound=Callable[..., None])
_LONGEST_SEARCHED = 10_000


class Part:
    """A plain `def` can call its work through `super()`, and a subclass with other work loses its declaration."""

    work_methods: ClassVar[tuple[str, ...]] = ()
    declare_method: ClassVar[str] = "declare"

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        for kind, name in itertools.product(cls.__mro__, cls.work_methods):
            if inspect.isfunction(method := vars(kind).get(name)) and inspect.iscoroutinefunction(method):
                setattr(kind, name, either_way(method))
        methods = {cls.declare_method, *cls.work_methods}
        nearest = next(kind for kind in cls.__mro__ if not methods.isdisjoint(vars(kind)))
        if cls.declare_method not in vars(nearest):
            setattr(cls, cls.declare_method, cls._declaring_other_work())

    @classmethod
    def _declaring_other_work(cls) -> Any:
        """The method of the base class, which assumes nothing."""
        return next(vars(kind)[cls.declare_method] for kind in cls.__mro__ if Part in kind.__bases__)


def class_settings(part: object, base: type, names: Iterable[str]) -> dict[str, Any]:
    """The values that subclasses of `base`, and their mixins, give these settings as class attributes."""
    found: dict[str, Any] = {}
    for kind in reversed(type(part).__mro__):
        if kind not in base.__mro__:
            found |= {name: vars(kind)[name] for name in names if name in vars(kind)}
    return {name: _as_meant(value, part) for name, value in found.items() if not isinstance(value, property)}


def _as_meant(value: Any, part: object) -> Any:
    """A function is a method only if it takes `self`."""
    is_method = inspect.isfunction(value) and value.__code__.co_varnames[:1] == ("self",)
    return value.__get__(part, type(part)) if is_method or isinstance(value, staticmethod | classmethod) else value


def takes_class_settings(init: Init) -> Init:
    """Marks an `__init__` whose arguments a subclass may also give as class attributes."""
    names = init.__code__.co_varnames[1 : init.__code__.co_argcount + init.__code__.co_kwonlyargcount]

    @wraps(init)
    def with_settings(self: object, *args: Any, **given: Any) -> None:
        base = next(kind for kind in type(self).__mro__ if vars(kind).get("__init__") is with_settings)
        init(self, *args, **class_settings(self, base, names[len(args) :]) | given)

    return with_settings  # type: ignore[return-value]


def type_arguments(kind: Any, base: Any) -> tuple[Any, ...]:
    """What a class, or an alias such as `House[Topic, Draft]`, has filled in for the type variables of `base`."""
    origin = get_origin(kind) or kind
    if origin is base:
        found = base.__parameters__
    else:
        parents = vars(origin).get("__orig_bases__", origin.__bases__)
        each = [type_arguments(p, base) for p in parents if base in getattr(get_origin(p) or p, "__mro__", ())]
        found = [
            next((one for one in given if type(one) is not TypeVar), given[0]) for given in zip(*each, strict=True)
        ]
    values = dict(zip(getattr(origin, "__parameters__", ()), get_args(kind), strict=False))
    return tuple(_filled(argument, values) for argument in found)


def _filled(kind: Any, values: dict[Any, Any]) -> Any:
    generic = getattr(kind, "__pydantic_generic_metadata__", None)
    if variables := values and (generic["parameters"] if generic else get_origin(kind) and kind.__parameters__):
        return kind[tuple(values.get(variable, variable) for variable in variables)]
    return values.get(kind, kind) if type(kind) is TypeVar else kind


def attributes_of(part: object, base: type) -> dict[str, Any]:
    """The public attributes of an instance, with those that its classes add to `base`."""
    spaces = [*(vars(kind) for kind in reversed(type(part).__mro__) if kind not in base.__mro__), vars(part)]
    return {name: value for space in spaces for name, value in space.items() if not name.startswith("_")}


def instances_in(values: Iterable[Any], kind: type[T]) -> Iterator[T]:
    """Those among the values, and in the lists and dicts among them."""
    for value in values:
        is_searched = type(value) in (list, tuple, dict) and len(value) <= _LONGEST_SEARCHED
        items = (value.values() if type(value) is dict else value) if is_searched else [value]
        yield from (item for item in items if isinstance(item, kind))
