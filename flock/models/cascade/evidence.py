"""What is known about a task's stages, and the alarm that withdraws it."""

from __future__ import annotations

import math
from collections import deque

from flock.models.cascade.outcome import Outcome

MEMORY = 4000
"""How many requests the evidence reaches back."""
_DRIFT = 0.25
"""The share of answers that the alarm is tuned to notice a change in."""
_ALARM = 10.0
_REPAYING = 1000


class Evidence:
    """The outcomes since trust was last withdrawn."""

    def __init__(self, follows_drift: bool = False) -> None:
        self._follows_drift = follows_drift
        self.recent = deque[Outcome](maxlen=MEMORY)
        self.count = 0
        self.suspicion = 0.0
        """Page's cumulative sum of the evidence that a stage differs more often than its risks say."""
        self._surprise: dict[int, float] = {}

    def add(self, outcome: Outcome) -> None:
        self.recent.append(outcome)
        self.count += 1
        for stage, trial in enumerate(outcome.trials):
            if trial and trial.differs is not None and trial.risk < 1:
                risk = max(trial.risk, 0.02)  # No single answer should raise the alarm.
                ratio = 1 + _DRIFT * (1 - risk) / risk if trial.differs else 1 - _DRIFT
                self._surprise[stage] = max(0.0, self._surprise.get(stage, 0) + math.log(ratio))
                self.suspicion = max(self._surprise.values())

    def aim(self, agreement: float) -> float:
        """After a drift, half the budget makes up for the differences that came before the alarm."""
        return (1 + agreement) / 2 if self._follows_drift and self.count < _REPAYING else agreement

    @property
    def has_drifted(self) -> bool:
        return self.suspicion > _ALARM
