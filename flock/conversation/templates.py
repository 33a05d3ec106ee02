"""Jinja templates for prompts and test reports. Values put into them stay text."""

from __future__ import annotations

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from jinja2 import StrictUndefined, TemplateError, meta
from jinja2.sandbox import SandboxedEnvironment

from flock.common.values import without_none
from flock.errors import InputError, WiringError, shorten


class _Absent(StrictUndefined):
    """May be asked about, as in `{% if plan %}`, but not printed."""

    def __bool__(self) -> bool:  # type: ignore[override]
        return False


_jinja = SandboxedEnvironment(undefined=_Absent)
_compile = lru_cache(maxsize=1024)(_jinja.from_string)


def variables(template: str, owner: str) -> list[str]:
    """The names that a template reads. Raises `WiringError` if it is not valid."""
    if not isinstance(template, str):
        raise WiringError(f"{owner}: a template is text, not {shorten(repr(template))}.")
    try:
        return sorted(meta.find_undeclared_variables(_jinja.parse(template)))
    except TemplateError as error:
        raise WiringError(f"{owner}: the template {shorten(template, 80)!r} is not valid Jinja: {error}") from None


def render(template: str, values: Mapping[str, Any], owner: str) -> str:
    """None counts as absent, so that it never reaches a model as the word."""
    try:
        return _compile(template).render(without_none(values))
    except TemplateError as error:
        raise InputError(f"{owner} cannot fill in the template {shorten(template, 80)!r}: {error}") from None
