"""Hooks around an agent's work."""

from flock.engine.module import FlockModule
from flock.modules.assertions import AssertionCheckerModule

__all__ = ["AssertionCheckerModule", "FlockModule"]
