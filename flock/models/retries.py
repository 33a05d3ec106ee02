"""The one layer that retries."""

from __future__ import annotations

import random
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, TypeVar

from flock.common.log import log
from flock.messages import OnText
from flock.models.failures import Failure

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


async def retry(name: str, allowed: int, first: Failure, attempt: Callable[[], Awaitable[T]]) -> T:
    """Go on with a call whose first attempt has failed. Starting here keeps tenacity off the usual path."""
    from tenacity import AsyncRetrying, retry_if_exception

    replay, counted = [first], 0

    async def next_attempt() -> T:
        if replay:
            raise replay.pop()
        return await attempt()

    def count(state: RetryCallState) -> None:
        nonlocal counted
        # Waiting one's turn is not failing: a busy batch would otherwise lose rows to bad luck.
        counted += not _failure(state).queued or state.attempt_number > _FREE_RETRIES

    def wait(state: RetryCallState) -> float:
        failure = _failure(state)
        if failure.status == 429:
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


class Listener:
    """Passes text on, except what a broken attempt has delivered already.

    If the next attempt says something else, all of its text is passed on.
    """

    def __init__(self, on_text: OnText) -> None:
        self._on_text = on_text
        self._delivered: list[str] = []
        self._earlier = ""
        self._repeated = 0

    def restart(self) -> None:
        self._earlier, self._repeated = "".join(self._delivered), 0

    def __call__(self, text: str) -> None:
        if self._earlier:
            overlap = self._earlier[self._repeated : self._repeated + len(text)]
            if not text.startswith(overlap):
                text = self._earlier[: self._repeated] + text
                self._delivered.clear()
            elif not (text := text[len(overlap) :]):
                self._repeated += len(overlap)
                return
            self._earlier = ""
        self._delivered.append(text)
        self._on_text(text)


def _failure(state: RetryCallState) -> Failure:
    error = state.outcome.exception() if state.outcome else None
    assert isinstance(error, Failure)
    return error
