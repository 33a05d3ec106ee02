"""Hooks around an agent's work."""

from flock.extend import FlockModule
from flock.modules.assertions import AssertionCheckerModule

__all__ = ["AssertionCheckerModule", "FlockModule"]
