"""Folder flows: say in plain words what you want from a folder, and pay only for what changed."""

from flock.folders.plan import Plan
from flock.folders.result import FlowResult
from flock.folders.run import run_flow

__all__ = ["FlowResult", "Plan", "run_flow"]
