"""Runs several agents side by side."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from flock.agents.map import as_child
from flock.errors import OutputError, WiringError
from flock.extend import MISSING, AnyAgent, Declaration, Definition, Field, FlockAgent, Signature
from flock.results import Result, outputs_of

__all__ = ["ParallelAgent"]


class ParallelAgent(FlockAgent):
    """Runs several agents side by side, and joins their outputs, which must differ.

    Each reads the same state in a scope of its own.
    """

    description = ""
    only_delegates = True
    fixed_settings = ("agents",)
    open_outputs = True

    def __init__(self, name: str | None = None, *, agents: Iterable[Any], **options: Any) -> None:
        self.agents = [as_child(agent) for agent in agents]
        known = [agent for agent in self.agents if not isinstance(agent, str)]
        inputs = {needed: Field(needed, typed=False) for agent in known for needed in agent.required_inputs}
        if collision := _declared_collision(name, known):
            raise WiringError(collision)
        outputs = [
            replace(field, optional=output not in agent.output_signature.always_present, default=MISSING)
            for agent in filter(_ends_its_branch, known)
            for output, field in agent.output_signature.fields.items()
        ]
        super().__init__(name, input=Signature(inputs.values()), output=Signature(outputs), **options)

    async def evaluate(self, inputs: dict[str, Any]) -> dict[str, Any]:
        results = await self.context.call_all([(agent, inputs) for agent in self.agents])
        branches = [(done.run.path[-1], outputs_of(done)) for done in results if isinstance(done, Result)]
        if collision := _collision(self.name, branches):
            raise OutputError(collision)
        return {output: value for _, outputs in branches for output, value in outputs.items()}

    def declare_work(self, definition: Definition) -> Declaration:
        declared = sum((Declaration.of_call(definition, agent, {}) for agent in self.agents), Declaration())
        branches = [call.start for call in declared.children]
        declared.faults += filter(None, [_declared_collision(self.name, branches)])
        declared.writes_anything = any(
            not _ends_its_branch(a) or a.open_outputs or a not in self.agents for a in branches
        )
        return declared


def _ends_its_branch(agent: AnyAgent) -> bool:
    """A branch that hands off gives another agent's outputs, which are compared when it has run."""
    return not (agent.handoff_router or agent.handoffs)


def _declared_collision(name: str | None, agents: Iterable[AnyAgent]) -> str | None:
    branches = [(agent.name, agent.output_signature.fields) for agent in agents if _ends_its_branch(agent)]
    return _collision(name, branches)


def _collision(name: str | None, branches: Iterable[tuple[str, Iterable[str]]]) -> str | None:
    """The fault, if two branches share an output. Each is an agent's name and the names of its outputs."""
    owners: dict[str, str] = {}
    for agent, outputs in branches:
        for output in outputs:
            if output in owners:
                return f"In {name!r}, both {owners[output]!r} and {agent!r} give {output!r}. Rename one of the outputs."
            owners[output] = agent
    return None
