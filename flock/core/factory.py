"""flock-core's way to make an agent."""

from __future__ import annotations

import copy
from collections.abc import Iterable
from typing import Any

from flock.compat.options import without_ignored
from flock.compat.registry import get_registry
from flock.engine.declare.agent import Fields, FlockAgent
from flock.engine.declare.field import quote_descriptions
from flock.engine.llm.evaluator import DeclarativeEvaluator
from flock.errors import WiringError
from flock.messages import ModelChoice


class FlockFactory:
    """Makes agents from the options that flock-core's factory took."""

    @staticmethod
    def create_default_agent(
        name: str,
        description: str | None = None,
        model: ModelChoice = None,
        input: Fields = None,
        output: Fields = None,
        tools: Iterable[Any] | None = None,
        *,
        temperature: float | None = None,
        max_tokens: int | None = None,
        max_tool_calls: int | None = None,
        use_cache: bool | None = None,
        **options: Any,
    ) -> FlockAgent:
        """A model-backed agent. `options` are those of `FlockAgent`; flock-core's display options only warn.

        `max_tool_calls` is `max_turns`. `use_cache=False` keeps the agent out of `Flock(cache=True)`.
        """
        options = without_ignored("FlockAgent", options | ({"use_cache": True} if use_cache else {}))
        if max_tool_calls is not None and options.setdefault("max_turns", max_tool_calls) != max_tool_calls:
            raise WiringError(f"Agent {name!r}: give `max_tool_calls` or `max_turns`, not both.")
        if isinstance(tools, list | tuple):
            tools = [get_registry().get_callable(tool) if isinstance(tool, str) else tool for tool in tools]
        try:
            input, output = (quote_descriptions(text) if isinstance(text, str) else text for text in (input, output))
        except WiringError as error:
            raise WiringError(f"Agent {name!r}: {error}") from None
        if temperature is not None or max_tokens is not None:
            if options.get("evaluator"):
                raise WiringError(f"Agent {name!r}: set temperature and max_tokens on its evaluator or its model.")
            options["evaluator"] = DeclarativeEvaluator(temperature=temperature, max_tokens=max_tokens)
        agent = FlockAgent(
            name, description=description, model=model, input=input, output=output, tools=tools, **options
        )
        if use_cache is False:
            agent.evaluator = copy.copy(agent.evaluator)  # Other agents may share it.
            agent.evaluator.reusable = False
        return agent
