"""The seams of the engine: what an agent, router, module, evaluator, tool or model of your own is built on.

Flock's own use no more of the engine than this. Helpers that need no engine are in `flock.common`.
"""

from flock.engine.check.analysis import Analysis
from flock.engine.check.report import CheckReport
from flock.engine.declare.agent import AgentOptions, AgentTool, AnyAgent, FlockAgent
from flock.engine.declare.definition import (
    ANYTHING,
    SESSION_VALUES,
    SIGNALS,
    ChildCall,
    Condition,
    Declaration,
    Definition,
    Edits,
    OnlyModel,
    Route,
    RunGuard,
)
from flock.engine.declare.field import MISSING, Field, quote
from flock.engine.declare.module import RESULT_HOOKS, AskModel, FlockModule, RunTool, may_change
from flock.engine.declare.part import class_settings, instances_in, takes_class_settings, type_arguments
from flock.engine.declare.router import FlockRouter, RouterChain, decision_of, declared_by, routers_in
from flock.engine.declare.signature import Signature
from flock.engine.declare.tool import MAX_CALLS_PER_TURN, FunctionTool, Tool, all_members, as_tool, tool
from flock.engine.llm.composite import AskInner, CompositeModel
from flock.engine.llm.conversation import Conversation
from flock.engine.llm.evaluator import DeclarativeEvaluator, Evaluator, purpose_of
from flock.engine.llm.model_call import MAX_RETRIES
from flock.engine.llm.parsing import parse_reply
from flock.engine.llm.prompts import answer_format, fill, user_content
from flock.engine.llm.streaming import has_last_word
from flock.engine.run import webhooks
from flock.engine.run.active_step import Shortlist
from flock.engine.run.calls import fan_out
from flock.engine.run.context import FlockContext, current_context, distrust, sources_read
from flock.engine.run.identity import key_of
from flock.engine.run.retries import acts_in
from flock.engine.run.scope import Store
from flock.engine.run.strays import require_free_to_send

__all__ = [
    "ANYTHING",
    "MAX_CALLS_PER_TURN",
    "MAX_RETRIES",
    "MISSING",
    "RESULT_HOOKS",
    "SESSION_VALUES",
    "SIGNALS",
    "AgentOptions",
    "AgentTool",
    "Analysis",
    "AnyAgent",
    "AskInner",
    "AskModel",
    "CheckReport",
    "ChildCall",
    "CompositeModel",
    "Condition",
    "Conversation",
    "Declaration",
    "DeclarativeEvaluator",
    "Definition",
    "Edits",
    "Evaluator",
    "Field",
    "FlockAgent",
    "FlockContext",
    "FlockModule",
    "FlockRouter",
    "FunctionTool",
    "OnlyModel",
    "Route",
    "RouterChain",
    "RunGuard",
    "RunTool",
    "Shortlist",
    "Signature",
    "Store",
    "Tool",
    "acts_in",
    "all_members",
    "answer_format",
    "as_tool",
    "class_settings",
    "current_context",
    "decision_of",
    "declared_by",
    "distrust",
    "fan_out",
    "fill",
    "has_last_word",
    "instances_in",
    "key_of",
    "may_change",
    "parse_reply",
    "purpose_of",
    "quote",
    "require_free_to_send",
    "routers_in",
    "sources_read",
    "takes_class_settings",
    "tool",
    "type_arguments",
    "user_content",
    "webhooks",
]
