"""Turns the graph and the flow of each name into a report."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Mapping
from functools import cached_property
from itertools import islice
from typing import Any, NamedTuple

from pydantic import BaseModel

from flock.common.types import converts_by_hand, possible_values, show_type, union
from flock.common.values import only
from flock.engine.check.calls import max_calls, times
from flock.engine.check.flow import Arrival, Flow, can_be_taken
from flock.engine.check.graph import Edge, Graph, Node
from flock.engine.check.presence import Presence
from flock.engine.check.report import CheckReport, Exposure, Finding, Kind, show_path
from flock.engine.check.types import fit
from flock.engine.declare.agent import AnyAgent, FlockAgent
from flock.engine.declare.definition import ChildCall, Condition, Declaration, Definition
from flock.engine.declare.field import MISSING, Field
from flock.engine.declare.signature import Signature
from flock.engine.llm.composite import CompositeModel
from flock.errors import nearest
from flock.messages import ChatModel

_FINDINGS_PER_NAME = 20  # One missing name may concern a thousand agents.


class Need(NamedTuple):
    """A name that an agent reads."""

    name: str
    annotation: Any
    required: bool
    reader: str
    proven: bool = True
    """False if the reader may get it from code that the check cannot see."""
    lenient: bool = False
    """True if validators of its own may accept any type."""
    inner_path: tuple[str, ...] = ()
    """For a reader inside a fan-out or a nested flock, the way to it."""


class Analysis:
    """The check of one flock from one start agent: its graph, its report, and what it needs from outside."""

    def __init__(
        self,
        definition: Definition,
        start: AnyAgent,
        given: Mapping[str, Any],
        callers: tuple[AnyAgent, ...] = (),
        last: AnyAgent | None = None,
    ) -> None:
        self.graph = graph = Graph(definition, start, last, callers)
        self.report = CheckReport(find_exposures=self._find_exposures)
        self.needs: list[Need] = []
        """What it reads that only its caller could supply."""
        self._start = start
        self._given = given
        self._callers = callers
        self._findings: Counter[tuple[str, bool, bool]] = Counter()
        self._outputs: dict[type[BaseModel], CheckReport] = {}
        self._reported: dict[Any, tuple[bool, Finding]] = {}
        self.children = {node: list(self._analyse_children(node)) for node in graph.nodes.values()}
        for node, children in self.children.items():
            for infer in node.work.inferred:
                node.add_work(infer({call: child for call, child in children if child}))
        self._check_routes()
        self._check_names()
        if not callers:
            self._check_reach()
        for proven, finding in self._reported.values():
            (self.report.problems if proven else self.report.warnings).append(finding)
        self.calls = max_calls(graph, {node: self._calls_per_step(node) for node in graph.nodes.values()})
        known = all(node.routing.routes_known for node in graph.nodes.values())
        if not known and any(self._may_call(agent) for agent in definition.agents.values()):
            self.calls = math.inf
        self._guarding = sum((guard.declare() for guard in definition.guards), Declaration())
        self.calls += self._most_calls(self._guarding)
        self.report.max_calls = None if math.isinf(self.calls) else int(self.calls)

    def _find_exposures(self) -> list[Exposure]:
        from flock.engine.check.exposures import Exposures  # No run needs it.

        return list(Exposures(self).found.values())

    def walk(self) -> Iterator[tuple[Definition, Node]]:
        """Every agent that the run can reach, at any depth."""
        for node, children in self.children.items():
            yield self.graph.definition, node
            for _, child in children:
                yield from child.walk() if child else ()

    @cached_property
    def outputs(self) -> Signature:
        """What a finished run gives. An output is optional unless every way of finishing is sure to give it."""
        endings = list(self._endings())
        is_known = all(node.routing.routes_known for node in self.graph.nodes.values())
        return Signature(
            Field(
                name,
                union(*(ending[name] for ending in endings if name in ending)),
                optional=not is_known or any(name not in ending for ending in endings),
            )
            for name in dict.fromkeys(name for ending in endings for name in ending)
        )

    def branches(self, node: Node) -> list[Analysis]:
        """The checks of the agents that a step runs side by side, and whose results it only joins."""
        children = [child for call, child in self.children[node] if child and call in node.work.children]
        return children if node.agent.only_delegates and len(children) > 1 else []

    @cached_property
    def may_give_more(self) -> bool:
        """Whether a run may finish with outputs that are not among `outputs`."""
        return any(
            not node.routing.routes_known or (node.ends and node.agent.open_outputs and node.work.writes_anything)
            for node in self.graph.nodes.values()
        )

    def _endings(self) -> Iterator[Mapping[str, Any]]:
        for node in self.graph.nodes.values():
            for route in node.ends:
                if route.outcome in ("abstain", "finish"):
                    yield {**node.gives, **route.returns}
                    yield {**only(node.gives, node.outputs), **route.returns}

    @cached_property
    def written(self) -> set[str]:
        """The names that its own steps and their routes are known to write."""
        parts = [part for node in self.graph.nodes.values() for part in (node.work, node.routing)]
        names = {name for part in parts for name in (*part.may_write, *part.writes)}
        return names | {name for part in parts for route in part.routes for name in route.writes}

    @cached_property
    def expects_pause(self) -> bool:
        """Whether some part says that it asks a person."""
        return any(part.may_pause for part in self._parts())

    @cached_property
    def may_pause(self) -> bool:
        """Whether a run could ask a person, as any code may that the check cannot follow."""
        return any(part.may_pause or part.max_calls is None or not part.routes_known for part in self._parts())

    @cached_property
    def has_output_guard(self) -> bool:
        """Whether this flock, or one inside it, checks its final outputs."""
        return any(guard.checks_output for flock, _ in self.walk() for guard in flock.guards)

    @cached_property
    def needs_owner(self) -> bool:
        """Whether some part keeps things for a run's owner, even one that only Python code may call."""
        definition = self.graph.definition
        others = (
            agent.declare(definition)[0] for name, agent in definition.agents.items() if name not in self.graph.nodes
        )
        return any(part.needs_owner for part in (*self._parts(), *others))

    def _parts(self) -> list[Declaration]:
        return [self._guarding, *(part for _, node in self.walk() for part in (node.work, node.routing))]

    def models(self) -> list[ChatModel]:
        """Every model that a run is known to ask."""
        named = [(flock, model) for flock, node in self.walk() for model in node.work.models + node.routing.models]
        named += [(self.graph.definition, model) for model in self._guarding.models]
        return [flock.model_for(model) for flock, model in named]

    def check_output(self, output: type[BaseModel]) -> CheckReport:
        """Whether every way of finishing leaves what fills this class."""
        if output not in self._outputs:
            reader = FlockAgent(f"output={output.__name__}", input=output)
            self._outputs[output] = report = Analysis(
                self.graph.definition, self._start, self._given, (), reader
            ).report
            report.problems = [problem for problem in report.problems if problem.agent == reader.name]
        return self._outputs[output]

    def _analyse_children(self, node: Node) -> Iterator[tuple[ChildCall, Analysis | None]]:
        callers = (*self._callers, node.agent)
        for call in node.work.children + node.routing.children:
            if (
                call.start in callers or node.agent in self._callers
            ):  # Recursion: already being checked, and without a bound.
                yield call, None
                continue
            child = Analysis(call.definition, call.start, call.given, callers)
            for proven, inner in child._reported.values():
                path = [*self._path_to(node), *inner.path]
                text = f"Inside {node.agent.name!r}: {inner}"
                self._add(proven, Finding(text, inner.kind, inner.agent, inner.field, path), text)
            yield call, child

    def _calls_per_step(self, node: Node) -> float:
        return (
            self._most_calls(node.work)
            + self._most_calls(node.routing)
            + sum(
                times(math.inf if call.max_times is None else call.max_times, child.calls if child else math.inf)
                for call, child in self.children[node]
            )
        )

    def _most_calls(self, part: Declaration) -> float:
        """A model made of models may make several calls for each request."""
        models = (model or self.graph.definition.model for model in part.models)
        each = [model.max_calls() for model in models if isinstance(model, CompositeModel)]
        counts = [math.inf if count is None else count for count in (part.max_calls, 1, *each)]
        return times(counts[0], max(counts[1:]))

    def _may_call(self, agent: AnyAgent) -> bool:
        work, routing = agent.declare(self.graph.definition)
        return (work + routing).max_calls != 0 or bool(work.children or routing.children)

    def _check_routes(self) -> None:
        for source, route in self.graph.dangling:
            assert source
            hint = nearest(route.target, self.graph.definition.agents)
            text = f"{source.agent.name!r} hands off to {route.target!r}, which is not in the flock. {hint}"
            self._note(not route.may_dangle, "target", source, text)
        for name, node in self.graph.nodes.items():
            for fault in node.work.faults + node.routing.faults:
                self._note(True, "definition", node, f"{name!r}: {fault}")
            for warning in node.work.warnings + node.routing.warnings:
                self._note(False, "definition", node, f"{name!r}: {warning}")
            if not node.routing.routes_known:
                text = f"The router of {name!r} declares no `targets`, so what follows it cannot be checked."
                self._note(False, "unknown", node, text)
        for group in self.graph.components():
            names = [node.agent.name for node in group]
            inside = set(names)
            leaves = any(r.target not in inside for node in group for r in node.routing.routes)
            if not leaves and all(node.routing.routes_known for node in group):
                text = f"Only max_steps ends the cycle through {', '.join(map(repr, names[:12]))}."
                self._note(False, "cycle", group[0], text)

    def _check_reach(self) -> None:
        nodes = [node for _, node in self.walk()]
        if all(node.routing.routes_known and not node.work.calls_unknown_agents for node in nodes):
            reached = {node.agent.name for node in nodes}
            for name in self.graph.definition.agents:
                if name not in reached and name not in self.graph.definition.called_only:
                    text = f"{name!r} is unreachable from {self.graph.start!r}."
                    self._add(False, Finding(text, "unreachable", name), text)

    def _check_names(self) -> None:
        readers: dict[str, list[tuple[Node, Need | Condition, list[Edge] | None]]] = {}
        presence = Presence(self.graph, self._given)
        for node in self.graph.nodes.values():
            for name, reading, edges in self._readings(node):
                sure = presence.is_sure(name, node, edges is None)
                types = presence.types(name)
                if isinstance(reading, Condition):
                    sound = sure and not reading.uncovered and not any(map(reading.never_holds, types))
                else:
                    sound = (sure or not reading.required) and all(
                        fit(t, reading.annotation) == "always" for t in types
                    )
                if not sound:
                    readers.setdefault(name, []).append((node, reading, edges))
                elif not sure and isinstance(reading, Need):
                    self.needs.append(reading)
        for name, readings in readers.items():
            flow = Flow(self.graph, name, self._given, (node for node, _, _ in readings))
            for node, reading, edges in readings:
                trails = flow.at_router(node) if edges is None else [t for edge in edges for t in flow.on_edge(edge)]
                if isinstance(reading, Condition):
                    self._check_condition(flow, node, reading, trails)
                else:
                    for trail in trails:
                        self._check_need(flow, node, reading, trail)

    def _readings(self, node: Node) -> Iterator[tuple[str, Need | Condition, list[Edge] | None]]:
        """Each name that a step reads, and the edges on which it must arrive (None: by routing time)."""
        agent = node.agent
        signature = node.agent.input_signature
        lenient = converts_by_hand(signature.model)
        for name, field in signature.fields.items():
            need = Need(name, field.annotation, name in agent.required_inputs, agent.name, lenient=lenient)
            yield name, need, node.incoming
        for edge in node.incoming:
            if edge.route.add_input_fields:
                for name, field in Signature.of(edge.route.add_input_fields).fields.items():
                    if name not in signature.fields:
                        yield name, Need(name, field.annotation, field.required, agent.name), [edge]
            if edge.route.add_output_fields:
                added = Signature.of(edge.route.add_output_fields).fields
                node.work.may_write |= {*added, *(f"{agent.name}.{name}" for name in added)}
        for name, annotation in node.work.expects.items():
            yield name, Need(name, annotation, False, agent.name), node.incoming
        for part in (node.work, node.routing):
            for name, annotation in part.reads.items():
                is_read_first = part is node.work and name not in node.outputs
                yield name, Need(name, annotation, True, agent.name), node.incoming if is_read_first else None
        for condition in node.routing.conditions:
            yield condition.key, condition, None
        for call, child in self.children[node]:
            in_router = any(call is other for other in node.routing.children)
            for need in child.needs if child else ():
                proven = need.proven and not node.work.writes_anything
                yield need.name, need._replace(proven=proven), None if in_router else node.incoming

    def _check_need(self, flow: Flow, node: Node, need: Need, trail: Arrival, kind: Kind = "input") -> None:
        value = trail.value
        name = need.name
        absent = value.annotation is MISSING
        if absent and not need.required:
            if value.from_outside:
                self.needs.append(need)
            return
        verdict = "never" if absent else fit(value.annotation, need.annotation)
        if verdict == "always":
            return
        proven = value.certain and need.proven and verdict == "never" and (absent or not need.lenient)
        self._findings[name, absent, proven] += 1
        if self._findings[name, absent, proven] > _FINDINGS_PER_NAME:
            return
        edges = flow.edges(trail)
        path = [*(edge.route.target for edge in edges), *need.inner_path]
        if proven and not can_be_taken(self.graph, edges, self._given):
            self._findings[name, absent, proven] -= 1
            proven = False
        if absent and value.from_outside:
            self.needs.append(need._replace(proven=proven, inner_path=tuple(path)))
            if self._callers:
                return
        if absent:
            reader = f"The router of {need.reader!r} reads" if kind == "condition" else f"{need.reader!r} needs"
            text = f"{reader} {name!r}, which the path {show_path(path)} does not supply"
            recent = (n for edge in edges[-20:] if edge.source for n in edge.source.outputs if "." not in n)
            known = [*islice(self._given, 100), *recent]
            text += (
                f". {nearest(name, dict.fromkeys(known))}"
                if proven
                else ", unless code that the check cannot see does."
            )
        else:
            kind = "type"
            wanted = show_type(need.annotation)
            found = show_type(value.annotation)
            found += " (another class of that name, with other fields)" if found == wanted else ""
            text = (
                f"{need.reader!r} takes {name!r} as {wanted}, and on the path {show_path(path)} "
                f"it is {found}, which {'cannot' if proven else 'may not'} be accepted."
            )
        self._add(proven, Finding(text, kind, need.reader, name, path), (kind, need.reader, name))

    def _check_condition(self, flow: Flow, node: Node, condition: Condition, trails: list[Arrival]) -> None:
        name = node.agent.name
        present = [t.value for t in trails if t.value.annotation is not MISSING]
        for trail in trails:
            if trail.value.annotation is MISSING:
                self._check_need(flow, node, Need(condition.key, Any, condition.required, name), trail, "condition")
        for value in present:
            if condition.uncovered and (gap := condition.uncovered(value.annotation)):
                proven = possible_values(value.annotation) is not None and value.certain
                text = f"The router of {name!r} has no route for {condition.key!r} when it is {gap}."
                self._note(proven, "condition", node, text, condition.key)
        reasons = [condition.never_holds(value.annotation) for value in present]
        if reasons and all(reasons):
            text = f"The router of {name!r} has a condition on {condition.key!r} that can never hold: {reasons[0]}."
            self._note(all(t.value.certain for t in trails), "condition", node, text, condition.key)
        elif not (present or condition.required or self._callers) and all(t.value.certain for t in trails):
            text = f"The router of {name!r} looks for {condition.key!r}, which nothing writes."
            self._note(False, "condition", node, text, condition.key)

    def _path_to(self, node: Node) -> list[str]:
        return [edge.route.target for edge in self.graph.edges_to(node)]

    def _note(self, proven: bool, kind: Kind, node: Node, text: str, field: str | None = None) -> None:
        self._add(proven, Finding(text, kind, node.agent.name, field, self._path_to(node)), text)

    def _add(self, proven: bool, finding: Finding, subject: Any) -> None:
        """Keep one finding a subject, and a problem rather than a warning."""
        if subject not in self._reported or proven > self._reported[subject][0]:
            self._reported[subject] = proven, finding
