"""Parts that other packages add, by listing them as entry points."""

from functools import cache
from typing import Any


@cache
def find_plugin(group: str, name: str) -> Any:
    """The object that is registered under `name`, imported on first use; None if there is none."""
    from importlib.metadata import entry_points  # It is slow to import.

    return next((point.load() for point in entry_points(group=group, name=name)), None)
