"""The libraries of the `folders` extra, imported on first use."""

from importlib import import_module
from typing import Any

from flock.engine.errors import InputError


def library(name: str) -> Any:
    try:
        return import_module(name)
    except ImportError as error:
        fix = 'In a checkout of Flock, run: pip install ".[folders]"'
        raise InputError(f"This needs the `folders` extra ({error}). {fix}") from None
