"""The one layer that retries."""

from __future__ import annotations

import asyncio
import random
from collections.abc import Awaitable, Callable
from typing import TypeVar

from flock.common.log import log
from flock.models.calling.failures import Failure

T = TypeVar("T")

LONGEST_WAIT = 120.0
"""A server that asks for a longer wait gets no retry."""
_FREE_RETRIES = 30


def backoff(failures: int) -> float:
    return min(0.5 * 2.0 ** min(failures - 1, 8), 8.0) * random.uniform(0.75, 1.0)


def can_retry(failure: Failure) -> bool:
    return failure.transient and (failure.retry_after or 0) <= LONGEST_WAIT


async def retry(name: str, allowed: int, attempt: Callable[[Failure | None], Awaitable[T]]) -> T:
    """Make a call, with up to `allowed` retries. Each attempt is given the failure of the one before, if any."""
    failure = None
    attempts = 0
    counted = 0
    while True:
        try:
            return await attempt(failure)
        except Failure as caught:
            attempts += 1
            # Waiting one's turn is not failing: a busy batch would otherwise lose rows to bad luck.
            counted += not caught.queued or attempts > _FREE_RETRIES
            if not allowed or counted > allowed or not can_retry(caught):
                raise
            failure = caught
        log.warning("{}: {}; trying again", name, failure)
        await asyncio.sleep(_seconds_to_wait(failure, counted))


def _seconds_to_wait(failure: Failure, counted: int) -> float:
    if failure.status == 429 and not failure.strays:
        return 0.0  # The pacer holds every caller, this one included.
    return backoff(max(counted, 1)) if failure.retry_after is None else failure.retry_after
