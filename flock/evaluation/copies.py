"""Copies of agents. Routes go by name, but a fan-out or a router may hold an agent, which is copied with it."""

from __future__ import annotations

import copy
from collections.abc import Iterator
from typing import Any

from flock.agents.handoff import HandoffAgent
from flock.extend import AnyAgent, FlockAgent, RouterChain
from flock.routers.agent import AgentRouter
from flock.routers.base import ConfiguredRouter, links


def copy_of(value: Any, copies: dict[AnyAgent, AnyAgent]) -> Any:
    """`copies` collects each agent's copy."""
    if type(value) in (list, tuple) and _agents_in(value):
        return type(value)(copy_of(item, copies) for item in value)
    if not isinstance(value, FlockAgent):
        return value
    if value not in copies:
        copied = copies[value] = copy.copy(value)
        vars(copied).update({name: copy_of(held, copies) for name, held in _public(value).items()})
        for router, decider in _deciders(value):
            reconfigure(copied, router, agent=copy_of(decider, copies))
    return copies[value]


def held_by(agent: AnyAgent) -> list[AnyAgent]:
    held = [found for value in _public(agent).values() for found in _agents_in(value)]
    return held + [decider for _, decider in _deciders(agent)]


def reconfigure(copied: AnyAgent, router: ConfiguredRouter[Any], **changes: Any) -> None:
    """Give the copied a changed copy of one of its routers."""

    def replaced(link: Any) -> Any:
        if isinstance(link, RouterChain):
            return RouterChain(replaced(link.first), replaced(link.second))
        return changed if link is router else link

    changed = copy.copy(router)
    vars(changed)["config"] = router.config.model_copy(update=changes)
    vars(copied)["handoff_router"] = replaced(copied.handoff_router)


def _deciders(agent: AnyAgent) -> Iterator[tuple[AgentRouter, AnyAgent]]:
    for router in links(agent.handoff_router):
        if isinstance(router, AgentRouter) and not isinstance(router.config.agent, str | HandoffAgent):
            yield router, router.config.agent


def _public(agent: AnyAgent) -> dict[str, Any]:
    return {name: value for name, value in vars(agent).items() if not name.startswith("_")}


def _agents_in(value: Any) -> list[AnyAgent]:
    return [item for item in (value if type(value) in (list, tuple) else [value]) if isinstance(item, FlockAgent)]
