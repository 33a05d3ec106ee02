"""What does a model-backed agent's work."""

from flock.evaluators.dspy_evaluator import DSPyEvaluator
from flock.extend import DeclarativeEvaluator, Evaluator

__all__ = ["DSPyEvaluator", "DeclarativeEvaluator", "Evaluator"]
