"""The `Flock` facade, which wires the engine to models and the journal."""

from flock.core.factory import FlockFactory
from flock.core.flock import Flock
from flock.engine.agent import FlockAgent
from flock.engine.context import FlockContext
from flock.engine.handoff import HandOffRequest
from flock.engine.module import FlockModule
from flock.engine.router import FlockRouter

__all__ = ["Flock", "FlockAgent", "FlockContext", "FlockFactory", "FlockModule", "FlockRouter", "HandOffRequest"]
