"""Each router's settings as keywords, for type checkers. A test holds them to the configs."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypedDict

from flock.agents.handoff import Example
from flock.routers.base import AgentRef, Target
from flock.routers.conditions import NumberMode, StringMode


class SwitchKeywords(TypedDict, total=False):
    on: str
    cases: Mapping[Any, Target | None]
    default: Target | None


class ChoosingKeywords(TypedDict, total=False):
    candidates: Sequence[AgentRef] | None
    confidence_threshold: float
    fallback_agent: Target | None
    allow_finish: bool


class AgentKeywords(ChoosingKeywords, total=False):
    agent: AgentRef


class ConditionKeywords(TypedDict, total=False):
    condition_context_key: str
    expected_string: str | None
    string_mode: StringMode
    ignore_case: bool
    min_length: int | None
    max_length: int | None
    expected_number: int | float | None
    number_mode: NumberMode
    min_items: int | None
    max_items: int | None
    expected_type_name: str | None
    expected_bool: bool | None
    check_exists: bool | None
    condition_callable: Callable[[Any], Any] | str | None


class ConditionalKeywords(ConditionKeywords, total=False):
    success_agent: Target | None
    failure_agent: Target | None
    retry_on_failure: bool
    retry_agent: Target | None
    max_retries: int
    feedback_context_key: str | None
    feedback_on_failure: str | None


class DefaultKeywords(TypedDict, total=False):
    hand_off: Any
    targets: Sequence[Target] | None


class FeedbackRetryKeywords(TypedDict, total=False):
    max_retries: int
    feedback_context_key: str
    retry_agent: AgentRef | None
    fallback_agent: Target | None


class IterativeListGeneratorKeywords(TypedDict, total=False):
    target_list_field: str
    item_output_field: str
    context_input_field: str
    max_iterations: int
    until: Callable[[list[Any]], Any] | str | None
    next_agent: Target | None


class LLMKeywords(ChoosingKeywords, total=False):
    model: Any
    temperature: float | None
    max_tokens: int | None
    prompt: str | None
    examples: Sequence[Example]
    shortlist: int | None
    embedder: Any


class LearnedKeywords(TypedDict, total=False):
    input_field: str
    examples: Mapping[str, Sequence[str]]
    max_error: float | None
    confidence: float
    embedder: Any
    shortlist: int
    fallback_agent: Target | None
