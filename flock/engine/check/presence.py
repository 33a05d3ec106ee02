"""A quick first pass over all names at once, so that only the doubtful ones need to be followed."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Mapping
from typing import Any

from flock.engine.check.graph import Edge, Graph, Node


class Presence:
    """Sets of names are integers with a bit for each."""

    def __init__(self, graph: Graph, given: Mapping[str, Any]) -> None:
        self._bits: dict[str, int] = {}
        self._types: dict[str, dict[int, Any]] = {}
        self._given = self._written(given)
        self._outputs = {node: self._written(node.outputs) for node in graph.nodes.values()}
        self._changes: dict[int, tuple[int, int]] = {}
        for node in graph.nodes.values():
            for _, route in node.outgoing:
                if route.writes or route.clears or route.lends:
                    self._changes[id(route)] = self._written(route.writes), ~self._mask(route.clears)
                    self._written(route.lends)
        self._held = dict.fromkeys(graph.nodes.values(), -1) | {graph.nodes[graph.start]: self._given}
        waiting = deque([graph.nodes[graph.start]])
        queued = set(waiting)
        while waiting:
            queued.remove(node := waiting.popleft())
            for edge in node.outgoing:
                target = graph.nodes[edge.route.target]
                if (held := self._held[target] & self._after(edge)) != self._held[target]:
                    self._held[target] = held
                    if target not in queued:
                        queued.add(target)
                        waiting.append(target)

    def is_sure(self, name: str, node: Node, by_routing_time: bool) -> bool:
        """Whether every path brings the name to this agent."""
        held = self._held[node] | self._outputs[node] if by_routing_time else self._held[node]
        return bool(held & self._bits.get(name, 0))

    def types(self, name: str) -> Iterable[Any]:
        """Every type that anything writes under the name."""
        return self._types.get(name, {}).values()

    def _after(self, edge: Edge) -> int:
        source, route = edge
        assert source
        writes, kept = self._changes.get(id(route), (0, -1))
        return (self._held[source] | (0 if route.skips_outputs else self._outputs[source]) | writes) & kept

    def _written(self, types: Mapping[str, Any]) -> int:
        for name, annotation in types.items():
            self._types.setdefault(name, {})[id(annotation)] = annotation
        return self._mask(types)

    def _mask(self, names: Iterable[str]) -> int:
        return sum({self._bits.setdefault(name, 1 << len(self._bits)) for name in names})
