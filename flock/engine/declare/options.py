"""Settings that are read from keywords only, so that a subclass may use their names for things of its own."""

from __future__ import annotations

from typing import Any, Generic, TypedDict, TypeVar

T = TypeVar("T")


class NoMore(TypedDict):
    """As `**older: Unpack[NoMore]`, it takes flock-core's keywords, while type checkers refuse any."""


class Keyword(Generic[T]):
    """An attribute that shows what was given under its name. Assigning to it changes nothing for Flock."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, instance: Any, owner: type | None = None) -> T:
        if (value := keywords_of(instance).get(self._name)) is None:
            raise AttributeError(self._name)
        return value  # type: ignore[no-any-return]


def keywords_of(holder: Any) -> dict[str, Any]:
    """What an agent was given as `instructions` and `version`, or a flock as `modules`, `guards` and `description`."""
    return getattr(holder, "_flock_keywords", {})


def keep_keywords(holder: Any, **given: Any) -> None:
    vars(holder)["_flock_keywords"] = {name: value for name, value in given.items() if value is not None}
