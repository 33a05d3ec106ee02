"""The agents that a run can reach, and the routes between them. The check and the diagram share it."""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from flock.engine.declare.agent import AnyAgent
from flock.engine.declare.definition import Declaration, Definition, Route


@dataclass(eq=False)
class Node:
    agent: AnyAgent
    work: Declaration
    """What may happen before the agent's outputs are stored."""
    routing: Declaration
    first_edge: Edge
    """The last edge of a shortest path from the start."""
    incoming: list[Edge] = field(default_factory=list)
    outgoing: list[Edge] = field(default_factory=list)
    outputs: dict[str, Any] = field(default_factory=dict)
    """The names that its outputs are sure to be found under, with their types."""
    gives: dict[str, Any] = field(default_factory=dict)
    """All the outputs that it may give, with their types."""

    def add_work(self, more: Declaration) -> None:
        """What is inferred to be written counts as its outputs."""
        self.work += more
        for name, annotation in more.writes.items():
            self.outputs[name] = self.outputs[f"{self.agent.name}.{name}"] = self.gives[name] = annotation
        self.gives = dict.fromkeys(more.may_write, Any) | self.gives
        self.work.may_write |= {f"{self.agent.name}.{name}" for name in more.may_write}

    @property
    def ends(self) -> list[Route]:
        return [route for route in self.routing.routes if route.outcome != "next"]


class Edge(NamedTuple):
    source: Node | None
    """None for the edge on which the run starts."""
    route: Route


class Graph:
    def __init__(
        self, definition: Definition, start: AnyAgent, last: AnyAgent | None = None, callers: Sequence[AnyAgent] = ()
    ) -> None:
        """`last` is joined to every route that finishes, to stand for whoever reads the run's state."""
        self.definition = definition
        self.start = start.name
        self.nodes: dict[str, Node] = {}
        self.dangling: list[Edge] = []
        """Routes to agents that the flock does not have."""
        waiting = deque([self._add(start, Edge(None, Route(start.name)))])
        while waiting:
            node = waiting.popleft()
            for route in node.routing.routes:
                if last and node.agent is not last and route.outcome in ("abstain", "finish"):
                    route = replace(route, target=last.name, outcome="next")
                if route.outcome != "next" or (route.if_ready and any(c.name == route.target for c in callers)):
                    continue
                edge = Edge(node, route)
                if target := self.nodes.get(route.target):
                    target.incoming.append(edge)
                elif agent := last if last and route.target == last.name else definition.agents.get(route.target):
                    waiting.append(self._add(agent, edge))
                else:
                    self.dangling.append(edge)
                    continue
                node.outgoing.append(edge)

    def _add(self, agent: AnyAgent, edge: Edge) -> Node:
        node = self.nodes[agent.name] = Node(agent, *agent.declare(self.definition), edge, [edge])
        for name, output in agent.output_signature.fields.items():
            node.gives[name] = output.annotation
            if name in agent.output_signature.always_present:
                node.outputs[name] = node.outputs[f"{agent.name}.{name}"] = output.annotation
            else:
                node.work.may_write |= {name, f"{agent.name}.{name}"}
        for name, annotation in node.work.writes.items():
            node.outputs |= {key: annotation for key in (name, f"{agent.name}.{name}") if key in (name, *node.outputs)}
        if written := node.routing.writes:
            node.routing.routes = [replace(route, writes={**written, **route.writes}) for route in node.routing.routes]
        return node

    def edges_to(self, node: Node) -> list[Edge]:
        edges = [node.first_edge]
        while source := edges[-1].source:
            edges.append(source.first_edge)
        return edges[::-1]

    def components(self) -> list[list[Node]]:
        """The groups of agents that can all reach one another; routes between groups only lead forward."""
        finished: list[Node] = []
        seen = {self.start}
        stack = [(self.nodes[self.start], iter(self.nodes[self.start].outgoing))]
        while stack:
            name = next((edge.route.target for edge in stack[-1][1] if edge.route.target not in seen), None)
            if name is None:
                finished.append(stack.pop()[0])
            else:
                seen.add(name)
                stack.append((self.nodes[name], iter(self.nodes[name].outgoing)))
        placed: set[Node] = set()
        groups = []
        for node in reversed(finished):
            if node not in placed:
                placed.add(node)
                groups.append(group := [node])
                for member in group:
                    for source, _ in member.incoming:
                        if source and source not in placed:
                            placed.add(source)
                            group.append(source)
        return groups
