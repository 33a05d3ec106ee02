"""What does a model-backed agent's work."""

from flock.engine.evaluator import DeclarativeEvaluator, Evaluator
from flock.evaluators.dspy_evaluator import DSPyEvaluator

__all__ = ["DSPyEvaluator", "DeclarativeEvaluator", "Evaluator"]
