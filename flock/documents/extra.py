"""The libraries of the `documents` extra, imported on first use."""

from importlib import import_module
from typing import Any

from flock.common.extras import importing


def library(name: str) -> Any:
    with importing("documents"):
        return import_module(name)
