"""An agent whose outputs come from a person."""

from __future__ import annotations

from typing import Any

from flock.common.values import as_dict
from flock.extend import Declaration, Definition, FlockAgent, Signature, fill

__all__ = ["HumanAgent"]


class HumanAgent(FlockAgent):
    """An agent whose outputs a person gives. The run pauses until `resume`, and its description is the question."""

    description = ""
    asks_people = True

    async def evaluate(self, inputs: Any) -> dict[str, Any]:
        context = self.context
        outputs, shown = context.agent.output_signature, as_dict(inputs)
        question = fill(context.agent.description, shown) or f"{self.name} needs: {outputs or 'your go-ahead'}"
        answer = await context.ask(
            question, Signature(outputs.fields.values(), outputs.model, closed=True), inputs=shown
        )
        return outputs.model.model_construct(**answer) if outputs.model else answer  # type: ignore[return-value]

    def declare_work(self, definition: Definition) -> Declaration:
        return Declaration(may_pause=True)
