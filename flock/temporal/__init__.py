"""Runs a flock on Temporal workers. Needs the `temporal` extra."""

from importlib.util import find_spec

from flock.common.extras import needs
from flock.errors import WiringError

if not all(map(find_spec, ("temporalio", "fsspec"))):
    raise WiringError(f"Temporal {needs('temporal')}")

from flock.temporal.cluster import Temporal
from flock.temporal.worker import Worker
from flock.temporal.workflow import FlockWorkflow

__all__ = ["FlockWorkflow", "Temporal", "Worker"]
