"""Hooks around an agent's work."""

from flock.extend import FlockModule
from flock.modules.assertions import AssertionCheckerModule
from flock.modules.guard import Guard
from flock.modules.summary import SummaryModule

__all__ = ["AssertionCheckerModule", "FlockModule", "Guard", "SummaryModule"]
