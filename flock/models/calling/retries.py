"""The one layer that retries."""

from __future__ import annotations

import random
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, TypeVar

from flock.common.log import log
from flock.models.calling.failures import Failure

if TYPE_CHECKING:
    from tenacity import RetryCallState

T = TypeVar("T")

LONGEST_WAIT = 120.0
"""A server that asks for a longer wait gets no retry."""
_FREE_RETRIES = 30


def backoff(failures: int) -> float:
    return min(0.5 * 2.0 ** min(failures - 1, 8), 8.0) * random.uniform(0.75, 1.0)


def can_retry(error: BaseException) -> bool:
    return isinstance(error, Failure) and error.transient and (error.retry_after or 0) <= LONGEST_WAIT


async def retry(name: str, allowed: int, first: Failure, attempt: Callable[[Failure], Awaitable[T]]) -> T:
    """Go on with a call whose first attempt has failed. Each attempt is given the failure of the one before.

    Starting here keeps tenacity off the usual path.
    """
    from tenacity import AsyncRetrying, retry_if_exception

    replay, latest, counted = [first], first, 0

    async def next_attempt() -> T:
        if replay:
            raise replay.pop()
        return await attempt(latest)

    def count(state: RetryCallState) -> None:
        nonlocal counted, latest
        latest = _failure(state)
        # Waiting one's turn is not failing: a busy batch would otherwise lose rows to bad luck.
        counted += not latest.queued or state.attempt_number > _FREE_RETRIES

    def wait(state: RetryCallState) -> float:
        failure = _failure(state)
        if failure.status == 429 and not failure.strays:
            return 0.0  # The pacer holds every caller, this one included.
        return backoff(max(counted, 1)) if failure.retry_after is None else failure.retry_after

    retrying = AsyncRetrying(
        retry=retry_if_exception(can_retry),
        after=count,
        stop=lambda _: counted > allowed,
        wait=wait,
        before_sleep=lambda state: log.warning("{}: {}; trying again", name, _failure(state)),
        reraise=True,
    )
    reply: T = await retrying(next_attempt)
    return reply


def _failure(state: RetryCallState) -> Failure:
    error = state.outcome.exception() if state.outcome else None
    assert isinstance(error, Failure)
    return error
