"""Offline tests for flocks: a scripted model, and recorded runs as regression tests."""

from flock.models.scripted import ScriptedModel, tool_call
from flock.testing.recordings import replay, save_run

__all__ = ["ScriptedModel", "replay", "save_run", "tool_call"]
