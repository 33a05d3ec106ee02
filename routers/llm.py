"""Lets a model choose the next agent."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Unpack

from pydantic import Field, NonNegativeFloat, PositiveInt, field_validator

from flock.agents.handoff import FINISH, INSTRUCTIONS, Example, decide
from flock.common.values import only, without, without_none
from flock.extend import MAX_RETRIES, AnyAgent, Declaration, Definition, FlockContext, fill
from flock.routers.choosing import ChoosingConfig, ChoosingRouter

if TYPE_CHECKING:
    from flock.routers.keywords import LLMKeywords
    from flock.search.shortlist import Shortlister


class LLMRouterConfig(ChoosingConfig):
    """The settings of an `LLMRouter`."""

    model: Any = None
    """By default, the model of the router's agent."""
    temperature: NonNegativeFloat | None = None
    max_tokens: PositiveInt | None = None
    prompt: str | None = None
    """Replaces the instructions; may use `{current_agent}`, `{inputs}`, `{result}`, `{candidates}`, `{history}`."""
    examples: list[Example] = Field(default_factory=list)
    """Shown as earlier turns, such as `({"text": "I lost my card"}, {"next_agent": "cards"})`."""
    shortlist: PositiveInt | None = None
    """Show the model only this many candidates: those whose descriptions a search finds for the step's text."""
    embedder: Any = None
    """For that search. By default the embedded one; with False it goes by keyword."""

    @field_validator("examples")
    @classmethod
    def _name_agents(cls, examples: list[Example]) -> list[Example]:
        if not all(isinstance(decision.get("next_agent"), str) for _, decision in examples):
            raise ValueError('an example is a pair like ({"text": "I lost my card"}, {"next_agent": "cards"})')
        return examples


class LLMRouter(ChoosingRouter[LLMRouterConfig]):
    """Lets a model choose the next agent.

    It reads the candidates' descriptions, and is unsure below its `confidence_threshold`. A name that is no candidate
    is asked for again twice, and then raises `RoutingError`.
    Its settings are the fields of `LLMRouterConfig`.
    """

    if TYPE_CHECKING:

        def __init__(self, config: LLMRouterConfig | None = None, **settings: Unpack[LLMKeywords]) -> None: ...

    async def choose(self, agent: AnyAgent, facts: dict[str, Any], context: FlockContext) -> Any:
        config = self.config
        if config.shortlist:
            facts = facts | {"candidates": await self._shortlisted(config.shortlist, facts, context)}
        instructions = fill(config.prompt, facts) if config.prompt else INSTRUCTIONS
        settings = without_none({"temperature": config.temperature, "max_tokens": config.max_tokens})
        template = [config.prompt, config.examples]
        return await decide(context, instructions, facts, config.model, settings, config.examples, template)

    def declare(self, agent: AnyAgent, definition: Definition) -> Declaration:
        declared = self.declare_choices(agent, definition)
        if self.config.shortlist:
            declared += Declaration(self._shortlister.embedding.max_calls)
        return declared + Declaration(1 + MAX_RETRIES, [self.config.model or agent.model])

    async def _shortlisted(self, count: int, facts: dict[str, Any], context: FlockContext) -> dict[str, str]:
        offer = without(facts["candidates"], FINISH)
        kept = await self._shortlister.shortlist(offer, [facts["inputs"], facts["result"]], count, context)
        return only(facts["candidates"], [*kept, FINISH])

    @property
    def _shortlister(self) -> Shortlister:
        from flock.search.shortlist import shortlister_of

        return shortlister_of(self, self.config.embedder)
