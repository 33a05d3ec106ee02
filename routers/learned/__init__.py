"""Routes by examples, in milliseconds, with an error rate that you set."""

from flock.routers.learned.router import LearnedRouter, LearnedRouterConfig, Prediction

__all__ = ["LearnedRouter", "LearnedRouterConfig", "Prediction"]
