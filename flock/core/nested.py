"""A whole flock as one agent of another."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from flock.common.types import union
from flock.engine.check.analysis import Analysis
from flock.engine.declare.agent import AnyAgent, FlockAgent
from flock.engine.declare.definition import Declaration, Definition
from flock.engine.declare.field import Field
from flock.engine.declare.signature import Signature
from flock.results import finished_outputs


class NestedFlock(FlockAgent):
    """Its inputs are all that the flock needs from outside; its outputs are those of its last agent."""

    description = ""
    only_delegates = True
    fixed_settings = ("instructions", "model")
    open_outputs = True

    def __init__(self, define: Callable[[], Definition], start: AnyAgent, name: str, **options: Any) -> None:
        self._inner, self._start = define, start
        analysis = Analysis(define().including(start), start, {}, callers=(self,))
        self._outputs_known = all(node.routing.routes_known for node in analysis.graph.nodes.values())
        options.setdefault("description", start.description)
        options.setdefault("input", inputs_of(analysis))
        options.setdefault("output", _outputs_of(analysis, self._outputs_known))
        super().__init__(name, **options)

    async def evaluate(self, inputs: dict[str, Any]) -> dict[str, Any]:
        return finished_outputs(await self.context.call(self._start, inputs, within=self._inner()))

    def declare_work(self, definition: Definition) -> Declaration:
        signature = self.input_signature
        given = {name: signature.fields[name].annotation for name in signature.always_present}
        declared = Declaration.of_call(self._inner().inside(definition), self._start, given)
        return replace(declared, writes_anything=not self._outputs_known)


def inputs_of(analysis: Analysis) -> Signature:
    """What a flock reads that none of its agents is sure to have written."""
    start = analysis.graph.nodes[analysis.graph.start].agent
    fields = {name: f for name, f in start.input_signature.fields.items() if name not in start.starting_inputs}
    for need in analysis.needs:
        required = need.required and need.proven
        if need.name not in fields or (required and not fields[need.name].required):
            fields[need.name] = Field(
                need.name, need.annotation, typed=need.annotation is not Any, optional=not required
            )
    return Signature(fields.values())


def _outputs_of(analysis: Analysis, known: bool) -> Signature:
    endings = list(endings_of(analysis))
    return Signature(
        Field(
            name,
            union(*(ending[name] for ending in endings if name in ending)),
            optional=not known or any(name not in ending for ending in endings),
        )
        for name in dict.fromkeys(name for ending in endings for name in ending)
    )


def endings_of(analysis: Analysis) -> Iterator[Mapping[str, Any]]:
    """The outputs, with their types, of each way in which a run can finish."""
    for node in analysis.graph.nodes.values():
        signature = node.agent.output_signature
        for route in node.ends:
            if route.outcome in ("abstain", "finish"):
                yield {**{name: signature.fields[name].annotation for name in signature.fields}, **route.returns}
                if len(signature.always_present) < len(signature.fields):
                    yield {
                        **{name: signature.fields[name].annotation for name in signature.always_present},
                        **route.returns,
                    }
