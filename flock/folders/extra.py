"""The libraries of the `folders` extra, imported on first use."""

from importlib import import_module
from typing import Any

from flock.extend import importing


def library(name: str) -> Any:
    with importing("folders"):
        return import_module(name)
