"""Runs an agent again, with the feedback on its last attempt."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Unpack

from pydantic import NonNegativeInt

from flock.extend import AnyAgent, Declaration, Definition, FlockContext, Route, quote
from flock.handoff import FEEDBACK_KEY, HandOffRequest
from flock.routers.base import AgentRef, ConfiguredRouter, Counter, RouterConfig, route_to

if TYPE_CHECKING:
    from flock.routers.keywords import FeedbackRetryKeywords


__all__ = ["FeedbackRetryRouter", "FeedbackRetryRouterConfig"]


class FeedbackRetryRouterConfig(RouterConfig):
    """The settings of a `FeedbackRetryRouter`."""

    max_retries: NonNegativeInt = 1
    feedback_context_key: str = FEEDBACK_KEY
    fallback_agent: AgentRef | None = None
    """Takes over, and sees the last feedback, when the retries are spent. Without one the run is `exhausted`."""


class FeedbackRetryRouter(ConfiguredRouter[FeedbackRetryRouterConfig]):
    """Runs its agent again, with the feedback on its last attempt.

    No feedback means success: it then abstains, so `FeedbackRetryRouter() | other` goes on to `other`.
    """

    if TYPE_CHECKING:

        def __init__(
            self, config: FeedbackRetryRouterConfig | None = None, **settings: Unpack[FeedbackRetryKeywords]
        ) -> None: ...

    async def route(self, current_agent: AnyAgent, result: dict[str, Any], context: FlockContext) -> HandOffRequest:
        key, name, variables = self.config.feedback_context_key, current_agent.name, context.state
        feedback, retries = variables.own(key), Counter(context, f"retries.{key}")
        if context.history and not retries.count and key not in result and not variables.wrote(key):
            return HandOffRequest()  # Feedback from an earlier agent was advice for this answer, not a verdict on it.
        if feedback and retries.count < self.config.max_retries:
            retries.increase()
            added = [f"{quote(name + '_result')} | your rejected answer", feedback_field(key)]
            carried = context.inputs.keys() - current_agent.input_signature.fields.keys() - {f"{name}_result", key}
            added[:0] = [quote(field) for field in sorted(carried) if field in variables]
            return HandOffRequest(name, "add", added, reasoning=str(feedback), retry=True)
        retries.reset()
        if feedback and not self.config.fallback_agent:
            return HandOffRequest(outcome="exhausted", reasoning=str(feedback))
        variables.discard(key)
        if not feedback:
            return HandOffRequest()
        return HandOffRequest(
            self.config.fallback_agent, reasoning=str(feedback), add_values={key: feedback}, retry=True
        )

    def starting_inputs(self) -> Mapping[str, Any]:
        return {self.config.feedback_context_key: None}

    def declare(self, agent: AnyAgent, definition: Definition) -> Declaration:
        key, retries = self.config.feedback_context_key, self.config.max_retries
        writes = {key: Any, f"{agent.name}_result": Any}
        retry = Route(agent.name, label="retry", writes=writes, max_times=retries, counter=f"retries.{key}")
        spent = route_to(
            self.config.fallback_agent, "exhausted", label="retries spent", lends={key: Any}, clears=(key,)
        )
        return Declaration(routes=[Route(outcome="abstain", clears=(key,)), *([retry] if retries else []), spent])


def feedback_field(key: str) -> str:
    return f"{quote(key)} | what to correct in your new answer"
