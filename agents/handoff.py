"""Asks a model which agent comes next. The LLM router and the agent router both decide this way."""

from __future__ import annotations

from collections.abc import Mapping
from functools import lru_cache
from typing import Annotated, Any, Literal

import pydantic

from flock.engine.agent import AnyAgent, FlockAgent
from flock.engine.chat import Message
from flock.engine.completion import complete
from flock.engine.context import FlockContext
from flock.engine.definition import ModelChoice
from flock.engine.errors import OutputError, ReplyError, RoutingError
from flock.engine.evaluator import DeclarativeEvaluator
from flock.engine.field import Field
from flock.engine.prompts import user_content
from flock.engine.scope import Draft
from flock.engine.signature import Signature

__all__ = ["HandoffAgent"]

FINISH = "finish"
FACTS = ("current_agent", "inputs", "result", "history", "candidates")
INSTRUCTIONS = "Choose the agent that should handle this next."
_FORMAT = (
    "Answer with a JSON object: next_agent (one of those names), confidence (from 0 to 1) "
    "and reasoning (one short sentence)."
)
_HISTORY_SHOWN = 20


def situation(agent: AnyAgent, result: dict[str, Any], offer: dict[str, str], context: FlockContext) -> dict[str, Any]:
    history = [step.agent for step in context.history[-_HISTORY_SHOWN:]]
    return dict(zip(FACTS, (agent.name, dict(context.inputs), dict(result), history, offer), strict=True))


@lru_cache(maxsize=1024)
def decision_signature(names: tuple[str, ...]) -> Signature:
    confidence = Annotated[float, pydantic.Field(ge=0, le=1)]
    return Signature([Field("next_agent", Literal[names]), Field("confidence", confidence), Field("reasoning", str)])


async def decide(
    draft: Draft, instructions: str, facts: Mapping[str, Any], model: ModelChoice, settings: Mapping[str, Any]
) -> dict[str, Any]:
    offer: Mapping[str, str] = facts["candidates"]
    choices = "\n".join(f"- {name}: {about}" for name, about in offer.items())
    shown = facts["inputs"] | facts["result"]
    if facts["history"] or facts["result"]:
        shown["Agents that have already run"] = ", ".join([*facts["history"], facts["current_agent"]])
    messages: list[Message] = [
        {"role": "system", "content": f"{instructions}\n\n{choices}\n\n{_FORMAT}"},
        {"role": "user", "content": user_content(shown)},
    ]
    try:
        return dict((await complete(draft, messages, decision_signature(tuple(offer)), (), model, settings)).parsed)
    except ReplyError:
        raise
    except OutputError as error:
        raise RoutingError(f"No successor to {facts['current_agent']!r} among {', '.join(offer)}. {error}") from None


class _Decider(DeclarativeEvaluator):
    async def evaluate(self, agent: AnyAgent, inputs: dict[str, Any], context: FlockContext) -> Any:
        return await decide(context.draft, agent.description, inputs, None, self.settings)


class HandoffAgent(FlockAgent):
    """The agent router's default. Give it a `description` or a `model` of your own, or subclass it."""

    description = INSTRUCTIONS
    input = "current_agent: str, inputs: dict, result: dict, history: list[str], candidates: dict[str, str]"
    output = "next_agent: str, confidence: float, reasoning: str"
    evaluator = _Decider()
