"""Means of scores from 0 to 1, and differences between them, with 95% intervals."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import NormalDist, fmean

_Z = NormalDist().inv_cdf(0.975)


@dataclass(frozen=True, slots=True)
class Score:
    """A metric's mean, with an interval."""

    mean: float
    low: float
    high: float

    @staticmethod
    def of(values: Sequence[float]) -> Score:
        """Wilson's interval. Fractions vary less than zeros and ones, so for them it errs on the wide side."""
        mean = fmean(values)
        weight = _Z**2 / len(values)
        reach = math.sqrt(weight * mean * (1 - mean) + weight**2 / 4)
        low, high = ((mean + weight / 2 + side * reach) / (1 + weight) for side in (-1, 1))
        return Score(mean, max(0.0, min(low, mean)), min(1.0, max(high, mean)))

    def __str__(self) -> str:
        return f"{self.mean:.1%} ({self.low:.1%} to {self.high:.1%})"


@dataclass(frozen=True, slots=True)
class Difference:
    """How much one score exceeds another, with an interval."""

    mean: float
    low: float
    high: float
    better: int
    """The number of rows whose score rose."""
    worse: int
    p_value: float
    """Of the two-sided sign test, which for zeros and ones is McNemar's exact test."""
    corrected_p: float = 1.0
    """`p_value`, raised by Holm's method for the number of differences that were tested together."""

    @staticmethod
    def of(before: Sequence[float], after: Sequence[float]) -> Difference:
        """Bonett and Price's paired interval: an imagined gain and loss keep a few rows from claiming certainty."""
        changes = [new - old for old, new in zip(before, after, strict=True)]
        count = len(changes) + 2
        centre = math.fsum(changes) / count
        reach = _Z * math.sqrt(((math.fsum(change**2 for change in changes) + 2) / count - centre**2) / count)
        better = sum(change > 0 for change in changes)
        worse = sum(change < 0 for change in changes)
        low = max(-1.0, centre - reach)
        high = min(1.0, centre + reach)
        return Difference(fmean(changes), low, high, better, worse, _sign_test(better, worse))

    def __str__(self) -> str:
        return f"{100 * self.mean:+.1f} points ({100 * self.low:+.1f} to {100 * self.high:+.1f})"


def corrected(changes: dict[str, dict[str, Difference]]) -> dict[str, dict[str, Difference]]:
    """Changes them by Holm's method, which bounds the chance of any false finding among them all."""
    ranked = sorted(
        (change.p_value, variant, metric) for variant in changes for metric, change in changes[variant].items()
    )
    highest = 0.0
    for rank, (p_value, variant, metric) in enumerate(ranked):
        highest = min(1.0, max(highest, p_value * (len(ranked) - rank)))
        changes[variant][metric] = replace(changes[variant][metric], corrected_p=highest)
    return changes


def _sign_test(better: int, worse: int) -> float:
    count = better + worse
    whole = math.lgamma(count + 1) - count * math.log(2)
    tail = (math.exp(whole - math.lgamma(k + 1) - math.lgamma(count - k + 1)) for k in range(min(better, worse) + 1))
    return min(1.0, 2 * math.fsum(tail))
