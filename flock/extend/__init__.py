"""The public seams: all that a router, module, evaluator, tool or model of your own needs. Flock's own use no more."""

from flock.common.extras import importing, needs
from flock.common.lazy import on_demand
from flock.common.log import log
from flock.common.plugins import find_plugin
from flock.common.redaction import is_secret, public_url, redact, secrets_in
from flock.common.threads import in_background, in_thread, invoke, run_blocking
from flock.engine.check.analysis import Analysis
from flock.engine.check.report import CheckReport
from flock.engine.check.types import converts_by_hand, possible_values
from flock.engine.declare.agent import AgentOptions, AgentTool, AnyAgent, FlockAgent
from flock.engine.declare.definition import ChildCall, Condition, Declaration, Definition, Edits, Route, RunGuard
from flock.engine.declare.field import MISSING, Field, members, quote
from flock.engine.declare.module import AskModel, FlockModule, RunTool
from flock.engine.declare.router import FlockRouter, RouterChain
from flock.engine.declare.signature import Signature, as_dict, field_names
from flock.engine.declare.tool import FunctionTool, Tool, all_members, as_tool, tool
from flock.engine.declare.type_text import show_type, union
from flock.engine.llm.composite import AskInner, CompositeModel
from flock.engine.llm.evaluator import DeclarativeEvaluator, Evaluator, purpose_of
from flock.engine.llm.model_call import MAX_RETRIES
from flock.engine.llm.parsing import parse_reply
from flock.engine.llm.prompts import answer_format, as_plain, as_text, fill, user_content, with_instruction
from flock.engine.llm.tool_calls import MAX_CALLS_PER_TURN
from flock.engine.run.active_step import Shortlist
from flock.engine.run.calls import fan_out, finished_outputs
from flock.engine.run.context import FlockContext, current_context
from flock.engine.run.scope import Store
from flock.engine.run.state import State
from flock.errors import explain, nearest, shorten
from flock.events import watching
from flock.handoff import FEEDBACK_KEY, HandOffRequest, name_of
from flock.limits import Budget, Limits
from flock.media import PDF, Image, Media
from flock.messages import DIGEST_ONLY
from flock.results import outputs_of, require_answer

__all__ = [
    "DIGEST_ONLY",
    "FEEDBACK_KEY",
    "MAX_CALLS_PER_TURN",
    "MAX_RETRIES",
    "MISSING",
    "PDF",
    "AgentOptions",
    "AgentTool",
    "Analysis",
    "AnyAgent",
    "AskInner",
    "AskModel",
    "Budget",
    "CheckReport",
    "ChildCall",
    "CompositeModel",
    "Condition",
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
    "HandOffRequest",
    "Image",
    "Limits",
    "Media",
    "Route",
    "RouterChain",
    "RunGuard",
    "RunTool",
    "Shortlist",
    "Signature",
    "State",
    "Store",
    "Tool",
    "all_members",
    "answer_format",
    "as_dict",
    "as_plain",
    "as_text",
    "as_tool",
    "converts_by_hand",
    "current_context",
    "explain",
    "fan_out",
    "field_names",
    "fill",
    "find_plugin",
    "finished_outputs",
    "importing",
    "in_background",
    "in_thread",
    "invoke",
    "is_secret",
    "log",
    "members",
    "name_of",
    "nearest",
    "needs",
    "on_demand",
    "outputs_of",
    "parse_reply",
    "possible_values",
    "public_url",
    "purpose_of",
    "quote",
    "redact",
    "require_answer",
    "run_blocking",
    "secrets_in",
    "shorten",
    "show_type",
    "tool",
    "union",
    "user_content",
    "watching",
    "with_instruction",
]
