"""A folder that a model works in, and skills that it loads."""

from flock.tools.workspace.skills import Skills
from flock.tools.workspace.workspace import Workspace

__all__ = ["Skills", "Workspace"]
