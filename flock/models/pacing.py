"""Decides when a model's next request may leave."""

from __future__ import annotations

import asyncio
import math
import threading
from bisect import bisect_left
from collections import deque
from time import monotonic

from flock.models.gate import Gate
from flock.models.retries import backoff

_MEMORY = 70.0
"""Seconds for which a 429 counts. Providers measure by the minute."""
_TIMER_SLACK = 0.005
"""Timers fire late. Letting the next request make up this much keeps a fast pace exact."""


class Pacer:
    """Spaces requests by `rpm`, by `tpm`, and by what the server's 429s have taught.

    A 429 pauses every caller. A second one starts a pace, at the rate that the server was seen to
    accept. That rate climbs quickly until the next 429, then drops a little below where it was met
    and creeps up again, much as TCP finds the width of a link.
    """

    def __init__(self, rpm: float | None = None, tpm: float | None = None) -> None:
        self.answers = 0
        """How many requests have succeeded."""
        self._fixed_gap = 60 / rpm if rpm else 0.0
        self._token_gap = 60 / tpm if tpm else 0.0
        self._line = Gate(1)
        self._lock = threading.Lock()
        self._last_turn = -math.inf
        self._tokens_due = 0.0
        self._admitted: deque[float] = deque(maxlen=4096)

        self._rate = math.inf
        self._searching = False
        self._last_answer = -math.inf
        self._paused_at = -math.inf
        self._paused_until = 0.0
        self._pause = 0.0
        self._fruitless_pauses = 0

    @property
    def is_paused(self) -> bool:
        return monotonic() < self._paused_until

    async def wait_turn(self, tokens: int) -> float:
        """Wait until a request of about this size may leave, and return the time."""
        if self._line.has_queue or self._try_turn(tokens):
            async with self._line:
                while delay := self._try_turn(tokens):
                    await asyncio.sleep(min(delay, 0.25))  # Short, since the pace may change meanwhile.
        return monotonic()

    def answered(self, extra_tokens: int) -> None:
        """Note a success, and by how many tokens its estimate fell short."""
        with self._lock:
            self.answers += 1
            self._last_answer = now = monotonic()
            self._fruitless_pauses = 0
            self._tokens_due += extra_tokens * self._token_gap
            if now > self._paused_until + _MEMORY:
                self._rate = math.inf
            elif self._searching:
                self._rate += min(1.0, self._rate / 5)
            else:  # The longer a 429 stops everyone, the more slowly we approach the next.
                self._rate += min(0.01 / max(self._pause, 0.05), self._rate / 50)

    def refused(self, sent_at: float, tokens: int, retry_after: float | None) -> None:
        """Note a 429 for the request that left at `sent_at`."""
        with self._lock:
            now = monotonic()
            repeated = now < self._paused_until + _MEMORY and self._paused_until > 0
            self._tokens_due -= tokens * self._token_gap
            if self._admitted:
                self._admitted.pop()
            # Requests that were in flight together tell of one excess, not of many.
            if sent_at >= self._paused_at:
                self._fruitless_pauses += 1
                self._paused_at = now
                self._pause = backoff(self._fruitless_pauses) if retry_after is None else retry_after
                if self._rate < math.inf:
                    self._rate = max(self._rate * (0.75 if self._searching else 0.9), 1 / 60)
                    self._searching = False
                else:
                    self._searching = True
            self._paused_until = max(
                self._paused_until, self._paused_at + self._pause, now + (retry_after or 0)
            )
            if self._searching and repeated:
                self._rate = self._accepted_rate()
            elif self._rate < math.inf and now > self._last_answer + _MEMORY:
                self._rate = math.inf  # Nothing gets through at any pace: let the queue fail, not trickle.

    def _accepted_rate(self) -> float:
        span = max(self._pause, 1.0)
        accepted = len(self._admitted) - bisect_left(self._admitted, self._paused_at - span)
        return accepted / span or math.inf

    def _try_turn(self, tokens: int) -> float:
        """Take the turn and return 0, or return how long it is until the turn is due."""
        with self._lock:
            now = monotonic()
            gap = max(self._fixed_gap, 1 / self._rate)
            due = max(self._last_turn + gap, self._tokens_due, self._paused_until)
            if due > now:
                return due - now
            self._last_turn = due if now - due < _TIMER_SLACK else now
            self._tokens_due = self._last_turn + tokens * self._token_gap
            self._admitted.append(now)
            return 0.0
