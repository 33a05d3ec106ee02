"""The check for the packages that models on this machine need."""

from collections.abc import Sequence
from importlib.util import find_spec

from flock.common.extras import needs
from flock.errors import ModelError


def missing_packages(packages: Sequence[str]) -> list[str]:
    return [package for package in packages if find_spec(package) is None]


def require_packages(packages: Sequence[str]) -> None:
    """Raise a `ModelError` that gives the install command, if any of them is missing."""
    if missing := missing_packages(packages):
        raise ModelError("it " + needs("local", f"missing: {', '.join(missing)}"), affects_all=True)
