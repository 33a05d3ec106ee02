"""Typed multi-agent programs: checked before they run, durable while they run, free when they run again."""

from flock.core import Flock, FlockAgent, FlockContext, FlockFactory, FlockModule, FlockRouter, HandOffRequest
from flock.engine.errors import (
    AgentError,
    FlockError,
    InputError,
    JournalError,
    LimitError,
    ModelError,
    OutputError,
    RoutingError,
    WiringError,
)
from flock.engine.function_agent import agent
from flock.engine.limits import Limits
from flock.engine.media import PDF, Image
from flock.engine.results import Result
from flock.engine.tool import tool
from flock.models import Model

__all__ = [
    "PDF",
    "AgentError",
    "Flock",
    "FlockAgent",
    "FlockContext",
    "FlockError",
    "FlockFactory",
    "FlockModule",
    "FlockRouter",
    "HandOffRequest",
    "Image",
    "InputError",
    "JournalError",
    "LimitError",
    "Limits",
    "Model",
    "ModelError",
    "OutputError",
    "Result",
    "RoutingError",
    "WiringError",
    "agent",
    "tool",
]
