"""What does a model-backed agent's work."""

from flock.engine.evaluator import DeclarativeEvaluator, Evaluator

__all__ = ["DeclarativeEvaluator", "Evaluator"]
