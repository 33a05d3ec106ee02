"""Runs model-written Python away from the network and the user's files."""

from flock.tools.sandbox.bubblewrap import SandboxError
from flock.tools.sandbox.sandbox import Execution, Sandbox, run_python

__all__ = ["Execution", "Sandbox", "SandboxError", "run_python"]
