"""The one layer that retries."""

from __future__ import annotations

import random
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING

from flock.engine.chat import OnText, Reply
from flock.engine.log import log
from flock.models.failures import Failure

if TYPE_CHECKING:
    from tenacity import RetryCallState

LONGEST_WAIT = 120.0
"""A server that asks for a longer wait gets no retry."""
_FREE_RETRIES = 30


def backoff(failures: int) -> float:
    return min(0.5 * 2.0 ** min(failures - 1, 8), 8.0) * random.uniform(0.75, 1.0)


def can_retry(error: BaseException) -> bool:
    return isinstance(error, Failure) and error.transient and (error.retry_after or 0) <= LONGEST_WAIT


class Retries:
    """The retries of one call whose first attempt has failed, which keeps tenacity off the usual path.

    A 429 is not counted if the model has answered someone since the last attempt: the call is only
    waiting its turn, and a busy batch would otherwise lose rows to bad luck.
    """

    def __init__(self, name: str, allowed: int, answers: Callable[[], int]) -> None:
        self._name = name
        self._allowed = allowed
        self._answers = answers
        self._answers_seen = answers()
        self._counted = 0

    async def run(self, first: Failure, attempt: Callable[[], Awaitable[Reply]]) -> Reply:
        from tenacity import AsyncRetrying, retry_if_exception

        replay = [first]

        async def next_attempt() -> Reply:
            if replay:
                raise replay.pop()
            return await attempt()

        retrying = AsyncRetrying(
            retry=retry_if_exception(can_retry),
            after=self._count,
            stop=lambda _: self._counted > self._allowed,
            wait=self._wait,
            before_sleep=lambda state: log.warning("{}: {}; trying again", self._name, _failure(state)),
            reraise=True,
        )
        reply: Reply = await retrying(next_attempt)
        return reply

    def _count(self, state: RetryCallState) -> None:
        seen, self._answers_seen = self._answers_seen, self._answers()
        queued = _failure(state).status == 429 and self._answers_seen > seen
        if not queued or state.attempt_number > _FREE_RETRIES:
            self._counted += 1

    def _wait(self, state: RetryCallState) -> float:
        failure = _failure(state)
        if failure.status == 429:
            return 0.0  # The pacer holds every caller, this one included.
        return backoff(self._counted) if failure.retry_after is None else failure.retry_after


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
