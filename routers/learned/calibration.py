"""From held-out scores to the thresholds that keep a promised error rate."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from scipy.optimize import isotonic_regression
from scipy.special import betaincinv

from flock.models.embeddings.classifier import Array

UNFAMILIAR_SHARE = 0.05
"""A message is off topic if it is less familiar than all but this share of the examples."""

# Thresholds are tested from strict to lax, and the first failure ends a series, so trying many costs no
# confidence. Each series: the share of examples that it starts with, and its share of the allowed risk.
_SERIES = ((0.5, 0.8), (0.15, 0.2))
_STEPS = 200
_MOST_NEEDED = 1e9


@dataclass(frozen=True)
class Promise:
    """What the examples support."""

    examples: int
    accuracy: float
    """On held-out examples, when it always routes."""
    share_routed: float
    lowest_max_error: float
    """The smallest `max_error` for which it would route anything."""
    more_examples: int
    """An estimate of the fewest more that `max_error` needs; 0 if it holds."""


class Calibration:
    def __init__(
        self, margin: Array, familiarity: Array, right: Array, max_error: float | None, confidence: float
    ) -> None:
        by_margin = np.argsort(margin)
        # One imagined success and one failure keep a handful of examples from claiming certainty.
        precision = (isotonic_regression(right[by_margin]).x * len(right) + 1) / (len(right) + 2)
        # A lead smaller than any that was seen is worth less, down to a toss-up.
        self._margins = np.insert(margin[by_margin], 0, 0)
        self._precision = np.insert(precision, 0, min(precision[0], 0.5))
        self.min_familiarity = -math.inf if max_error is None else float(np.quantile(familiarity, UNFAMILIAR_SHARE))
        surest_first = by_margin[::-1][familiarity[by_margin[::-1]] >= self.min_familiarity]
        errors = np.cumsum(~right[surest_first])
        series = [(_counts(len(errors), start), share * (1 - confidence)) for start, share in _SERIES]
        bounds = [(counts, upper_bound(errors[counts - 1], counts, risk)) for counts, risk in series]
        routed = len(right)
        more = 0
        self.min_margin = -math.inf
        if max_error is not None:
            routed = max(_last_certified(counts, bound, max_error) for counts, bound in bounds)
            self.min_margin = margin[surest_first[routed - 1]] if routed else math.inf
            if not routed:
                counts, risk = series[0]
                needed = _needed(errors[counts[0] - 1] / counts[0], max_error, risk)
                more = max(1, round(needed * len(right) / counts[0]) - len(right))
        lowest = math.ceil(1000 * min(bound[0] for _, bound in bounds)) / 1000
        self.promise = Promise(len(right), float(right.mean()), routed / len(right), lowest, more)

    def confidence(self, margin: Array) -> Array:
        """How often held-out examples with such a margin were right."""
        return np.asarray(np.interp(margin, self._margins, self._precision))


def upper_bound(errors: Array | int, count: Array | int, risk: float) -> Array:
    """Clopper and Pearson's limit for an error rate, which the true one exceeds with a chance of at most `risk`."""
    return np.where(errors < count, betaincinv(errors + 1, np.maximum(count - errors, 1), 1 - risk), 1.0)


def _counts(total: int, start: float) -> Array:
    return np.unique(np.ceil(np.linspace(start, 1, _STEPS) * total).astype(int))


def _last_certified(counts: Array, bounds: Array, max_error: float) -> int:
    return int(counts[np.logical_and.accumulate(bounds <= max_error)].max(initial=0))


def _needed(seen: float, max_error: float, risk: float) -> float:
    """How many routed examples would prove the bound. More examples lower the error, so assume half at most."""
    rate = min(seen, max_error / 2)
    count = 1.0
    while count < _MOST_NEEDED and upper_bound(round(rate * count), round(count), risk) > max_error:
        count = count * 1.02 + 1
    return count
