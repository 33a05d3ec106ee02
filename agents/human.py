"""An agent whose outputs come from a person."""

from __future__ import annotations

from typing import Any

from flock.engine.agent import FlockAgent
from flock.engine.definition import Declaration, Definition
from flock.engine.effects import ask
from flock.engine.prompts import fill
from flock.engine.signature import Signature, as_dict

__all__ = ["HumanAgent"]


class HumanAgent(FlockAgent):
    """Pauses the run until `resume` brings its outputs. Its description is the question."""

    description = ""
    asks_people = True

    async def evaluate(self, inputs: Any) -> dict[str, Any]:
        draft = self.context.draft
        outputs, shown = draft.agent.output_signature, as_dict(inputs)
        question = fill(draft.agent.description, shown) or f"{self.name} needs: {outputs or 'your go-ahead'}"
        answer = await ask(draft, question, Signature(outputs.fields.values(), outputs.model, closed=True), shown)
        return outputs.model.model_construct(**answer) if outputs.model else answer  # type: ignore[return-value]

    def declare_work(self, definition: Definition) -> Declaration:
        return Declaration(may_pause=True)
