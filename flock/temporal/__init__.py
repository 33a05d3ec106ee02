"""Runs a flock on Temporal workers. Needs the `temporal` extra."""

from importlib.util import find_spec

from flock.engine.errors import WiringError

if not all(map(find_spec, ("temporalio", "fsspec"))):
    raise WiringError('Temporal needs the `temporal` extra. In a checkout of Flock, run: pip install ".[temporal]"')

from flock.temporal.cluster import Temporal
from flock.temporal.worker import Worker
from flock.temporal.workflow import FlockWorkflow

__all__ = ["FlockWorkflow", "Temporal", "Worker"]
