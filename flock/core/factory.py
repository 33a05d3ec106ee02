"""Agents made by a function call, as the router guide makes them."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from flock.engine.declare.agent import Fields, FlockAgent
from flock.engine.llm.evaluator import DeclarativeEvaluator
from flock.errors import WiringError
from flock.messages import ModelChoice


class FlockFactory:
    """Makes model-backed agents."""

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
        **options: Any,
    ) -> FlockAgent:
        """A `FlockAgent` whose calls have this `temperature` and `max_tokens`. `options` are its other keywords."""
        if temperature is not None or max_tokens is not None:
            if options.get("evaluator"):
                raise WiringError(f"Agent {name!r}: set temperature and max_tokens on its evaluator or its model.")
            options["evaluator"] = DeclarativeEvaluator(temperature=temperature, max_tokens=max_tokens)
        return FlockAgent(
            name, description=description, model=model, input=input, output=output, tools=tools, **options
        )
