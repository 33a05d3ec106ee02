from __future__ import annotations

from typing import Any

from flock.engine.declare.agent import FlockAgent
from flock.engine.llm.evaluator import DeclarativeEvaluator
from flock.errors import WiringError


class FlockFactory:
    @staticmethod
    def create_default_agent(
        name: str, *, temperature: float | None = None, max_tokens: int | None = None, **options: Any
    ) -> FlockAgent:
        """A model-backed agent. `options` are those of `FlockAgent`."""
        if temperature is not None or max_tokens is not None:
            if options.get("evaluator"):
                raise WiringError(f"Agent {name!r}: set temperature and max_tokens on its evaluator or its model.")
            options["evaluator"] = DeclarativeEvaluator(temperature=temperature, max_tokens=max_tokens)
        return FlockAgent(name, **options)
