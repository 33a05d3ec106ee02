"""Scores a flock on labelled rows, and improves its prompts."""

from flock.evaluation.cases import Case
from flock.evaluation.evaluating import evaluate
from flock.evaluation.intervals import Difference, Score
from flock.evaluation.metrics import close, contains, exact, overlap, route
from flock.evaluation.optimizing import Optimization, optimize
from flock.evaluation.prompts import Prompts
from flock.evaluation.report import Comparison, Report

__all__ = [
    "Case",
    "Comparison",
    "Difference",
    "Optimization",
    "Prompts",
    "Report",
    "Score",
    "close",
    "contains",
    "evaluate",
    "exact",
    "optimize",
    "overlap",
    "route",
]
