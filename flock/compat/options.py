"""Answers a keyword of flock-core's with a warning, or with its replacement."""

from __future__ import annotations

import inspect
import warnings
from collections.abc import Mapping
from typing import Any

from flock.compat.table import IGNORED_OPTIONS, REPLACED_OPTIONS
from flock.errors import WiringError, nearest

_TAKES_KEYWORDS = {
    "Flock": "flock:Flock",
    "FlockAgent": "flock:FlockAgent",
    "DeclarativeEvaluatorConfig": "flock.compat.configs:DeclarativeEvaluatorConfig",
    "run": "flock:Flock.run_async",
    "run_batch": "flock:Flock.run_batch",
}
_warned: set[str] = set()


class KeywordError(WiringError, TypeError):
    """A call was given a keyword that it does not take."""


def older_options(owner: str, given: Mapping[str, Any]) -> None:
    """Deal with the keywords that `owner` does not take: warn of those that are ignored, and refuse the rest."""
    for name, value in without_ignored(owner, given).items():
        if not (instead := REPLACED_OPTIONS[owner].get(name)):
            known = [*_keywords_of(owner), *IGNORED_OPTIONS[owner]]
            raise KeywordError(f"{owner}() got an unexpected keyword argument {name!r}. {nearest(name, known)}")
        if value is not None and not (value is False and name.startswith(("enable_", "use_"))):
            raise KeywordError(f"{owner}() does not take flock-core's `{name}`. {instead}")
        _warn_once(name, instead)  # Switched off, it asks for nothing.


def without_ignored(owner: str, given: Mapping[str, Any]) -> dict[str, Any]:
    """The keywords that are left after a warning for each that is ignored."""
    ignored = IGNORED_OPTIONS[owner]
    for name in filter(ignored.__contains__, given):
        _warn_once(name, ignored[name])
    return {name: value for name, value in given.items() if name not in ignored}


def evaluator_settings(given: Mapping[str, Any]) -> dict[str, Any]:
    """A `DeclarativeEvaluator`'s parameters for the model, with flock-core's `name` and `config` taken apart."""
    settings = without_ignored("DeclarativeEvaluator", given)
    if not hasattr(settings.get("config"), "max_tokens"):
        return settings
    config = settings.pop("config")
    return {"temperature": config.temperature, "max_tokens": config.max_tokens} | settings


def _keywords_of(owner: str) -> list[str]:
    from pkgutil import resolve_name

    parameters = inspect.signature(resolve_name(_TAKES_KEYWORDS[owner])).parameters.values()
    return [p.name for p in parameters if p.kind is not p.VAR_KEYWORD and p.name != "self"]


def _warn_once(option: str, advice: str) -> None:
    """The first time in this process, at the line that called into Flock."""
    if (message := f"flock-core's option `{option}` is ignored. {advice}") in _warned:
        return
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] in ("flock", "asyncio"):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, stacklevel=level)
    _warned.add(message)
