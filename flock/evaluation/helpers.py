"""Flocks that work beside the one that is scored, such as its judges."""

from __future__ import annotations

from typing import Any

from flock.core import Flock
from flock.extend import AnyAgent, FlockAgent
from flock.messages import ModelChoice
from flock.modules.rules import objection


def helper_of(flock: Flock, agent: AnyAgent, model: ModelChoice) -> Flock:
    """It shares the journal, even one in memory, so that its calls are recorded and cached like any other."""
    chosen = flock.run_service.definition().model_for(model)
    helper = Flock(f"{flock.name} {agent.name}", model=chosen, agents=[agent], journal=flock.journal, cache=flock.cache)
    helper.run_service.stores = flock.run_service.stores
    return helper


class Judge(FlockAgent):
    input = "sentence: str, row: dict, outputs: dict"
    output = "objection: str | None"

    async def evaluate(self, inputs: dict[str, Any]) -> dict[str, Any]:
        return {"objection": await objection(inputs["sentence"], inputs["outputs"], inputs["row"], self.context, None)}
