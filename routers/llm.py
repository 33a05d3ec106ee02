"""Lets a model choose the next agent."""

from __future__ import annotations

from typing import Any

from pydantic import NonNegativeFloat, PositiveInt

from flock.agents.handoff import FINISH, INSTRUCTIONS, decide, situation
from flock.engine.agent import AnyAgent
from flock.engine.completion import MAX_RETRIES
from flock.engine.context import FlockContext
from flock.engine.conversation import turns_seen_by
from flock.engine.definition import Declaration, Definition
from flock.engine.handoff import HandOffRequest
from flock.engine.identity import model_identity
from flock.engine.prompts import fill
from flock.routers.choosing import ChoosingConfig, ChoosingRouter

__all__ = ["LLMRouter", "LLMRouterConfig"]


class LLMRouterConfig(ChoosingConfig):
    model: Any = None
    """By default, the model of the router's agent."""
    temperature: NonNegativeFloat | None = None
    max_tokens: PositiveInt | None = None
    prompt: str | None = None
    """Replaces the instructions; may use `{current_agent}`, `{inputs}`, `{result}`, `{candidates}`, `{history}`."""


class LLMRouter(ChoosingRouter[LLMRouterConfig]):
    async def route(self, current_agent: AnyAgent, result: dict[str, Any], context: FlockContext) -> HandOffRequest:
        config, draft, offer = self.config, context.draft, self.offer(current_agent, context)
        if list(offer) == [FINISH] and config.allow_finish:
            return HandOffRequest(outcome="finish", reasoning="No other agent's inputs can be met.")
        facts = situation(current_agent, result, offer, context)
        instructions = fill(config.prompt, facts) if config.prompt else INSTRUCTIONS
        given = {"temperature": config.temperature, "max_tokens": config.max_tokens}
        settings = {name: value for name, value in given.items() if value is not None}
        model = draft.scope.definition.model_for(config.model or current_agent.model)

        async def ask() -> dict[str, Any]:
            return await decide(draft, instructions, facts, model, settings)

        if (cache := draft.scope.run.cache) is None:
            return self.follow(await ask())
        seen = {name: value for name, value in facts.items() if name != "candidates"} | {"turns": turns_seen_by(draft)}
        identity = {
            "inputs": seen,
            "candidates": offer,
            "instructions": instructions,
            **model_identity(model, settings),
        }
        return self.follow(await cache.reuse(draft, "routing", identity, ask))

    def declare(self, agent: AnyAgent, definition: Definition) -> Declaration:
        return self.declare_choices(agent, definition) + Declaration(
            1 + MAX_RETRIES, [self.config.model or agent.model]
        )
