"""Scores and compares flocks on labelled rows, estimates what a job will cost, and improves prompts."""

from flock.evaluation.cases import Case
from flock.evaluation.estimating import Estimate, estimate
from flock.evaluation.evaluating import compare, evaluate
from flock.evaluation.intervals import Difference, Score
from flock.evaluation.metrics import close, contains, exact, judge, overlap, route
from flock.evaluation.optimizing import Optimization, optimize
from flock.evaluation.prompts import Prompts
from flock.evaluation.report import Comparison, Report

__all__ = [
    "Case",
    "Comparison",
    "Difference",
    "Estimate",
    "Optimization",
    "Prompts",
    "Report",
    "Score",
    "close",
    "compare",
    "contains",
    "estimate",
    "evaluate",
    "exact",
    "judge",
    "optimize",
    "overlap",
    "route",
]
