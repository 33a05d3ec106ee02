"""A flock's agents, and the checks that hold for them until something is edited."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from flock.engine.check.analysis import Analysis
from flock.engine.declare.agent import AnyAgent, FlockAgent
from flock.engine.declare.definition import Definition, Edits, with_successors
from flock.errors import WiringError

_CHECKS_KEPT = 256


class AgentRegistry:
    def __init__(self, agents: Iterable[AnyAgent]) -> None:
        self._added: dict[str, AnyAgent] = {}
        for agent in agents:
            if self._added.setdefault(_require_agent(agent).name, agent) is not agent:
                raise WiringError(f"Two agents are named {agent.name!r}.")
        self._edits = -1
        self._agents: dict[str, AnyAgent] = {}
        self._checks: dict[Any, Analysis] = {}

    def add(self, agent: AnyAgent) -> None:
        self._added[_require_agent(agent).name] = agent
        Edits.count += 1

    @property
    def agents(self) -> dict[str, AnyAgent]:
        """Those added, then those that they hand off to as objects. Rebuilt, never changed, so runs keep theirs."""
        if self._edits != (edits := Edits.count):
            self._added = {agent.name: agent for agent in self._added.values()}
            self._agents = with_successors(*self._added.values())
            self._edits, self._checks = edits, {}
        return self._agents

    def analyse(self, definition: Definition, start: AnyAgent, input_fields: Iterable[str]) -> Analysis:
        key = (
            start,
            frozenset(input_fields),
            definition.limits,
            id(definition.model),
            *definition.callables,
            *map(id, (*definition.modules, *definition.guards)),
        )
        if (analysis := self._checks.get(key)) is None:
            if len(self._checks) >= _CHECKS_KEPT:
                self._checks = {}
            analysis = self._checks[key] = Analysis(definition, start, dict.fromkeys(input_fields, Any))
        return analysis


def _require_agent(agent: Any) -> AnyAgent:
    if isinstance(agent, type) and issubclass(agent, FlockAgent):
        raise WiringError(f"{agent.__name__} is a class; add an instance, {agent.__name__}().")
    if not isinstance(agent, FlockAgent):
        raise WiringError(f"Expected a FlockAgent, not {agent!r}. A function becomes one with @agent.")
    if "input_signature" not in vars(agent):
        raise WiringError(f"{type(agent).__name__}.__init__ must call super().__init__().")
    return agent
