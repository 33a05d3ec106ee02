"""What a run may spend, and the count of what it has."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Iterable, Sequence
from dataclasses import InitVar, dataclass, fields
from typing import Any, Protocol, Self

from flock.errors import LimitError, WiringError
from flock.messages import Usage


class Priced(Protocol):
    """A model of any kind, as a budget sees it."""

    @property
    def name(self) -> str: ...

    def has_price(self) -> bool: ...


@dataclass(frozen=True)
class Limits:
    """The most that a run, or a batch, may spend.

    Those given to a run change only the limits that they name. None lifts a limit.
    """

    max_steps: int | None = 100
    """Counted per scope: each item of a fan-out and each nested flock has its own count."""
    max_time: float | None = None
    """In seconds, pauses excluded. It interrupts a call that hangs."""
    max_calls: int | None = None
    max_tokens: int | None = None
    """Input and output together. Checked as each request is sent, so the calls in flight may overshoot it."""
    max_cost: float | None = None
    """In US dollars, checked like `max_tokens`. Every model needs a known price."""
    _given: InitVar[dict[str, Any] | None] = None
    """It is an argument so that `dataclasses.replace`, which names every field, passes it on."""

    def __new__(cls, *in_order: Any, _given: dict[str, Any] | None = None, **named: Any) -> Self:
        limits = super().__new__(cls)
        named |= {field.name: value for field, value in zip(fields(cls), in_order, strict=False)}
        if _given is not None:
            named = {name: value for name, value in named.items() if name in _given or value != getattr(cls, name)}
        vars(limits)["_given"] = named
        return limits

    @property
    def given(self) -> dict[str, Any]:
        """Those that were named."""
        return dict(vars(self)["_given"])

    def updated(self, other: Limits | None) -> Limits:
        """These, with the ones that `other` names in their place."""
        return self if other is None else Limits(**self.given | checked_limits(other).given)

    def __post_init__(self, _given: object) -> None:
        for field in fields(self):
            value = getattr(self, field.name)
            if value is not None and not (isinstance(value, int | float) and value >= 0):
                raise WiringError(f"{field.name} is a number that is not negative, or None; got {value!r}.")


def checked_limits(limits: Limits | None) -> Limits:
    if limits is None:
        return Limits()
    if not isinstance(limits, Limits):
        raise WiringError(f"limits takes Limits(...), not {limits!r}.")
    return limits


class Budget:
    """Spending against limits. A run's budget counts toward its batch's, a nested flock's toward its run's."""

    __slots__ = ("_in_flight", "_outer", "_wakes", "committed", "limits", "slept", "subject", "timer", "usage")

    def __init__(self, limits: Limits, subject: str = "run", outer: Budget | None = None) -> None:
        self.limits = limits
        self.subject = subject
        self.usage = _NOTHING
        self.committed = _NOTHING
        """The most that the requests in providers' batches can still add to `usage`."""
        self._outer = outer
        self._in_flight = 0
        self.timer: asyncio.Timeout | None = None
        """The one that keeps `max_time`."""
        self.slept = self._wakes = 0.0

    @property
    def limits_spending(self) -> bool:
        """Whether it, or one that it is part of, limits calls, tokens or dollars."""
        own = self.limits.max_calls, self.limits.max_tokens, self.limits.max_cost
        return own != (None, None, None) or bool(self._outer and self._outer.limits_spending)

    def allow_sleep(self, seconds: float) -> None:
        """Leave a sleep that begins now out of `max_time`. Sleeps that overlap count once."""
        now = time.monotonic()
        added = max(0.0, now + seconds - max(now, self._wakes))
        self._wakes = max(self._wakes, now + seconds)
        self.slept = self.slept + added
        if self.timer and (deadline := self.timer.when()) and not self.timer.expired():
            self.timer.reschedule(deadline + added)
        if self._outer and self._outer.subject != "batch":
            self._outer.allow_sleep(seconds)

    def is_nearly_spent(self, last: Usage) -> bool:
        """Whether only a tenth of a limit is left, or one call, or what two calls like the `last` would spend."""
        limits = self.limits
        used = self.usage
        amounts = [
            (limits.max_calls, used.calls, 1),
            (limits.max_tokens, used.total_tokens, 2 * last.total_tokens),
            (limits.max_cost, used.cost or 0, 2 * (last.cost or 0)),
        ]
        if any(limit is not None and limit - spent <= max(limit / 10, room) for limit, spent, room in amounts):
            return True
        return bool(self._outer and self._outer.subject != "batch" and self._outer.is_nearly_spent(last))

    def reserve(self, model: Priced) -> None:
        """Admit one call, which must then be settled, or raise `LimitError`."""
        if self.limits.max_cost is not None:
            require_prices([model])
        self.require_room()
        if self._outer:
            self._outer.reserve(model)
        self._in_flight += 1

    def can_commit(self, most: Usage) -> bool:
        """Whether the limits hold even if this and all that is committed is spent. One call alone always may go."""
        total = self.usage + self.committed + most
        amounts = [
            (self.limits.max_calls, total.calls),
            (self.limits.max_tokens, total.total_tokens),
            (self.limits.max_cost, total.cost or 0),
        ]
        if self.committed.calls > 0 and any(limit is not None and amount > limit for limit, amount in amounts):
            return False
        return not self._outer or self._outer.can_commit(most)

    def commit(self, most: Usage) -> None:
        """Set that much aside. Negative amounts give it back."""
        self.committed += most
        if self._outer:
            self._outer.commit(most)

    def require_room(self) -> None:
        """Raise `LimitError` if no further call may be made."""
        if self.limits.max_calls is not None and self.usage.calls + self._in_flight >= self.limits.max_calls:
            raise self.reached("max_calls")
        self._require_unspent()

    def require_unspent(self) -> None:
        """Raise `LimitError` if the tokens or dollars have run out since a call was admitted."""
        self._require_unspent()
        if self._outer:
            self._outer.require_unspent()

    def _require_unspent(self) -> None:
        limits = self.limits
        usage = self.usage
        if limits.max_tokens is not None and usage.total_tokens >= limits.max_tokens:
            raise self.reached("max_tokens", f", with {usage.total_tokens:,} used")
        if limits.max_cost is not None and (usage.cost or 0) >= limits.max_cost:
            raise self.reached("max_cost", f", with ${usage.cost or 0:.4f} spent")

    def settle(self, usage: Usage | None) -> None:
        """Count an admitted call's usage; None if it got no reply."""
        self._in_flight -= 1
        if usage:
            self.usage += usage
        if self._outer:
            self._outer.settle(usage)

    def add(self, usage: Usage) -> None:
        """Count what has been spent on its behalf elsewhere."""
        self.usage += usage
        if self._outer:
            self._outer.add(usage)

    def reached(self, limit: str, detail: str = "") -> LimitError:
        """The error for one of the limits."""
        value = getattr(self.limits, limit)
        message = f"The {self.subject} reached {limit}={value}{detail}. Raise it with Limits({limit}=...)."
        error = LimitError(message, limit=limit, allowed=value if self.subject == "run" else None)
        error.affects_all = self.subject == "batch"
        return error


_NOTHING = Usage()


def require_prices(models: Iterable[Priced]) -> None:
    for model in models:
        if not model.has_price():
            fix = "Give it one with Model(..., price=(input, output)), in dollars per million tokens."
            raise LimitError(f"max_cost cannot hold: {model.name} has no known price. {fix}", limit="max_cost")


def too_many_steps(path: Sequence[str], upcoming: str) -> LimitError:
    earlier = [index for index, agent in enumerate(path) if agent == upcoming]
    cycle = list(path[earlier[-1] :]) if earlier else []
    going = f"going round {' → '.join([*cycle, upcoming])}" if cycle else f"before {upcoming!r}"
    fix = "Give the routers a way to end, or raise it with Limits(max_steps=...)."
    message = f"The run reached max_steps={len(path)}, {going}. {fix}"
    return LimitError(message, limit="max_steps", allowed=len(path), cycle=cycle)
