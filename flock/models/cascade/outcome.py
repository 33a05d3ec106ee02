"""What became of one request. A task's policy and its report are both worked out from these."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, linear_regression
from typing import Any

CORRECTED = "a person had corrected the same request"


@dataclass(slots=True)
class Trial:
    """One cheap stage's try at a request."""

    cost: float | None = 0.0
    signal: list[float] | None = None
    """How sure the stage seemed. None if it gave no usable reply."""
    risk: float = 1.0
    """The chance that it differs from the reference, as it was judged before the reference was asked."""
    differs: bool | None = None
    """None unless it was compared."""


@dataclass(slots=True)
class Outcome:
    """One request: what each stage made of it, who answered, and what it cost. It holds none of the request's text."""

    trials: list[Trial | None]
    """One for each stage but the reference; None where the stage was not asked."""
    size: int = 0
    """The characters in the prompt."""
    trusted: int | None = None
    """The stage that was sure enough to answer alone."""
    audit_chance: float = 1.0
    audited: bool = False
    surveyed: bool = False
    """Whether it was drawn to be put to every cheap stage, needed or not."""
    reference_cost: float | None = 0.0
    judge_cost: float | None = 0.0
    left_out: str = ""
    """Why it is no evidence for or against any stage."""
    time: float = 0.0

    @property
    def answered_by(self) -> int:
        """The stage whose reply was used. An audited request gets the reference's."""
        return len(self.trials) if self.trusted is None or self.audited else self.trusted

    @property
    def asked_reference(self) -> bool:
        return self.trusted is None or self.audited

    @property
    def cost(self) -> float | None:
        return total_cost([self.reference_cost, self.judge_cost, *(trial.cost for trial in self.trials if trial)])

    def as_json(self) -> dict[str, Any]:
        trials = [trial and [trial.cost, trial.signal, trial.risk, trial.differs] for trial in self.trials]
        return {name: getattr(self, name) for name in self.__slots__} | {"trials": trials}

    @staticmethod
    def of(data: dict[str, Any]) -> Outcome:
        return Outcome(**{**data, "trials": [trial and Trial(*trial) for trial in data["trials"]]})


def total_cost(costs: Sequence[float | None]) -> float | None:
    """Their sum, or None if any is unknown."""
    return None if None in costs else math.fsum(filter(None, costs))


def cost_line(outcomes: Sequence[Outcome]) -> tuple[float, float] | None:
    """What the reference costs: a part for each request and a part for each character. None if it has no price."""
    priced = [(o.size, o.reference_cost) for o in outcomes if o.reference_cost]
    if not priced:
        return None
    sizes, costs = zip(*priced, strict=True)
    slope = max(0.0, linear_regression(sizes, costs).slope) if len(set(sizes)) > 10 else 0.0
    return fmean(costs) - slope * fmean(sizes), slope
