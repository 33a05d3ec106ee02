"""Parts that are found by name: Flock's own, and those that other packages list as entry points."""

from __future__ import annotations

from functools import cache
from pkgutil import resolve_name
from typing import Any

_BUILT_IN = {
    ("flock.core", "service"): "flock.core.service:RunService",
    ("flock.displays", "notebook"): "flock.display.notebook",
    ("flock.routers", "default"): "flock.routers.default:DefaultRouter",
    ("flock.stores", "sqlite"): "flock.journal.storage.sqlite:SQLite",
    ("flock.stores", "postgres"): "flock.journal.storage.postgres:PostgreSQL",
    ("flock.stores", "postgresql"): "flock.journal.storage.postgres:PostgreSQL",
}


@cache
def find_plugin(group: str, name: str) -> Any:
    """The object that is registered under `name`, imported on first use; None if there is none."""
    if built_in := _BUILT_IN.get((group, name)):
        return resolve_name(built_in)
    from importlib.metadata import entry_points  # Slow, so Flock's own parts are listed above.

    return next((point.load() for point in entry_points(group=group, name=name)), None)
