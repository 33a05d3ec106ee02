"""Decides when a model's next request may leave."""

from __future__ import annotations

import asyncio
import math
import threading
from bisect import bisect_left, bisect_right
from collections import deque
from time import monotonic
from typing import NamedTuple

from flock.models.calling.gate import Gate
from flock.models.calling.retries import backoff

_MEMORY = 70.0
"""Seconds for which a 429 or a success counts. Providers measure by the minute."""
_CATCH_UP = 0.1
"""Timers fire late on a busy loop. Requests that are queueing may make up this many seconds."""
_MOST_STRAYS = 4
_REMEMBERED = 4096
_SHORT_WAIT = 1.0
"""Seconds. It is the least that `Retry-After` can ask for."""
_STRAY_SPAN = 10.0
"""Seconds over which 429s are weighed, to tell strays from a limit."""


class _Refusal(NamedTuple):
    at: float
    wait: float
    in_a_row: bool
    """True if the request that left before it was refused too, as happens at a real limit."""


class Pacer:
    """Spaces requests by `rpm`, by `tpm`, and by what the server's 429s have taught.

    A few 429s with short waits are strays, and hold up only their own callers.
    Any other pauses every caller. A second one starts a pace, at the rate that the server was seen to
    accept. Each success then raises the rate by a step, and each 429 lowers it and shortens the
    step, so that it settles just under the server's limit, much as TCP finds the width of a link.
    """

    def __init__(self, rpm: float | None = None, tpm: float | None = None) -> None:
        self.answers = 0
        """How many requests have succeeded."""
        self._fixed_gap = 60 / rpm if rpm else 0.0
        self._token_gap = 60 / tpm if tpm else 0.0
        self._line = Gate(1)
        self._lock = threading.Lock()
        self._last_turn = self._last_sent = self._last_refused = -math.inf
        self._tokens_due = -math.inf
        self._accepted: deque[float] = deque(maxlen=_REMEMBERED)
        """When each request left that has succeeded or is in flight."""

        self._rate = math.inf
        self._ceiling = math.inf
        """The rate that met the last 429; infinite during the first climb."""
        self._step = 1.0
        self._paused_at = -math.inf
        self._paused_until = -math.inf
        self._pause = 0.0
        self._fruitless_pauses = 0
        self._refusals: deque[_Refusal] = deque(maxlen=1024)
        self._latency = 0.0

    @property
    def is_paused(self) -> bool:
        return monotonic() < self._paused_until

    async def wait_turn(self, tokens: int) -> float:
        """Wait until a request of about this size may leave, and return the time."""
        if self._line.has_queue or self._try_turn(tokens, catch_up=0.0):
            async with self._line:
                while delay := self._try_turn(tokens, _CATCH_UP):
                    await asyncio.sleep(min(delay, 0.25))  # Short, since the pace may change meanwhile.
        return self._last_sent

    def answered(self, sent_at: float, extra_tokens: int) -> None:
        """Note a success, and by how many tokens its estimate fell short."""
        with self._lock:
            self.answers += 1
            self._latency += (monotonic() - sent_at - self._latency) / min(self.answers, 20)
            self._fruitless_pauses = 0
            self._tokens_due += extra_tokens * self._token_gap
            # Lifting the pace while a queue stands behind it would let the whole queue loose at once.
            if monotonic() > self._paused_until + _MEMORY and not self._line.has_queue:
                self._rate = math.inf
            elif self._rate < math.inf:
                self._raise_rate()

    def failed(self, sent_at: float, tokens: int) -> None:
        """Note that the request which left at `sent_at` was not served."""
        with self._lock:
            self._tokens_due -= tokens * self._token_gap
            if position := bisect_right(self._accepted, sent_at):
                del self._accepted[position - 1]

    def slow_down(self, sent_at: float, retry_after: float | None, strays: int = 0) -> bool:
        """Note that the failure was a 429. False if it is a stray, whose caller must do the waiting.

        `strays` is how many the same call has just met. Several mean that other callers take its every turn.
        """
        with self._lock:
            now = monotonic()
            in_a_row = not self._count(*sorted((self._last_refused, sent_at)))
            self._refusals.append(_Refusal(now, backoff(1) if retry_after is None else retry_after, in_a_row))
            self._last_refused = sent_at
            if strays < _MOST_STRAYS and self._is_stray(now):
                return False
            repeated = now < self._paused_until + _MEMORY
            if sent_at > self._paused_at:  # Requests in flight together tell of one excess, not of many.
                self._fruitless_pauses += 1
                self._paused_at = now
                self._pause = backoff(self._fruitless_pauses) if retry_after is None else retry_after
                self._lower_rate()
            if repeated and self._ceiling == math.inf:
                self._rate = self._accepted_rate() or math.inf
            if not self._count(now - _MEMORY, now):
                self._rate = math.inf  # Nothing gets through at any pace: let the queue fail, not trickle.
            self._paused_until = max(self._paused_until, self._paused_at + self._pause, now + (retry_after or 0))
            return True

    def serves_others(self, sent_at: float) -> bool:
        """Whether a 429 only means a queue. A lone caller needs more proof of that than a crowd does."""
        with self._lock:
            # The latest requests may be about to be refused too.
            recent = self._count(monotonic() - _MEMORY, sent_at - 0.25)
            return recent >= (1 if self._line.has_queue else min(5, self.answers + 1))

    def _is_stray(self, now: float) -> bool:
        """Whether recent 429s are too few, scattered and brief for a slower pace to be worth it."""
        if self._rate < math.inf and self._rate >= self._ceiling:  # Where the limit was last met.
            return False
        start = now - _STRAY_SPAN
        if len(self._accepted) > _REMEMBERED / 2:  # At speed, the record of successes covers less than the span.
            start = max(start, self._accepted[0])
        while self._refusals and self._refusals[0].at < start:
            self._refusals.popleft()
        accepted = self._count(start, math.inf)
        refused = len(self._refusals)
        if refused > min(accepted, 4 + 0.1 * accepted):
            return False
        if sum(refusal.in_a_row for refusal in self._refusals) > 1.5 + 0.2 * refused:
            return False
        waited = sum(refusal.wait for refusal in self._refusals)
        return waited <= max(_SHORT_WAIT * refused, 1 + 0.25 * accepted * (self._latency or 0.2))

    def _raise_rate(self) -> None:
        # Well past the old ceiling the limit must have moved, so the climb grows steep again.
        climb = min(max(self._step, self._rate / self._ceiling - 1.1), 1.0) * min(self._rate / 5, 1.0)
        # The longer a 429 stops everyone, the more slowly we approach the next.
        creep = min(0.005 / max(self._pause, 0.2), self._rate / 50)
        self._rate += max(climb, creep)

    def _lower_rate(self) -> None:
        self._ceiling = self._rate
        if self._rate == math.inf:
            self._step = 1.0
        elif self._fruitless_pauses == 1:
            # A steep climb overshoots before the server objects, so what it accepted says more.
            seen = max(self._accepted_rate(3 / self._rate), self._rate / 3) if self._step > 0.1 else self._rate
            self._rate = max(min(0.9 * self._rate, 0.95 * seen), 1 / 60)
            self._step /= 64

    def _accepted_rate(self, shortest_span: float = 0.0) -> float:
        span = max(self._pause, 1.0, shortest_span)
        return self._count(self._paused_at - span, math.inf) / span

    def _count(self, start: float, end: float) -> int:
        return max(bisect_left(self._accepted, end) - bisect_left(self._accepted, start), 0)

    def _try_turn(self, tokens: int, catch_up: float) -> float:
        """Take the turn and return 0, or return how long it is until the turn is due."""
        with self._lock:
            now = monotonic()
            gap = max(self._fixed_gap, 1 / self._rate)
            due = max(self._last_turn + gap, self._tokens_due, self._paused_until)
            if due - now > 1e-6:
                return due - now
            self._last_turn = max(due, now - catch_up)
            self._tokens_due = self._last_turn + tokens * self._token_gap
            self._last_sent = max(now, math.nextafter(self._last_sent, math.inf))  # No two are the same.
            self._accepted.append(self._last_sent)
            return 0.0
