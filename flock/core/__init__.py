"""The `Flock` facade, which wires the engine to models and the journal."""

from flock.core.factory import FlockFactory
from flock.core.flock import Flock
from flock.core.runs.service import RunService
from flock.engine.declare.agent import FlockAgent
from flock.engine.declare.module import FlockModule
from flock.engine.declare.router import FlockRouter
from flock.engine.run.context import FlockContext
from flock.handoff import HandOffRequest

__all__ = [
    "Flock",
    "FlockAgent",
    "FlockContext",
    "FlockFactory",
    "FlockModule",
    "FlockRouter",
    "HandOffRequest",
    "RunService",
]
