"""Lengths of time, and moments, as users give them."""

from __future__ import annotations

import math
import time
from datetime import UTC, datetime, timedelta

from flock.errors import WiringError

Duration = float | timedelta
"""A number is in seconds."""
_LONGEST = timedelta(days=365_000).total_seconds()


def seconds_in(duration: Duration, setting: str) -> float:
    seconds = duration.total_seconds() if isinstance(duration, timedelta) else duration
    if type(seconds) not in (int, float) or math.isnan(seconds) or not 0 <= seconds <= _LONGEST:
        raise WiringError(f"{setting} is a timedelta or a number of seconds, up to 1,000 years; got {duration!r}.")
    return seconds


def moment_of(when: Duration | datetime, setting: str) -> datetime:
    """In UTC. A duration counts from now, and a datetime with no zone is in this machine's."""
    if isinstance(when, datetime):
        return when.astimezone(UTC)
    is_past = when < timedelta() if isinstance(when, timedelta) else isinstance(when, int | float) and when < 0
    return datetime.fromtimestamp(round(time.time() + (0 if is_past else seconds_in(when, setting)), 3), UTC)
