"""Typed multi-agent programs: checked before they run, durable while they run, free when they run again."""

from flock.core import Flock, FlockAgent, FlockContext, FlockFactory, FlockModule, FlockRouter, HandOffRequest
from flock.core.batch import Batch, Outcome
from flock.engine.check.report import CheckReport, Finding
from flock.engine.declare.function_agent import agent
from flock.engine.declare.tool import Tool, tool
from flock.errors import (
    AgentError,
    ContextOverflowError,
    FlockError,
    GuardError,
    InputError,
    JournalError,
    LimitError,
    ModelError,
    OutputError,
    ResumeError,
    RoutingError,
    RunCancelledError,
    WiringError,
)
from flock.limits import Limits
from flock.media import PDF, Image
from flock.messages import ChatModel, Message, Reply, Request, Schema, ToolCall, ToolRequest, Usage
from flock.models import Model
from flock.modules import Guard
from flock.results import Effect, Note, Question, Result, Run, Step

__all__ = [
    "PDF",
    "AgentError",
    "Batch",
    "ChatModel",
    "CheckReport",
    "ContextOverflowError",
    "Effect",
    "Finding",
    "Flock",
    "FlockAgent",
    "FlockContext",
    "FlockError",
    "FlockFactory",
    "FlockModule",
    "FlockRouter",
    "Guard",
    "GuardError",
    "HandOffRequest",
    "Image",
    "InputError",
    "JournalError",
    "LimitError",
    "Limits",
    "Message",
    "Model",
    "ModelError",
    "Note",
    "Outcome",
    "OutputError",
    "Question",
    "Reply",
    "Request",
    "Result",
    "ResumeError",
    "RoutingError",
    "Run",
    "RunCancelledError",
    "Schema",
    "Step",
    "Tool",
    "ToolCall",
    "ToolRequest",
    "Usage",
    "WiringError",
    "agent",
    "tool",
]
