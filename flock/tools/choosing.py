"""Options that pick some of a set of tools by name."""

from collections.abc import Collection

from flock.common.values import as_list
from flock.errors import WiringError, nearest

ToolNames = bool | Collection[str]
"""Some tools by name, or True for them all."""


def named(given: ToolNames, names: Collection[str]) -> Collection[str]:
    """Those of `names` that are given."""
    if isinstance(given, bool):
        return names if given else ()
    wanted = as_list(given)
    for name in wanted:
        if name not in names:
            raise WiringError(f"There is no tool {name!r}. {nearest(name, names)}")
    return wanted
