"""Agents made by a function call, as the router guide makes them."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from flock.engine.declare.agent import Fields, FlockAgent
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
        **options: Any,
    ) -> FlockAgent:
        """A `FlockAgent`. `options` are its other keywords, such as `temperature` and `router`."""
        return FlockAgent(
            name, description=description, model=model, input=input, output=output, tools=tools, **options
        )
