"""Exit statuses."""

from __future__ import annotations

from collections.abc import Collection

from flock import results
from flock.errors import FlockError, InputError, WiringError

SUCCESS = 0
FAILED = 1
BAD_USAGE = 2
PAUSED = 3
NOT_ACCEPTED = 4
INTERRUPTED = 130


def exit_for_statuses(statuses: Collection[str], falls_short: bool = False) -> int:
    """It is a success only if all have `finished`, and nothing else `falls_short`."""
    others = {*statuses} - {"finished"}
    if others & {*results.FAILED, "cancelled"}:
        return FAILED
    if "paused" in others:
        return PAUSED
    return NOT_ACCEPTED if others or falls_short else SUCCESS


def exit_for_error(error: FlockError) -> int:
    """The user's own mistakes are those that show before a step has finished, and wrong answers."""
    under_way = error.run is not None and error.run.steps and error.run.status != "paused"
    return BAD_USAGE if isinstance(error, WiringError | InputError) and not under_way else FAILED
