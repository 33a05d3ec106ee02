"""Decides which stages are asked, when one answers alone, and how often that is audited.

The agreement is a budget of differing answers. The policy takes the laxest threshold on a stage's risk at which the
differences so far and those to come, with a margin for what is not known about them, stay within the budget.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cache

import numpy as np

from flock.models.cascade.outcome import Outcome, cost_line
from flock.models.cascade.risk import RiskCurve
from flock.models.embeddings.classifier import Array, product

_Z = 1.28
"""The margin in standard errors, for 90% confidence on one side."""
_Z_WHILE_LEARNING = 2.0
"""Wider with a stage that learns: its signal shifts under the risk curve, which the curve's variance leaves out."""
_LEAST_AUDITED = 0.02
_AUDIT_EFFORT = 0.1
_SUSPICION = 2.0
_FEWEST_COMPARISONS = 25
_RECENT = 500
"""The latest requests, which stand for those to come."""
_THRESHOLDS = np.geomspace(0.001, 0.5, 80)
_SURVEY_COST = 0.01
"""The share of the reference's cost that goes on asking stages that seem not to be needed."""
_UNKNOWN_COST = 0.1
_AHEAD = 0.5
"""How far it plans, as a share of the requests so far."""
_BURST = 1.1
"""The budget that was saved up earlier is spent at no more than this many times the allowed rate."""


class _Stage:
    """One stage's risks on the evidence, judged afresh by all its comparisons."""

    def __init__(self, outcomes: Sequence[Outcome], stage: int) -> None:
        trials = {at: trial for at, outcome in enumerate(outcomes) if (trial := outcome.trials[stage]) and trial.signal}
        compared = np.array([trial.differs is not None for trial in trials.values()])
        self.curve: RiskCurve | None = None
        self.risks = np.ones(len(outcomes))
        if compared.sum() >= _FEWEST_COMPARISONS:
            signals = np.array([trial.signal for trial in trials.values()])
            self.curve = RiskCurve(signals, compared, np.array([bool(trial.differs) for trial in trials.values()]))
            self.gradients = np.zeros((len(outcomes), len(self.curve.covariance)))
            self.risks[list(trials)], self.gradients[list(trials)] = self.curve.risks(signals)

    def differences(self, counts: Array) -> tuple[Array | float, Array | float]:
        """The mean and variance of the differing answers, if each outcome is answered alone `counts` times."""
        if not self.curve:
            return 0.0, 0.0
        gradient = product(counts, self.gradients)
        unknown = ((gradient @ self.curve.covariance) * gradient).sum(axis=1)
        return product(counts, self.risks), product(counts, self.risks * (1 - self.risks)) + unknown


class Policy:
    """What to do with the next requests. `is_free` says for each cheap stage whether asking it costs nothing."""

    def __init__(self, outcomes: Sequence[Outcome], is_free: Sequence[bool], agreement: float) -> None:
        self._allowed = 1 - agreement
        self._count = len(outcomes)
        self._margin = _Z_WHILE_LEARNING if any(is_free) else _Z
        self._stages = [_Stage(outcomes, stage) for stage in range(len(is_free))]
        self._costs = [_relative_cost(outcomes, stage, free) for stage, free in enumerate(is_free)]
        self._audit_scale = _AUDIT_EFFORT / math.sqrt(self._allowed * (len(outcomes) + 100))
        self._line = (1.0, 0.0)
        self.asked = list(range(len(is_free)))
        self._threshold = 0.0
        if len(outcomes) >= _FEWEST_COMPARISONS:
            sizes = np.array([outcome.size for outcome in outcomes])
            if line := cost_line(outcomes[-_RECENT:]):
                usual = max(line[0] + line[1] * sizes[-_RECENT:].mean(), 1e-12)
                self._line = line[0] / usual, line[1] / usual
            self._drop_unprofitable(np.flatnonzero([outcome.surveyed for outcome in outcomes])[-_RECENT:], sizes)
            self._threshold = self._affordable(np.array([outcome.answered_by for outcome in outcomes]), sizes)

    def risk(self, stage: int, signal: Sequence[float]) -> float:
        """The chance that an answer with this signal differs from the reference's."""
        if not (curve := self._stages[stage].curve):
            return 1.0
        risks, _ = curve.risks(np.array([signal]))
        return float(risks[0])

    def audit_chance(self, risk: float, size: int, suspicion: float) -> float | None:
        """The chance with which an answer is to be audited; None if it is too risky to stand alone."""
        threshold = min(self._threshold * float(self._worth(size)), 0.5)
        if risk >= threshold:
            return None
        alarmed = _LEAST_AUDITED * math.exp(suspicion - _SUSPICION)
        return min(1.0, max(alarmed, float(self._audit_chances(risk, threshold))))

    def survey_chance(self) -> float:
        """The chance that a request is put to every cheap stage. It is 1 at first, and for longer if they are cheap."""
        cost = max(sum(self._costs), 1e-9)
        start = min(max(25 / cost, 30), 100)
        return min(1.0, max((start / (self._count + 1)) ** 2, _SURVEY_COST / cost))

    def _worth(self, size: Array | int) -> Array:
        """The reference's cost for such a request, against the usual. A dearer request is worth more risk."""
        return np.asarray(np.clip(self._line[0] + self._line[1] * size, 0.5, 2))

    def _audit_chances(self, risks: Array | float, thresholds: Array | float) -> Array:
        """Near the threshold an audit is almost free, since the difference that it prevents can be spent elsewhere."""
        share = np.minimum(risks / thresholds, 0.999)
        return np.asarray(np.clip(np.sqrt(self._audit_scale * share / (1 - share)), _LEAST_AUDITED, 1))

    def _replay(self, rows: Array, sizes: Array, asked: Sequence[int]) -> tuple[Array, Array, Array]:
        """Those outcomes under each threshold: who would answer them alone, the share that differs, and their costs."""
        worth = self._worth(sizes[rows])
        thresholds = np.minimum(_THRESHOLDS[:, None] * worth, 0.5)
        alone = np.zeros((len(self._stages), *thresholds.shape))
        is_open = np.ones(thresholds.shape, bool)
        cost = np.ones(thresholds.shape)
        rate = np.zeros(len(thresholds))
        for stage in asked:
            risks = self._stages[stage].risks[rows]
            trusted = is_open & (risks < thresholds)
            alone[stage] = trusted * (1 - self._audit_chances(risks, thresholds))
            cost += is_open * self._costs[stage] - alone[stage]
            rate += product(alone[stage], risks) / len(rows)
            is_open &= ~trusted
        return alone, rate, cost * worth

    def _drop_unprofitable(self, surveys: Array, sizes: Array) -> None:
        """Skip each stage without which the surveyed requests would have cost less, by a standard error."""

        @cache
        def costs(*asked: int) -> Array:
            _, rate, cost = self._replay(surveys, sizes, asked)
            return np.asarray(cost[max(0, _leading(rate <= 0.8 * self._allowed) - 1)])

        def gain_without(stage: int) -> float:
            gains = costs(*self.asked) - costs(*(other for other in self.asked if other != stage))
            return float(gains.mean() - gains.std() / math.sqrt(len(gains)))

        while len(surveys) >= _FEWEST_COMPARISONS and (paid := [stage for stage in self.asked if self._costs[stage]]):
            gain, worst = max((gain_without(stage), stage) for stage in paid)
            if gain <= 0:
                return
            self.asked.remove(worst)

    def _affordable(self, answered_by: Array, sizes: Array) -> float:
        latest = np.arange(self._count)[-_RECENT:]
        alone, rate, _ = self._replay(latest, sizes, self.asked)
        ahead = max(100, self._count * _AHEAD)
        mean, variance = np.zeros((2, len(_THRESHOLDS)))
        for number, stage in enumerate(self._stages):
            counts = np.tile((answered_by == number).astype(float), (len(_THRESHOLDS), 1))
            counts[:, latest] += alone[number] * ahead / len(latest)
            own_mean, own_variance = stage.differences(counts)
            mean += own_mean
            variance += own_variance
        fits = mean + self._margin * np.sqrt(variance) <= self._allowed * (self._count + ahead)
        count = _leading(fits & (rate <= _BURST * self._allowed))
        return float(_THRESHOLDS[count - 1]) if count else 0.0


def _leading(truths: Array) -> int:
    return int(np.logical_and.accumulate(truths).sum())


def _relative_cost(outcomes: Sequence[Outcome], stage: int, is_free: bool) -> float:
    """What asking the stage costs, as a share of what the reference does."""
    pairs = [(trial.cost, o.reference_cost) for o in outcomes if o.asked_reference and (trial := o.trials[stage])]
    known = [(own, reference) for own, reference in pairs if own is not None and reference is not None]
    own = sum(pair[0] for pair in known)
    reference = sum(pair[1] for pair in known)
    if not own and not reference:
        return 0.0 if is_free else _UNKNOWN_COST
    return own / max(reference, own / 10)
